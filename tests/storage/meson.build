storage_test = executable('storage_test', 'budget_test.cpp', 'buffer_test.cpp', 'device_test.cpp',
  dependencies: test_dependencies, override_options: test_options)
foreach tag : ['buffers', 'budget', 'devices', 'stream']
  test(tag, storage_test, args: '[@0@]'.format(tag), suite: 'storage', timeout: 300)
endforeach

random_buffers_test = executable('random_buffers_test', 'random_buffers_test.cpp', dependencies: test_dependencies)
test('random buffers', random_buffers_test, args: ['--rng-seed', '1'], suite: 'storage', timeout: 600)
if get_option('b_sanitize') == 'none'  # Too slow with both.
  test('random buffers, checked', random_buffers_test, args: ['--rng-seed', '1'],
    env: {'RWFLOW_CHECKED_ACCESS': '1'}, suite: 'storage', timeout: 600)
endif

test('checked access',
  executable('checked_test', 'checked_test.cpp', dependencies: test_dependencies, override_options: test_options),
  suite: 'storage', timeout: 300)
