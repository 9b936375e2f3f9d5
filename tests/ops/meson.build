ops_test_dependencies = [rwflow_ops_internal, catch2]

# For a program that runs array operators on the stand-in.
array_twins = declare_dependency()
if have_cuda
  array_twins = declare_dependency(dependencies: cpp.find_library('dl', required: false),
    link_whole: static_library('array_twins', 'array_twins.cpp', 'layer_twins.cpp', override_options: ['optimization=1'],
      include_directories: [public_includes, ops_includes, root_include]))
endif

array_test = executable('array_test', 'array_test.cpp', 'array_cores_test.cpp', 'mask_test.cpp', 'random_test.cpp',
  dependencies: [ops_test_dependencies, array_twins], override_options: test_options)
test('arrays', array_test, args: '[arrays]', suite: 'ops', timeout: 300)
test('every granted core', array_test, args: '[cores]', suite: 'ops', is_parallel: false, timeout: 300)

array_driver = executable('array_driver', 'array_driver.cpp',
  dependencies: [rwflow_ops_internal, array_twins], override_options: test_options)
# Another python3 on the search path may lack the system's NumPy.
numpy_python = find_program('/usr/bin/python3', 'python3')
test('arrays against NumPy', numpy_python, args: [files('test_arrays.py'), array_driver, 'cpu'],
  suite: 'ops', timeout: 300)
test('example of arrays', executable('arrays_example', '../../examples/arrays.cpp',
  dependencies: rwflow_ops_internal, override_options: test_options), suite: 'ops')
if have_cuda
  test('arrays on a GPU', array_test, args: '[gpu]',
    suite: 'gpu', env: stand_in_env, depends: stand_in_targets, timeout: 300)
  test('arrays against NumPy on a GPU', numpy_python, args: [files('test_arrays.py'), array_driver, 'cuda:0'],
    suite: 'gpu', env: stand_in_env, depends: stand_in_targets, timeout: 300)
endif

loader_test = executable('loader_test', 'loader_test.cpp',
  dependencies: ops_test_dependencies, override_options: test_options)
test('loader', loader_test, suite: 'ops', timeout: 300)
test('example of the loader', executable('loader_example', '../../examples/loader.cpp',
  dependencies: rwflow_ops_internal, override_options: test_options), suite: 'ops')
if have_cuda
  test('failure 5, a loader onto a GPU', executable('loader_device_test', 'loader_device_test.cpp',
    dependencies: [ops_test_dependencies, cpp.find_library('dl', required: false)], override_options: test_options),
    suite: 'stand-in', env: stand_in_env, depends: stand_in_targets, timeout: 300)
endif

image_test = executable('image_test', 'detection_batches_test.cpp', 'image_test.cpp', 'jpeg_test.cpp',
  dependencies: ops_test_dependencies, override_options: test_options)
test('images', image_test, args: '~failure*', suite: 'ops', timeout: 300)
test('failure 1, detection batches', image_test, args: 'failure*', suite: 'ops', timeout: 300)

layers_test = executable('layers_test', 'layers_test.cpp', 'matmul_test.cpp',
  dependencies: [ops_test_dependencies, array_twins], override_options: test_options)
test('layers', layers_test, suite: 'ops', timeout: 300)
test('matmul against NumPy', numpy_python, args: ['-B', files('test_matmul.py'), array_driver, 'cpu'],
  suite: 'ops', timeout: 300)
slow_build = get_option('b_sanitize') != 'none' or get_option('optimization') not in ['2', '3']
if have_cuda
  layers_gpu_env = stand_in_env
  layers_gpu_env.set('RWFLOW_TEST_DEVICE', 'cuda:0')
  test('layers on a GPU', layers_test, args: '~[cpu]',
    suite: 'gpu', env: layers_gpu_env, depends: stand_in_targets, timeout: 300)
  test('matmul against NumPy on a GPU', numpy_python, args: ['-B', files('test_matmul.py'), array_driver, 'cuda:0'],
    suite: 'gpu', env: stand_in_env, depends: stand_in_targets, timeout: 300)
  migration_env = stand_in_env
  migration_env.set('OPENBLAS_NUM_THREADS', '1')  # The stand-in's cuBLAS would start a team for each product.
  test('failure 4, buffers between host and device',
    executable('migration_test', 'migration_test.cpp',
      cpp_args: '-DRWFLOW_MIGRATION_STEPS=@0@'.format(slow_build ? 100 : 2000),
      dependencies: [ops_test_dependencies, array_twins], override_options: test_options),
    suite: 'gpu', env: migration_env, depends: stand_in_targets, is_parallel: false, timeout: 600)
  # For the rwflow program.
  ops_twins = shared_module('ops_twins', dependencies: array_twins)
endif
