ops_test_dependencies = [rwflow_ops_internal, catch2]

array_test = executable('array_test', 'array_test.cpp',
  dependencies: ops_test_dependencies, override_options: test_options)
test('arrays', array_test, suite: 'ops', timeout: 300)

loader_test = executable('loader_test', 'loader_test.cpp',
  dependencies: ops_test_dependencies, override_options: test_options)
test('loader', loader_test, suite: 'ops', timeout: 300)
