mpirun = find_program('mpirun.openmpi', 'mpirun', required: false)
if not mpirun.found() or mpi.name() == 'mpich'  # The flags are Open MPI's.
  subdir_done()
endif

mpi_test = executable('mpi_test', 'divergence_test.cpp', 'host_test.cpp', 'messages_test.cpp', 'random_test.cpp',
  have_cuda ? ['gpu_test.cpp'] : [],
  dependencies: [rwflow_mpi_internal, test_dependencies, have_cuda ? test_kernels : []],
  override_options: test_options)

# This machine only. Containers often forbid one process to read another, so shared memory copies twice.
on_this_machine = [mpirun.full_path(), '--allow-run-as-root', '--oversubscribe', '--mca', 'pml', 'ob1',
  '--mca', 'oob_tcp_if_include', 'lo', '--mca', 'btl_tcp_if_include', 'lo',
  '--mca', 'btl_vader_single_copy_mechanism', 'none']
shared_memory = ['--mca', 'btl', 'self,vader']
loopback = ['--mca', 'btl', 'self,tcp']
unbound = ['--bind-to', 'none']
unbuffered = ['--mca', 'btl_vader_eager_limit', '512']  # A packet of records then waits for its receive.

# Each entry: a name, the ranks, the cases, more flags, and the thread level at which the test starts MPI itself.
foreach each : [
  ['1 rank', '1', '[random],[messages],[machine]', shared_memory, ''],
  ['2 ranks', '2', '[random],[messages],[machine],[divergence]', shared_memory, ''],
  ['3 ranks on TCP, in a host', '3', '[short],[messages],[divergence],[host]', loopback + unbound, '3'],
  ['4 ranks', '4', '[random],[messages],[machine],[divergence]', shared_memory + unbound, ''],
  ['2 ranks, in a host of one thread', '2', '[random],[messages],[host]', shared_memory + unbound + unbuffered, '0'],
  ['large', '2', '[large]', shared_memory + unbound, ''],
]
  test('mpi: ' + each[0], find_program('env'),
    args: [each[4] == '' ? [] : ['RWFLOW_TEST_THREAD_LEVEL=' + each[4]], on_this_machine, each[3], '-n', each[1],
           mpi_test, each[2], '--rng-seed', each[1]],
    suite: ['mpi', 'release-only'], timeout: 300)
endforeach

# Open MPI leaks, in plug-ins that it has unloaded by then, so no suppression can name them.
if get_option('b_sanitize') != 'none'
  test('mpi: sanitized', find_program('env'),
    args: ['LSAN_OPTIONS=detect_leaks=0', on_this_machine, shared_memory, unbound, '-n', '2', mpi_test, '[short]'],
    suite: 'mpi', timeout: 300)
endif

if have_cuda
  subdir('nccl')
  with_nccl = environment({'RWFLOW_STAND_IN_DIR': stand_in_dir})
  with_nccl.prepend('LD_LIBRARY_PATH', stand_in_dir, nccl_stand_in_dir)
  test('mpi: GPUs', find_program('env'), args: [on_this_machine, shared_memory, unbound, '-n', '2', mpi_test, '[gpu]'],
    env: with_nccl, depends: [stand_in_targets, nccl_stand_in], suite: ['mpi', 'stand-in', 'release-only'], timeout: 300)
endif

if get_option('tools') and not sanitized
  test('mpi: the program', cli_python, args: [files('test_program.py'), on_this_machine, shared_memory],
    env: cli_environment + {'PYTHONPATH': meson.project_source_root() / 'tests/cli', 'RWFLOW_MPI_TEST': mpi_test.full_path()},
    depends: [rwflow_program, rwflow_mpi_program, mpi_test, ranks_drivers],
    suite: ['mpi', 'release-only'], timeout: 600)
endif
