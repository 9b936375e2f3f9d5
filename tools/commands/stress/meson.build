stress_library = static_library('rwflow_stress',
  'buffers.cpp',
  'campaign.cpp',
  'files.cpp',
  'generator.cpp',
  'listing.cpp',
  'model.cpp',
  'nested.cpp',
  'player.cpp',
  'pushing.cpp',
  'scratch.cpp',
  'shrink.cpp',
  'trial.cpp',
  have_cuda ? cuda_compiler.process('blend.cu') : 'blend_absent.cpp',
  dependencies: rwflow_cli)
rwflow_stress = declare_dependency(link_with: stress_library, dependencies: rwflow_cli)

stress_report_source = files('report.cpp')
tool_sources += [files('command.cpp'), stress_report_source]
tool_dependencies += rwflow_stress
