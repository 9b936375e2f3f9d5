threads = dependency('threads')
engine_dependencies = [
  threads,
  dependency('hwloc', version: '>= 2.4', include_type: 'system'),
  dependency('spdlog', include_type: 'system'),
  cpp.find_library('dl', required: false),
]

engine_sources = files(
  'core/api.cpp',
  'core/back_pressure.cpp',
  'core/events.cpp',
  'core/faults.cpp',
  'core/fork.cpp',
  'core/host_streams.cpp',
  'core/issue.cpp',
  'core/lifetime.cpp',
  'core/push.cpp',
  'core/run.cpp',
  'core/wait.cpp',
  'exec/blocking_lane.cpp',
  'exec/caller_executor.cpp',
  'exec/gpu_worker.cpp',
  'exec/open_loops.cpp',
  'exec/steering.cpp',
  'exec/threaded_executor.cpp',
  'exec/threads.cpp',
  'graph/arena.cpp',
  'graph/claims.cpp',
  'graph/deadlock.cpp',
  'graph/failures.cpp',
  'graph/graph.cpp',
  'graph/operation.cpp',
  'graph/records.cpp',
  'graph/shards.cpp',
  'os/fork.cpp',
  'os/pages.cpp',
  'os/process.cpp',
  'os/thread.cpp',
  'support/fault_plan.cpp',
  'support/log.cpp',
  'support/settings.cpp',
  'support/text.cpp',
)
if get_option('tbb')
  engine_dependencies += dependency('tbb', version: '>= 2021.5', include_type: 'system')
  engine_sources += files('exec/loop_team_tbb.cpp')
else
  engine_sources += files('exec/loop_team_plain.cpp')
endif
subdir('device')
subdir('gpu')
subdir('schedule')
subdir('replay')
subdir('trace')
if have_cuda
  engine_dependencies += cudart
endif
