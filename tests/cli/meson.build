cli_python = find_program('python3')
cli_environment = data_folder + {
  'RWFLOW_PROGRAM': rwflow_program.full_path(),
  'PYTHONDONTWRITEBYTECODE': '1',
}
cli_suites = {
  'conventions': 'cli',
  'packed_files': 'cli',
  'run': 'cli',
  'run_augment': 'cli',
  'run_bad_input': ['cli', 'one-thread'],
  'run_spill': 'cli',
  'run_trace': 'cli',
  'run_trace_bad_input': 'cli',
  'real_traces': 'data',
  'real_workflows': 'data',
}
foreach name, suite : cli_suites
  test(name, cli_python, args: files('test_@0@.py'.format(name)),
    env: cli_environment, depends: rwflow_program, suite: suite, timeout: 120)
endforeach

if have_cuda
  run_gpu_environment = environment(cli_environment + {'RWFLOW_STAND_IN_DIR': stand_in_dir})
  run_gpu_environment.prepend('LD_LIBRARY_PATH', stand_in_dir)
  test('run_gpu', cli_python, args: files('test_run_gpu.py'),
    env: run_gpu_environment, depends: [rwflow_program, stand_in_targets], suite: ['cli', 'gpu'], timeout: 120)
endif

if get_option('ops')
  train_environment = cli_environment + {'RWFLOW_SLOW_BUILD': slow_build.to_string()}
  test('train', cli_python, args: [files('test_train.py'), 'Train'],
    env: train_environment, depends: rwflow_program, suite: 'cli', timeout: 120)
  if have_cuda
    train_gpu_environment = run_gpu_environment
    train_gpu_environment.set('RWFLOW_STAND_IN_TWINS', ops_twins.full_path())
    test('train on a GPU', cli_python, args: [files('test_train.py'), 'OnGpu'],
      env: train_gpu_environment, depends: [rwflow_program, ops_twins, stand_in_targets], suite: ['cli', 'gpu'],
      timeout: 120)
  endif
endif
