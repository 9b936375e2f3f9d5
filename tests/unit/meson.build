test('placement', executable('placement_test', 'placement_test.cpp',
  dependencies: test_dependencies, override_options: test_options))

test('placement on real machines', executable('placement_real_machines_test', 'placement_real_machines_test.cpp',
    dependencies: test_dependencies, override_options: test_options),
  suite: 'data', env: {'RWFLOW_DATA': meson.project_source_root() / '..' / 'shared' / 'data'})
