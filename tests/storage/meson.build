# On its own, because it reads the peak memory of its process.
test('stream', storage_test, args: '[stream]', suite: ['storage', 'own-memory'], timeout: 300)

if get_option('b_sanitize') == 'none'  # Too slow with both.
  test('random buffers, checked', storage_test,
    args: ['--filenames-as-tags', '[#random_buffers_test]', '--rng-seed', '1'],
    env: {'RWFLOW_CHECKED_ACCESS': '1'}, suite: 'storage', timeout: 600)
endif
