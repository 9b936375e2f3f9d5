# Each command adds to these two lists. cli/command.hpp shows how to write one.
tool_sources = []
tool_dependencies = []
driver_dir = get_option('libexecdir') / 'rwflow'
subdir('cli')
subdir('commands')
subdir('bench')
subdir('bench/report')

# One unit without optimisation: see cli/command.hpp.
tool_flags = declare_dependency(dependencies: tool_dependencies).partial_dependency(compile_args: true, includes: true)
commands_library = static_library('rwflow_commands', tool_sources, dependencies: tool_flags,
  override_options: ['optimization=0'])
# The linker keeps the first copy of each inline function, so the optimised libraries come first.
program_parts = [rwflow_libraries.get_static_lib(), rwflow_ops_static, workloads_library, analysis_library,
  commands_library]
rwflow_program = executable('rwflow', link_whole: program_parts, link_with: ranks_handover,
  dependencies: tool_dependencies,
  install: true)
executable('demo', 'demo.cpp', cholesky_run_sources, dependencies: rwflow_plans, override_options: ['optimization=0'])
if mpi.found()
  rwflow_mpi_program = executable('rwflow-mpi', 'commands/ranks/cholesky.cpp', 'commands/ranks/joined.cpp',
    link_whole: program_parts,
    dependencies: [rwflow_mpi_internal, tool_dependencies],
    install: true,
    install_dir: driver_dir)
  if not sanitized
    subdir('bench/ranks')
  endif
endif
