replay_test = executable('replay_test', 'random_test.cpp', 'replay_test.cpp', 'temporaries_test.cpp',
  dependencies: test_dependencies, override_options: test_options)
test('replay', replay_test, args: ['--rng-seed', '1'], suite: 'replay', timeout: 300)
test('replay of real lifetimes', replay_test, args: '[data]', suite: ['data', 'release-only'], timeout: 300,
  env: {'RWFLOW_DATA': meson.project_source_root() / '..' / 'shared' / 'data'})

if get_option('ops')
  test('replay of arrays', executable('replay_arrays_test', 'arrays_test.cpp',
      dependencies: [rwflow_ops_internal, catch2], override_options: test_options),
    suite: 'replay', timeout: 300)
endif

if have_cuda
  test('replay on a GPU', executable('replay_gpu_test', 'gpu_test.cpp',
      dependencies: [test_dependencies, test_kernels], override_options: test_options),
    suite: 'gpu', env: stand_in_env, depends: stand_in_targets, timeout: 300)
endif
