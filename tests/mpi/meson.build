# The launcher must be that of the MPI that was found. launcher.py knows its flags.
ompi_version = cpp.get_define('OMPI_MAJOR_VERSION', prefix: '#include <mpi.h>', dependencies: mpi_dependencies)
mpi_kind = {'': 'mpich', '3': 'ompi4', '4': 'ompi4'}.get(ompi_version, 'ompi5')
mpi_programs = mpi.get_variable(pkgconfig: 'prefix', default_value: '/usr') / 'bin'
mpiexec = find_program(mpi_programs / (ompi_version == '' ? 'mpiexec.hydra' : 'mpiexec.openmpi'),
  mpi_programs / 'mpiexec', required: false)
if not mpiexec.found()
  subdir_done()
endif

mpi_test = executable('mpi_test',
  'cycles_test.cpp', 'divergence_test.cpp', 'host_test.cpp', 'machine_test.cpp', 'messages_test.cpp',
  'random_test.cpp',
  have_cuda ? ['gpu_test.cpp'] : [],
  dependencies: [rwflow_mpi_internal, test_dependencies, have_cuda ? test_kernels : []],
  override_options: test_options)

mpi_test_needs = [mpi_test]
mpi_python = find_program('python3')
launcher = files('launcher.py')
mpi_environment = {'RWFLOW_MPIEXEC': mpiexec.full_path(), 'RWFLOW_MPI_KIND': mpi_kind}

# Each entry: a name, the ranks, the cases, wishes for launcher.py, and the thread level at which the test starts MPI.
foreach each : [
  ['1 rank', '1', '[random],[messages],[machine]', [], ''],
  ['2 ranks', '2', '[random],[messages],[machine],[divergence]', [], ''],
  ['3 ranks on TCP, in a host', '3', '[short],[messages],[divergence],[host]', ['tcp', 'unbound'], 'multiple'],
  ['4 ranks', '4', '[random],[messages],[machine],[divergence]', ['unbound'], ''],
  ['2 ranks, in a host of one thread', '2', '[random],[messages],[host]', ['unbound', 'unbuffered'], 'single'],
  ['large', '2', '[large]', ['unbound'], ''],
]
  test(each[0], mpi_python, args: [launcher, each[3], '-n', each[1], mpi_test, each[2], '--rng-seed', each[1]],
    env: mpi_environment + (each[4] == '' ? {} : {'RWFLOW_TEST_THREAD_LEVEL': each[4]}),
    suite: ['mpi', 'release-only'], timeout: 300)
endforeach

# Open MPI leaks, in plug-ins that it has unloaded by then, so no suppression can name them.
if get_option('b_sanitize') != 'none'
  test('sanitized', find_program('env'),
    args: ['LSAN_OPTIONS=detect_leaks=0', mpi_python.full_path(), launcher, 'unbound', '-n', '2', mpi_test, '[short]'],
    env: mpi_environment, suite: 'mpi', timeout: 300)
endif

if have_cuda
  subdir('nccl')
  mpi_test_needs += [stand_in_targets, nccl_stand_in]
  with_nccl = environment(mpi_environment + {'RWFLOW_STAND_IN_DIR': stand_in_dir})
  with_nccl.prepend('LD_LIBRARY_PATH', stand_in_dir, nccl_stand_in_dir)
  test('GPUs', mpi_python, args: [launcher, 'unbound', '-n', '2', mpi_test, '[gpu]'],
    env: with_nccl, depends: [stand_in_targets, nccl_stand_in],
    suite: ['mpi', 'stand-in', 'one-machine', 'release-only'], timeout: 300)
endif

if get_option('tools') and not sanitized
  program_needs = [rwflow_program, rwflow_mpi_program, mpi_kind == 'ompi4' ? ranks_drivers : []]
  mpi_test_needs += program_needs
  foreach name, script : {'the program': 'test_program.py', 'launchers': 'test_launchers.py'}
    test(name, mpi_python, args: files(script),
      env: cli_environment + mpi_environment + {
        'PYTHONPATH': meson.project_source_root() / 'tests/cli',
        'RWFLOW_MPI_TEST': mpi_test.full_path(),
      },
      depends: [program_needs, mpi_test],
      suite: ['mpi', 'release-only'], timeout: 600)
  endforeach
endif

alias_target('mpi-tests', mpi_test_needs)  # For tools/test-mpi.
