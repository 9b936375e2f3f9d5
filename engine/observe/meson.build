engine_sources += files(
  'backlog.cpp',
  'destination.cpp',
  'device_timer.cpp',
  'explain.cpp',
  'history.cpp',
  'nvtx.cpp',
  'thread_state.cpp',
  'trace_file.cpp',
  'trace_probe.cpp',
  'tracer.cpp',
  'watchdog.cpp',
  'writer.cpp',
)
