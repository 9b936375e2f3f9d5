report_environment = cli_environment + {'PYTHONPATH': meson.project_source_root() / 'tests' / 'cli'}

test('doctor checks',
  executable('doctor_test', 'doctor_test.cpp', dependencies: [test_dependencies, rwflow_doctor],
    override_options: test_options),
  suite: 'cli')
foreach name, case : {'doctor': 'Doctor', 'doctor with the serial OpenBLAS': 'SerialOpenBlas'}
  test(name, cli_python, args: [files('test_doctor.py'), case],
    env: report_environment, depends: rwflow_program, suite: ['cli', 'release-only'], timeout: 120)
endforeach
