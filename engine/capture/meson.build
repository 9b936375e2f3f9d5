engine_sources += files(
  'cuda_graph.cpp',
  'dag.cpp',
  'fusion.cpp',
  'handle_watch.cpp',
  'replay.cpp',
  'sequence.cpp',
  'compiled_run.cpp',
)
