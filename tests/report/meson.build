report_environment = cli_environment + {'PYTHONPATH': meson.project_source_root() / 'tests' / 'cli'}

foreach name, case : {'doctor': 'Doctor', 'doctor with the serial OpenBLAS': 'SerialOpenBlas'}
  test(name, cli_python, args: [files('test_doctor.py'), case],
    env: report_environment, depends: rwflow_program, suite: ['cli', 'release-only'], timeout: 120)
endforeach

test('report', cli_python, args: files('test_report.py'),
  env: report_environment, depends: rwflow_program, suite: ['cli', 'one-thread'], timeout: 120)
test('report on hidden limits', cli_python, args: files('test_hidden_limits.py'),
  env: report_environment, depends: rwflow_program, suite: ['cli', 'one-thread'], timeout: 120)
test('report on traffic', cli_python, args: files('test_traffic.py'),
  env: report_environment, depends: rwflow_program, suite: ['cli', 'one-thread'], timeout: 120)
test('report page', cli_python, args: files('test_page.py'),
  env: report_environment, depends: rwflow_program, suite: ['cli', 'release-only'], timeout: 240)

limits_environment = report_environment + {'RWFLOW_LIMITED': limited.full_path()}
test('report on limited programs', cli_python, args: [files('test_limits.py'), 'Limits'],
  env: limits_environment, depends: [rwflow_program, limited], suite: ['cli', 'release-only'], timeout: 120)
test('report on Montage', cli_python, args: [files('test_limits.py'), 'Montage'],
  env: limits_environment, depends: rwflow_program, suite: ['data', 'release-only'], timeout: 120)
