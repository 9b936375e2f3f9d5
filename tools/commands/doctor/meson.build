# It runs once, so it is built for a quick compilation.
doctor_library = static_library('rwflow_doctor', 'checks.cpp', 'scaling.cpp', 'survey.cpp',
  override_options: ['optimization=1'], dependencies: rwflow_cli)
rwflow_doctor = declare_dependency(link_with: doctor_library, dependencies: rwflow_cli)

tool_sources += files('command.cpp')
tool_dependencies += rwflow_doctor
