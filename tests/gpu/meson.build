gpu_test = executable('gpu_test', 'faults_test.cpp', 'memory_test.cpp', 'random_test.cpp', 'streams_test.cpp',
  dependencies: [test_dependencies, test_kernels], override_options: test_options)
foreach tag : ['streams', 'memory', 'faults', 'random', 'every call']
  test(tag, gpu_test, args: ['[@0@]'.format(tag), '--rng-seed', '1'],
    suite: tag == 'every call' ? 'stand-in' : 'gpu', env: stand_in_env, depends: stand_in_targets, timeout: 300)
endforeach

foreach start : get_option('b_sanitize') == 'none' ? ['0', '2'] : ['0']
  test('conformance on GPUs, from ' + start, find_program('env'),
    args: ['RWFLOW_TEST_SPREAD=' + start, conformance, '~[cpu]'],
    suite: 'gpu', env: stand_in_env, depends: stand_in_targets, timeout: 300)
endforeach
