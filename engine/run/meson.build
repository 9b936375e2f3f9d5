engine_sources += files(
  'admission.cpp',
  'back_pressure.cpp',
  'blocking_lane.cpp',
  'capture.cpp',
  'core.cpp',
  'exit.cpp',
  'fork.cpp',
  'forks.cpp',
  'frame.cpp',
  'frame_depot.cpp',
  'gpu_worker.cpp',
  'host_streams.cpp',
  'issuing.cpp',
  'loans.cpp',
  'loop_team_shares.cpp',
  'open_loops.cpp',
  'open_scope.cpp',
  'own_work.cpp',
  'running.cpp',
  'scratch.cpp',
  'slack.cpp',
  'start_stamp.cpp',
  'steering.cpp',
  'tasks.cpp',
  'threaded_executor.cpp',
  'threads.cpp',
  'tracking.cpp',
  'variables.cpp',
  'wait_limit.cpp',
  'waiting.cpp',
  'waiting_tasks.cpp',
  'worker_loop.cpp',
)
if get_option('tbb')
  onetbb = dependency('tbb', version: '>= 2021.5', include_type: 'system')
  if onetbb.version().version_compare('< 2021.6')
    add_project_arguments('-DTBB_PREVIEW_TASK_GROUP_EXTENSIONS=1', language: 'cpp')  # For `task_group::defer`.
  endif
  engine_dependencies += onetbb
  engine_sources += files('loop_team_tbb.cpp')
else
  engine_sources += files('loop_team_tbb_absent.cpp')
endif
