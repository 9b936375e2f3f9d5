array_driver = executable('array_driver', 'array_driver.cpp',
  dependencies: [rwflow_ops_internal, array_twins], override_options: test_options)
# Another python3 on the search path may lack the system's NumPy.
numpy_python = find_program('/usr/bin/python3', 'python3')
test('arrays against NumPy', numpy_python, args: [files('test_arrays.py'), array_driver, 'cpu'],
  suite: 'ops', timeout: 300)
test('example of arrays', executable('arrays_example', '../../examples/arrays.cpp',
  dependencies: rwflow_ops_internal, override_options: test_options), suite: 'ops')
if have_cuda
  test('arrays on a GPU', ops_test, args: '[gpu]',
    suite: 'gpu', env: stand_in_env, depends: stand_in_targets, timeout: 300)
  test('arrays against NumPy on a GPU', numpy_python, args: [files('test_arrays.py'), array_driver, 'cuda:0'],
    suite: 'gpu', env: stand_in_env, depends: stand_in_targets, timeout: 300)
endif

test('example of the loader', executable('loader_example', '../../examples/loader.cpp',
  dependencies: rwflow_ops_internal, override_options: test_options), suite: 'ops')

test('matmul against NumPy', numpy_python, args: ['-B', files('test_matmul.py'), array_driver, 'cpu'],
  suite: 'ops', timeout: 300)
if have_cuda
  layers_gpu_env = stand_in_env
  layers_gpu_env.set('RWFLOW_TEST_DEVICE', 'cuda:0')
  test('layers and views on a GPU', ops_test, args: '[layers],[matmul],[strided]',
    suite: 'gpu', env: layers_gpu_env, depends: stand_in_targets, timeout: 300)
  test('matmul against NumPy on a GPU', numpy_python, args: ['-B', files('test_matmul.py'), array_driver, 'cuda:0'],
    suite: 'gpu', env: stand_in_env, depends: stand_in_targets, timeout: 300)
  # For the rwflow program.
  ops_twins = shared_module('ops_twins', dependencies: array_twins)
endif
