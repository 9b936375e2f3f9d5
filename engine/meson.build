threads = dependency('threads')
engine_dependencies = [
  threads,
  dependency('hwloc', version: '>= 2.4', include_type: 'system'),
  dependency('spdlog', version: '>= 1.9.2', include_type: 'system'),
  cpp.find_library('dl', required: false),
]

engine_sources = []
foreach folder : ['base', 'topology', 'cuda', 'graph', 'run', 'capture', 'determinism', 'observe', 'api']
  subdir(folder)
endforeach
if have_cuda
  engine_dependencies += cudart
endif
