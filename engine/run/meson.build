engine_sources += files(
  'api.cpp',
  'back_pressure.cpp',
  'backlog.cpp',
  'blocking_lane.cpp',
  'caller_executor.cpp',
  'events.cpp',
  'explain.cpp',
  'faults.cpp',
  'fork.cpp',
  'gpu_worker.cpp',
  'host_streams.cpp',
  'issue.cpp',
  'lifetime.cpp',
  'open_loops.cpp',
  'push.cpp',
  'run.cpp',
  'start_stamp.cpp',
  'steering.cpp',
  'threaded_executor.cpp',
  'threads.cpp',
  'wait.cpp',
  'watchdog.cpp',
)
if get_option('tbb')
  engine_dependencies += dependency('tbb', version: '>= 2021.5', include_type: 'system')
  engine_sources += files('loop_team_tbb.cpp')
else
  engine_sources += files('loop_team_plain.cpp')
endif
