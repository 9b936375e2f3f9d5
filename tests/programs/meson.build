# The Catch2 programs that several folders share. To add a test file, add its line to a program's `files`.
#
# Each file becomes a test of its own process, in the suite of its folder. By hand, that is:
#
#     build/tests/programs/storage_test --filenames-as-tags '[#budget_test]'
#
# A file's settings are test()'s `depends`, `env` and `is_parallel`, and these:
#     cases   narrows the run, if the folder's meson.build runs some tags apart
#     suite   a list of more suites. A ThreadSanitizer build leaves out the files of `one-thread`
data_folder = {'RWFLOW_DATA': meson.project_source_root() / '..' / 'shared' / 'data'}
slow_build = get_option('b_sanitize') != 'none' or get_option('optimization') not in ['2', '3']

programs = {
  # It must not link OpenBLAS or OpenMP, which library_threads_test.cpp loads.
  'engine_test': {
    'cpp_args': '-DRWFLOW_STAND_INS="@0@"'.format(library_stand_in_dir),
    'files': {
      'explore/schedules_test.cpp': {},
      'stress/faults_test.cpp': {},
      'stress/shards_test.cpp': {},
      'trace/inside_test.cpp': {},
      'unit/library_threads_test.cpp': {'depends': library_stand_ins},
      'unit/pinning_test.cpp': {},
      'unit/placement_real_machines_test.cpp': {'suite': ['data', 'one-thread'], 'env': data_folder},
      'unit/placement_test.cpp': {'suite': ['one-thread']},
      'unit/poison_map_test.cpp': {'suite': ['one-thread']},
      'unit/region_test.cpp': {'suite': ['one-thread']},
    },
  },
  'storage_test': {
    'cpp_args': '-fopenmp-simd',  # For the solvers of the examples.
    'files': {
      'replay/loops_test.cpp': {},
      'replay/random_test.cpp': {},
      'replay/refusals_test.cpp': {},
      'replay/replay_test.cpp': {},
      'replay/scope_test.cpp': {},
      'replay/temporaries_test.cpp': {},
      'storage/budget_test.cpp': {'cases': '~[stream]'},
      'storage/buffer_test.cpp': {},
      'storage/checked_test.cpp': {},
      'storage/coroutine_test.cpp': {},
      'storage/device_test.cpp': {},
      'storage/host_write_test.cpp': {},
      'storage/messages_test.cpp': {},
      'storage/object_test.cpp': {},
      'storage/grid_test.cpp': {},
      'storage/pending_bytes_test.cpp': {},
      'storage/random_buffers_test.cpp': {},
      'storage/reduce_test.cpp': {},
      'storage/solvers_test.cpp': {},
      'storage/spilling_test.cpp': {},
      'storage/views_test.cpp': {},
      'unit/pool_real_lifetimes_test.cpp': {'suite': ['data', 'one-thread'], 'env': data_folder},
      'unit/pool_test.cpp': {},
    },
  },
  # It stands between the library and three system calls.
  'disk_test': {
    'dependencies': declare_dependency(link_args: '-Wl,--wrap=open64,--wrap=pread64,--wrap=pwrite64'),
    'files': {'unit/disk_test.cpp': {}},
  },
  # It replaces operator new, to count allocations.
  'heap_test': {
    'sources': counted_heap,
    'files': {
      'storage/reduce_heap_test.cpp': {},
      'stress/memory_test.cpp': {'cases': '~[chain]'},
      'unit/pool_process_test.cpp': {},
    },
  },
}

if have_cuda
  on_gpu = {'suite': ['gpu'], 'env': stand_in_env, 'depends': stand_in_targets}
  on_stand_in = on_gpu + {'suite': ['stand-in']}
  gpu_files = {
    'explore/gpu_schedules_test.cpp': on_gpu,
    'gpu/defaults_test.cpp': on_gpu,
    'gpu/faults_test.cpp': on_gpu,
    'gpu/graph_probes_test.cpp': on_gpu,
    'gpu/probes_test.cpp': on_gpu,
    'gpu/allocation_test.cpp': on_gpu,
    'gpu/boxes_test.cpp': on_gpu,
    'gpu/memory_probes_test.cpp': on_gpu,
    'gpu/memory_test.cpp': on_gpu,
    'gpu/objects_test.cpp': on_gpu,
    'gpu/paging_test.cpp': on_gpu,
    'gpu/random_test.cpp': on_gpu + {'cases': '~[every call]'},
    'gpu/streams_test.cpp': on_gpu,
    'replay/gpu_loops_test.cpp': on_gpu,
    'replay/gpu_test.cpp': on_gpu,
    'unit/stand_in_test.cpp': on_gpu,
  }
  if get_option('ops')
    gpu_files += {'unit/cuda_blas_test.cpp': on_gpu}
  endif
  programs += {'gpu_test': {
    'dependencies': [test_kernels, get_option('ops') ? [rwflow_ops_internal, cublas] : []],
    'files': gpu_files,
  }}
endif

if get_option('ops')
  ops_files = {
    'ops/array_cores_test.cpp': {'is_parallel': false},
    'ops/array_test.cpp': {},
    'ops/array_views_test.cpp': {},
    'ops/detection_batches_test.cpp': {},
    'ops/image_test.cpp': {},
    'ops/jpeg_test.cpp': {'suite': ['one-thread']},
    'ops/layers_test.cpp': {},
    'ops/loader_test.cpp': {},
    'ops/mask_test.cpp': {'cases': '~[gpu]'},
    'ops/matmul_test.cpp': {},
    'ops/picture_folder_test.cpp': {'suite': ['one-thread']},
    'ops/png_test.cpp': {'suite': ['one-thread']},
    'ops/random_test.cpp': {},
    'replay/arrays_test.cpp': {},
  }
  # For a program that runs array operators on the stand-in.
  array_twins = declare_dependency()
  if have_cuda
    array_twins = declare_dependency(dependencies: cpp.find_library('dl', required: false),
      link_whole: static_library('array_twins', '../ops/array_twins.cpp', '../ops/layer_twins.cpp',
        override_options: ['optimization=1'], include_directories: [public_includes, ops_includes, root_include]))
    migration_env = stand_in_env
    migration_env.set('OPENBLAS_NUM_THREADS', '1')  # The stand-in's cuBLAS would start a team for each product.
    ops_files += {
      'ops/loader_device_test.cpp': on_stand_in,
      'replay/gpu_arrays_test.cpp': on_gpu,
      'ops/migration_test.cpp': on_gpu + {'env': migration_env, 'is_parallel': false},
    }
  endif
  programs += {'ops_test': {
    'cpp_args': '-DRWFLOW_MIGRATION_STEPS=@0@'.format(slow_build ? 100 : 2000),
    'dependencies': [rwflow_ops_internal, array_twins],
    'files': ops_files,
  }}
endif

if get_option('tools')
  programs += {'tools_test': {
    'dependencies': [rwflow_doctor, rwflow_stress, rwflow_workloads, declare_dependency(link_with: harness_library)],
    'sources': [run_report_source, stress_report_source],
    'files': {
      'bench/harness_test.cpp': {'suite': ['one-thread']},
      'cli/belady_test.cpp': {'suite': ['one-thread']},
      'cli/buffers_test.cpp': {},
      'cli/workloads_test.cpp': {},
      'report/doctor_test.cpp': {'suite': ['one-thread']},
      'stress/random_test.cpp': {},
    },
  }}
endif

foreach name, program : programs
  sources = []
  runs = {}
  foreach file, settings : program['files']
    suites = settings.get('suite', [])
    if get_option('b_sanitize') != 'thread' or 'one-thread' not in suites
      stem = import('fs').stem(file)
      assert(stem not in runs, 'cannot tell two files @0@.cpp apart in @1@. Rename one.'.format(stem, name))
      sources += '..' / file
      folder = file.split('/')[0]
      runs += {stem: settings + {'suite': [folder in suites ? [] : folder, suites]}}
    endif
  endforeach
  built = executable(name, sources, program.get('sources', []),
    cpp_args: program.get('cpp_args', []),
    dependencies: [test_dependencies, program.get('dependencies', [])],
    override_options: test_options)
  set_variable(name, built)
  foreach stem, run : runs
    test(stem.replace('_test', '').replace('_', ' '), built,
      args: ['--filenames-as-tags', '[#@0@]~[.]@1@'.format(stem, run.get('cases', '')), '--rng-seed', '1'],
      depends: run.get('depends', []), env: run.get('env', {}), is_parallel: run.get('is_parallel', true),
      suite: run['suite'], timeout: 600)
  endforeach
endforeach
