storage_sources = files(
  'buffers/api.cpp',
  'buffers/budget.cpp',
  'buffers/buffer.cpp',
  'buffers/faults.cpp',
  'buffers/gpu_blocks.cpp',
  'buffers/gpu_space.cpp',
  'buffers/storage_core.cpp',
  'buffers/task.cpp',
  'buffers/timeline.cpp',
  'buffers/transfers.cpp',
  'checked/checked_access.cpp',
  'checked/fault_handler.cpp',
  'checked/windows.cpp',
)
subdir('pool')
storage_sources += files('capture/captured_buffers.cpp', 'capture/offsets.cpp', 'capture/temporaries.cpp')
