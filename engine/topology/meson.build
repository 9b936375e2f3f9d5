engine_sources += files(
  'library_threads.cpp',
  'machine.cpp',
  'placement.cpp',
  'topology.cpp',
)
