test('placement', executable('placement_test', 'placement_test.cpp',
  dependencies: test_dependencies, override_options: test_options))

test('placement on real machines', executable('placement_real_machines_test', 'placement_real_machines_test.cpp',
    dependencies: test_dependencies, override_options: test_options),
  suite: 'data', env: {'RWFLOW_DATA': meson.project_source_root() / '..' / 'shared' / 'data'})

stand_ins = [
  shared_module('mkl_stand_in', '../support/mkl_stand_in.cpp'),
  shared_module('serial_stand_in', '../support/openblas_stand_in.cpp', cpp_args: '-DSERIAL'),
  shared_module('wheel_stand_in', '../support/openblas_stand_in.cpp'),
]
test('library threads', executable('library_threads_test', 'library_threads_test.cpp',
    cpp_args: '-DRWFLOW_STAND_INS="@0@"'.format(meson.current_build_dir()),
    dependencies: test_dependencies, override_options: test_options),
  depends: stand_ins)

test('pinning', executable('pinning_test', 'pinning_test.cpp',
  dependencies: test_dependencies, override_options: test_options))

test('pool', executable('pool_test', 'pool_test.cpp', dependencies: test_dependencies, override_options: test_options))

test('pool in its process', executable('pool_process_test', 'pool_process_test.cpp', counted_heap,
  dependencies: test_dependencies, override_options: test_options))

test('pool on real lifetimes', executable('pool_real_lifetimes_test', 'pool_real_lifetimes_test.cpp',
    dependencies: test_dependencies, override_options: test_options),
  suite: 'data', env: {'RWFLOW_DATA': meson.project_source_root() / '..' / 'shared' / 'data'})

if get_option('tools')
  test('topo', find_program('python3'), args: [files('../cli/topo_test.py'), rwflow_program])
endif

if have_cuda
  stand_in_test = executable('stand_in_test', 'stand_in_test.cpp',
    dependencies: [catch2, threads, test_kernels], include_directories: root_include, override_options: test_options)
  test('CUDA stand-in', stand_in_test, suite: 'gpu', env: stand_in_env, depends: stand_in_targets)
  if get_option('ops')
    test('cuBLAS', executable('cuda_blas_test', 'cuda_blas_test.cpp',
        dependencies: [test_dependencies, rwflow_ops_internal, cublas], override_options: test_options),
      suite: 'gpu', env: stand_in_env, depends: stand_in_targets)
  endif
endif
