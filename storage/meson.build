storage_sources = files(
  'buffers/api.cpp',
  'buffers/body_data.cpp',
  'buffers/budget.cpp',
  'buffers/buffer.cpp',
  'buffers/faults.cpp',
  'buffers/gpu_blocks.cpp',
  'buffers/gpu_space.cpp',
  'buffers/pushing.cpp',
  'buffers/staging.cpp',
  'buffers/storage_core.cpp',
  'buffers/timeline.cpp',
  'buffers/transfers.cpp',
  'checked/checked_access.cpp',
  'checked/fault_handler.cpp',
  'checked/windows.cpp',
)
subdir('pool')
storage_sources += files('capture/captured_buffers.cpp', 'capture/offsets.cpp', 'capture/temporaries.cpp')
