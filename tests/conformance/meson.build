conformance = executable('conformance',
  'errors_test.cpp', 'features_test.cpp', 'guest_test.cpp', 'limits_test.cpp', 'modes_test.cpp', 'order_test.cpp',
  'waits_test.cpp', 'nesting_test.cpp', 'backlog_test.cpp', 'fairness_test.cpp', 'tasks_test.cpp',
  dependencies: test_dependencies, override_options: test_options)

foreach tag : ['order', 'errors', 'waits', 'limits', 'guest', 'resources', 'lanes', 'loops', 'closures', 'context',
               'options', 'modes', 'nesting', 'backlog', 'fairness', 'tasks']
  test(tag, conformance, args: '[@0@]'.format(tag), suite: 'conformance', timeout: 300)
endforeach

# On its own, because it replaces the clock.
test('progress',
  executable('progress_test', 'progress_test.cpp', dependencies: test_dependencies, override_options: test_options),
  suite: 'conformance', timeout: 300)
