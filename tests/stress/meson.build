random_test = executable('random_test', 'random_test.cpp', dependencies: test_dependencies)
foreach tag : ['turns', 'races']
  test(tag, random_test, args: ['[@0@]'.format(tag), '--rng-seed', '1'], suite: 'stress', timeout: 600)
endforeach

memory_test = executable('memory_test', 'memory_test.cpp', dependencies: test_dependencies, override_options: test_options)
foreach tag : ['allocations', 'chain']
  test(tag, memory_test, args: '[@0@]'.format(tag), suite: 'stress', timeout: 600)
endforeach

test('faults', executable('faults_test', 'faults_test.cpp', dependencies: test_dependencies, override_options: test_options),
  suite: 'stress')
