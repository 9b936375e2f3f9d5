storage_sources = files(
  'buffers/api.cpp',
  'buffers/budget.cpp',
  'buffers/buffer.cpp',
  'buffers/storage_core.cpp',
  'buffers/task.cpp',
  'buffers/timeline.cpp',
)
subdir('pool')
