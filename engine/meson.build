threads = dependency('threads')
engine_dependencies = [
  threads,
  dependency('fmt', version: '>= 8.1', include_type: 'system'),
  dependency('hwloc', version: '>= 2.4', include_type: 'system'),
  dependency('spdlog', version: '>= 1.9.2', include_type: 'system'),
  cpp.find_library('dl', required: false),
]

# Each folder adds to `engine_sources`. The way of a push stays within `core`, so the compiler can inline along it.
engine_units = {}
foreach unit, folders : {
  'base': ['base', 'topology', 'cuda'],
  'core': ['graph', 'run', 'api'],
  'extensions': ['capture', 'determinism', 'observe'],
}
  engine_sources = []
  foreach folder : folders
    subdir(folder)
  endforeach
  engine_units += {unit: engine_sources}
endforeach
if have_cuda
  engine_dependencies += cudart
endif
