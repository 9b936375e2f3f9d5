ops_test_dependencies = [rwflow_ops_internal, catch2]

array_test = executable('array_test', 'array_test.cpp',
  dependencies: ops_test_dependencies, override_options: test_options)
test('arrays', array_test, suite: 'ops', timeout: 300)

loader_test = executable('loader_test', 'loader_test.cpp',
  dependencies: ops_test_dependencies, override_options: test_options)
test('loader', loader_test, suite: 'ops', timeout: 300)

image_test = executable('image_test', 'detection_batches_test.cpp', 'image_test.cpp', 'jpeg_test.cpp',
  dependencies: ops_test_dependencies, override_options: test_options)
test('images', image_test, args: '~failure*', suite: 'ops', timeout: 300)
test('failure 1: detection batches', image_test, args: 'failure*', suite: 'ops', timeout: 300)
