engine_sources += files(
  '../os/cpu_grant.cpp',
  '../os/loaded_libraries.cpp',
  'library_threads.cpp',
  'machine.cpp',
  'placement.cpp',
  'topology.cpp',
)
