engine_sources += files(
  'cuda_graph.cpp',
  'dag.cpp',
  'fusion.cpp',
  'replay.cpp',
  'sequence.cpp',
  'compiled_run.cpp',
)
