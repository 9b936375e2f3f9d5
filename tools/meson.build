# Each command adds to these two lists. cli/command.hpp shows how to write one.
tool_sources = []
tool_dependencies = []
driver_dir = get_option('libexecdir') / 'rwflow'
subdir('cli')
subdir('commands')
subdir('bench')
subdir('bench/report')

# One unit without optimisation: see cli/command.hpp.
rwflow_program = executable('rwflow', tool_sources, link_with: ranks_handover, dependencies: tool_dependencies,
  override_options: ['optimization=0'],
  install: true)
executable('demo', 'demo.cpp', cholesky_run_sources, dependencies: rwflow_plans, override_options: ['optimization=0'])
if mpi.found()
  rwflow_mpi_program = executable('rwflow-mpi', 'commands/ranks/cholesky.cpp', 'commands/ranks/joined.cpp',
    objects: rwflow_program.extract_all_objects(recursive: false),
    dependencies: [rwflow_mpi_internal, tool_dependencies],
    install: true,
    install_dir: driver_dir)
  if not sanitized
    subdir('bench/ranks')
  endif
endif
