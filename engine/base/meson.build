engine_sources += files(
  'clocks.cpp',
  'cpu_grant.cpp',
  'fault_plan.cpp',
  'fork.cpp',
  'loaded_libraries.cpp',
  'log.cpp',
  'output_file.cpp',
  'pages.cpp',
  'process.cpp',
  'settings.cpp',
  'text.cpp',
  'thread.cpp',
)
