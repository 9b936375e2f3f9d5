test('chain', heap_test, args: '[chain]', suite: ['stress', 'own-memory'], timeout: 600)

if get_option('tools')
  stress_environment = environment({
    'RWFLOW_PROGRAM': rwflow_program.full_path(),
    'PYTHONPATH': meson.project_source_root() / 'tests' / 'cli',
    'PYTHONDONTWRITEBYTECODE': '1',
  })
  stress_needs = [rwflow_program]
  if have_cuda
    stress_environment.set('RWFLOW_STAND_IN_DIR', stand_in_dir)
    stress_environment.prepend('LD_LIBRARY_PATH', stand_in_dir)
    stress_twins = shared_module('stress_twins', 'twins.cpp',
      include_directories: root_include, override_options: ['optimization=1'])
    stress_environment.set('RWFLOW_STAND_IN_TWINS', stress_twins.full_path())
    stress_needs += [stand_in_targets, stress_twins]
    test('stress', rwflow_program, args: ['stress', '--device', 'cuda:0', '--ops', '30000'],
      env: {'LD_LIBRARY_PATH': stand_in_dir, 'RWFLOW_STAND_IN_TWINS': stress_twins.full_path()},
      depends: stress_needs, suite: 'gpu', timeout: 600)
  endif
  test('command', find_program('python3'), args: files('test_command.py'),
    env: stress_environment, depends: stress_needs, suite: 'stress', timeout: 600)
endif
