if get_option('tools')
  test('topo', find_program('python3'), args: [files('../cli/topo_test.py'), rwflow_program], suite: 'one-thread')
endif
