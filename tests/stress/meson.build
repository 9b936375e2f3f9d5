memory_test = executable('memory_test', 'memory_test.cpp', counted_heap,
  dependencies: test_dependencies, override_options: test_options)
foreach tag : ['allocations', 'chain']
  test(tag, memory_test, args: '[@0@]'.format(tag), suite: 'stress', timeout: 600)
endforeach

faults_test = executable('faults_test', 'faults_test.cpp', 'shards_test.cpp',
  dependencies: test_dependencies, override_options: test_options)
test('faults', faults_test, args: '~[shards]', suite: 'stress')
test('shards', faults_test, args: '[shards]', suite: 'stress', timeout: 300)

if get_option('tools')
  random_test = executable('random_test', 'random_test.cpp',
    dependencies: [test_dependencies, rwflow_stress], override_options: test_options)
  foreach tag : ['programs', 'digest', 'findings']
    test(tag, random_test, args: ['[@0@]'.format(tag), '--rng-seed', '1'], suite: 'stress', timeout: 600)
  endforeach

  stress_environment = environment({
    'RWFLOW_PROGRAM': rwflow_program.full_path(),
    'PYTHONPATH': meson.project_source_root() / 'tests' / 'cli',
    'PYTHONDONTWRITEBYTECODE': '1',
  })
  stress_needs = [rwflow_program]
  if have_cuda
    stress_environment.set('RWFLOW_STAND_IN_DIR', stand_in_dir)
    stress_environment.prepend('LD_LIBRARY_PATH', stand_in_dir)
    stress_needs += stand_in_targets
    test('stress', rwflow_program, args: ['stress', '--device', 'cuda:0', '--ops', '30000'],
      env: stand_in_env, depends: stand_in_targets, suite: 'gpu', timeout: 600)
  endif
  test('command', find_program('python3'), args: files('test_command.py'),
    env: stress_environment, depends: stress_needs, suite: 'stress', timeout: 600)
endif
