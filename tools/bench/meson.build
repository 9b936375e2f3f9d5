# `rwflow bench` measures each runtime in a small program of its own, a driver. So the rwflow program
# links no peer, and no runtime's threads disturb another's.
sanitized = get_option('b_sanitize') != 'none'

bench_library = static_library('rwflow_bench',
  'allocators/lifetime_files.cpp',
  'allocators/measure.cpp',
  'comparison.cpp',
  'comparison_report.cpp',
  'contenders.cpp',
  'driver.cpp',
  'gpu_report.cpp',
  'machine.cpp',
  'memory.cpp',
  'samples.cpp',
  'factor/measure.cpp',
  'scaling/measure.cpp',
  'traffic/measure.cpp',
  cpp_args: [
    '-DRWFLOW_BIN_DIR="@0@"'.format(get_option('prefix') / get_option('bindir')),
    '-DRWFLOW_DRIVER_DIR="@0@"'.format(get_option('prefix') / driver_dir),
    '-DRWFLOW_BUILD="@0@ @1@, -O@2@@3@"'.format(
      cpp.get_id(), cpp.version(), get_option('optimization'), sanitized ? ', with sanitizers' : ''),
  ],
  # It only waits for the drivers, and every first build of the program compiles it.
  override_options: ['optimization=0'],
  dependencies: [rwflow_workloads, cpp.find_library('csv', has_headers: 'csv.h')])
tool_sources += files('command.cpp')
tool_dependencies += declare_dependency(link_with: bench_library)

harness_library = static_library('bench_harness', 'harness/timing.cpp', 'harness/workload.cpp',
  include_directories: [public_includes, root_include])
# A runtime has two drivers, so that the one for empty operations loads no OpenBLAS.
# Each entry: the start of the driver's name, its libraries, and what they need.
mains = [
  ['bench-', [static_library('bench_main', 'harness/main.cpp', include_directories: root_include)], []],
  ['bench-factor-',
   [static_library('bench_factor', 'factor/main.cpp', include_directories: root_include), cholesky_library],
   run_command('pkg-config', '--libs', 'openblas', check: true,
     env: {'PKG_CONFIG_PATH': ':'.join(get_option('pkg_config_path'))}).stdout().split()],
]

own_version = declare_dependency(compile_args: '-DRWFLOW_VERSION="@0@"'.format(meson.project_version()))
allocator_harness = declare_dependency(include_directories: root_include)

# Each entry: a name, a source file and its dependencies. A driver has its own main(), and a runtime has none.
runtimes = [['rwflow', 'rwflow.cpp', [rwflow_internal, own_version]]]
drivers = [
  ['long-chain', 'long_chain.cpp', rwflow_internal],
  ['alloc-rwflow', 'alloc_rwflow.cpp', [rwflow_internal, own_version]],
]
bench_drivers = []

# The peers are not built for sanitizers, which would report on their insides.
if not sanitized
  # Meson remembers that a header or a library was absent. These probes run the compiler instead, so
  # that reconfiguring finds a peer that has been installed since.
  foreach openmp : [['libgomp', 'gcc', 'g++'], ['libomp', 'clang', 'clang++']]
    compiler = find_program(openmp[2], required: false)
    if not compiler.found() or run_command(compiler, '-fopenmp', '-shared', '-x', 'c++', '/dev/null',
        '-o', meson.current_build_dir() / 'openmp-probe', check: false).returncode() != 0
      continue
    endif
    if cpp.get_id() == openmp[1]
      openmp_flag = declare_dependency(compile_args: '-fopenmp', link_args: '-fopenmp')
      runtimes += [[openmp[0], 'openmp.cpp', openmp_flag]]
    else
      # Each runtime is at its best with the code that its own compiler emits.
      foreach main : mains
        bench_drivers += custom_target(main[0] + openmp[0],
          input: ['drivers/openmp.cpp', main[1], harness_library],
          output: main[0] + openmp[0],
          depfile: main[0] + openmp[0] + '.d',
          command: [compiler, '-std=c++20', '-O3', '-fopenmp', '-I', meson.project_source_root(),
                    '-MD', '-MF', '@DEPFILE@', '@INPUT@', main[2], '-o', '@OUTPUT@'],
          install: true,
          install_dir: driver_dir)
      endforeach
    endif
  endforeach

  foreach peer : [['starpu', ['starpu-1.4', 'starpu-1.3']], ['tbb', ['tbb']]]
    library = dependency(peer[1], required: false, method: 'pkg-config', include_type: 'system')
    if library.found()
      runtimes += [[peer[0], peer[0] + '.cpp', [library, threads]]]
    endif
  endforeach

  # Each entry: the allocator's name, its header and its link flags.
  foreach peer : [['glibc', 'gnu/libc-version.h', []], ['mimalloc', 'mimalloc.h', ['-lmimalloc']],
                  ['jemalloc', 'jemalloc/jemalloc.h', ['-ljemalloc']]]
    if run_command(cpp.cmd_array(), '-shared', '-x', 'c++', '/dev/null', '-include', peer[1], peer[2],
        '-o', meson.current_build_dir() / 'allocator-probe', check: false).returncode() == 0
      library = declare_dependency(link_args: peer[2])
      drivers += [['alloc-' + peer[0], 'alloc_' + peer[0] + '.cpp', [allocator_harness, library]]]
    endif
  endforeach

  # Taskflow has no pkg-config file. Its folder is recorded, so that only configuring needs CPLUS_INCLUDE_PATH.
  taskflow_header = '/taskflow/taskflow.hpp'
  foreach word : run_command(cpp.cmd_array(), '-std=c++20', '-M', '-x', 'c++', '/dev/null',
      '-include', taskflow_header.substring(1), check: false).stdout().split()
    if word.endswith(taskflow_header)
      # Unlike -isystem, -idirafter is harmless if the folder is /usr/include.
      taskflow = declare_dependency(compile_args: '-idirafter' + word.replace(taskflow_header, ''))
      runtimes += [['taskflow', 'taskflow.cpp', [taskflow, threads]]]
      break
    endif
  endforeach
endif

foreach runtime : runtimes
  library = static_library('bench_' + runtime[0], 'drivers' / runtime[1],
    include_directories: root_include, dependencies: runtime[2])
  foreach main : mains
    bench_drivers += executable(main[0] + runtime[0],
      link_whole: library,
      link_with: [main[1], harness_library],
      dependencies: runtime[2],
      install: true,
      install_dir: driver_dir)
  endforeach
  if runtime[0] == 'rwflow'
    bench_drivers += executable('bench-scaling',
      'scaling/main.cpp', 'scaling/piles.cpp', 'scaling/pushers.cpp', 'scaling/views.cpp',
      link_with: [library, harness_library],
      dependencies: rwflow_internal,
      install: true,
      install_dir: driver_dir)
  endif
endforeach
bench_drivers += executable('bench-rwflow-buffers', 'drivers/rwflow_buffers.cpp',
  link_with: [mains[0][1], harness_library],
  dependencies: [rwflow_internal, own_version],
  install: true,
  install_dir: driver_dir)
foreach driver : drivers
  bench_drivers += executable('bench-' + driver[0], 'drivers' / driver[1],
    dependencies: driver[2],
    install: true,
    install_dir: driver_dir)
endforeach
openmp = dependency('openmp', required: false)
tbb = dependency('tbb', required: false, method: 'pkg-config', include_type: 'system')
if not sanitized and openmp.found() and tbb.found()
  bench_drivers += executable('bench-programs', 'programs/main.cpp', 'programs/solvers.cpp', 'programs/tasks.cpp',
    dependencies: [rwflow_internal, openmp, tbb],
    install: true,
    install_dir: driver_dir)
endif
bench_drivers += executable('bench-traffic', 'traffic/main.cpp',
  dependencies: [rwflow_workloads, cpp.find_library('dl', required: false)],
  override_options: ['optimization=1'],
  install: true,
  install_dir: driver_dir)
tracing_driver = executable('bench-tracing', 'drivers/tracing.cpp',
  link_with: harness_library, dependencies: rwflow_internal)
if have_cuda
  bench_drivers += executable('bench-gpu', 'gpu/launches.cpp', 'gpu/main.cpp', 'gpu/overlap.cpp',
    cuda_compiler.process('gpu/kernels.cu'),
    dependencies: [rwflow_internal, cudart],
    install: true,
    install_dir: driver_dir)
  bench_drivers += executable('bench-gpu-share', 'gpu/idle_runtime.cpp', 'gpu/own_share.cpp',
    override_options: ['unity=off'],  # Or the public header's weak reference would meet its definition.
    link_with: harness_library,
    dependencies: [rwflow_internal, cudart],
    install: true,
    install_dir: driver_dir)
endif
alias_target('bench-drivers', bench_drivers)
