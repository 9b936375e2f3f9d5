test('workloads',
  executable('workloads_test', 'workloads_test.cpp', 'buffers_test.cpp',
    dependencies: [test_dependencies, rwflow_workloads], override_options: test_options),
  suite: 'cli')

cli_python = find_program('python3')
cli_environment = {
  'RWFLOW_PROGRAM': rwflow_program.full_path(),
  'RWFLOW_DATA': meson.project_source_root() / '..' / 'shared' / 'data',
  'PYTHONDONTWRITEBYTECODE': '1',
}
cli_suites = {
  'conventions': 'cli',
  'run': 'cli',
  'run_augment': 'cli',
  'run_bad_input': 'cli',
  'run_trace': 'cli',
  'run_trace_bad_input': 'cli',
  'real_traces': 'data',
  'real_workflows': 'data',
}
foreach name, suite : cli_suites
  test(name, cli_python, args: files('test_@0@.py'.format(name)),
    env: cli_environment, depends: rwflow_program, suite: suite, timeout: 120)
endforeach
