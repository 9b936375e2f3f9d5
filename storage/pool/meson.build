storage_sources += files(
  'arena.cpp',
  'gpu_resources.cpp',
  'heap.cpp',
  'page_set.cpp',
  'pool.cpp',
  'pool_state.cpp',
  'resources.cpp',
  'thread_cache.cpp',
)
