engine_sources += files(
  'destination.cpp',
  'device_timer.cpp',
  'history.cpp',
  'nvtx.cpp',
  'probe.cpp',
  'trace_file.cpp',
  'tracer.cpp',
  'writer.cpp',
)
