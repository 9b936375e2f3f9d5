engine_sources += files(
  'library_threads.cpp',
  'machine.cpp',
  'openmp_binding.cpp',
  'placement.cpp',
  'topology.cpp',
)
