engine_sources += files(
  'arena.cpp',
  'claims.cpp',
  'deadlock.cpp',
  'failures.cpp',
  'graph.cpp',
  'operation.cpp',
  'records.cpp',
  'shards.cpp',
)
