# It compiles the engine's headers with atomics of its own, so it links no library. Its threads are fibers, which
# the sanitizers cannot follow.
if get_option('b_sanitize') == 'none'
  test('protocols',
    executable('protocols_test', 'checker.cpp', 'protocols_test.cpp',
      include_directories: [public_includes, root_include], override_options: ['optimization=2']),
    suite: 'models', timeout: 300)
endif
