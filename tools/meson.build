# Each command adds to these two lists. cli/command.hpp shows how to write one.
tool_sources = []
tool_dependencies = []
subdir('cli')
subdir('workloads')
subdir('augment')
subdir('doctor')
subdir('explore')
subdir('report')
subdir('stress')
subdir('bench')
if get_option('ops')
  subdir('train')
endif

rwflow_program = executable('rwflow', tool_sources, dependencies: tool_dependencies, install: true)
