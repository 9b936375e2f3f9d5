engine_include = include_directories('include')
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
  'core/fork.cpp',
  'core/lifetime.cpp',
  'core/push.cpp',
  'core/run.cpp',
  'core/wait.cpp',
  'exec/blocking_lane.cpp',
  'exec/caller_executor.cpp',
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
  'os/thread.cpp',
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

rwflow_libraries = both_libraries('rwflow', engine_sources,
  include_directories: [engine_include, root_include],
  dependencies: engine_dependencies,
  gnu_symbol_visibility: 'inlineshidden',
  version: meson.project_version(),
  install: true)

# The program and the tests link statically, and so can reach `rwflow::detail`.
rwflow_internal = declare_dependency(
  link_with: rwflow_libraries.get_static_lib(),
  include_directories: [engine_include, root_include],
  dependencies: engine_dependencies)

install_subdir('include/rwflow', install_dir: get_option('includedir'))

# With the search path, a program finds the shared library without LD_LIBRARY_PATH or ldconfig.
public_libraries = ['-L${libdir}', '-lrwflow', threads]
if get_option('prefix') != '/usr'
  public_libraries += '-Wl,-rpath,${libdir}'
endif
# Link flags, not `Requires.private`. That would hand spdlog's macros to the user's compiler, and make a
# static link need what hwloc itself links, such as libudev.
private_libraries = []
foreach library : engine_dependencies
  if library.type_name() == 'pkgconfig'
    private_libraries += run_command('pkg-config', '--libs', library.name(), check: true,
      env: {'PKG_CONFIG_PATH': ':'.join(get_option('pkg_config_path'))}).stdout().split()
  else
    private_libraries += library
  endif
endforeach
import('pkgconfig').generate(
  name: 'rwflow',
  description: 'A dependency-tracking asynchronous execution engine',
  libraries: public_libraries,
  libraries_private: private_libraries)
