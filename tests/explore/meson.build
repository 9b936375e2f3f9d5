if get_option('tools')
  planted = executable('planted', 'planted.cpp', dependencies: rwflow_internal, override_options: test_options)
  # The whole file starts thousands of processes, which takes minutes under a sanitizer.
  cases = get_option('b_sanitize') == 'none' ? [] : ['Files', 'PlantedBugs.test_the_report_has_source_lines_and_accesses']
  test('explore', find_program('python3'), args: [files('test_explore.py'), planted, cases],
    env: {
      'RWFLOW_PROGRAM': rwflow_program.full_path(),
      'PYTHONPATH': meson.project_source_root() / 'tests' / 'cli',
      'PYTHONDONTWRITEBYTECODE': '1',
    },
    depends: rwflow_program, suite: 'explore', timeout: 600)
endif
