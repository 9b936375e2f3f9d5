engine_sources += files(
  'cuda_graph.cpp',
  'dag.cpp',
  'fusion.cpp',
  'replay.cpp',
  'sequence.cpp',
  'stretch.cpp',
)
