# What every command shares. The header-only libraries are optional here because some distributions
# ship them without a pkg-config file.
cli_library = static_library('rwflow_cli',
  'arguments.cpp',
  'command.cpp',
  'json.cpp',
  'process.cpp',
  'progress.cpp',
  'wording.cpp',
  # Not through the operator library, which the benchmarks' drivers must not load.
  objects: ops_apart.extract_objects(ops_io_sources),
  dependencies: [
    rwflow_internal,
    dependency('nlohmann_json', required: false, include_type: 'system'),
    ops_io_dependencies,
  ])
rwflow_cli = declare_dependency(link_with: cli_library, dependencies: rwflow_internal)

# Optimising CLI11 triples the time to compile it, and it runs once.
command_line_library = static_library('rwflow_command_line', 'command_line.cpp',
  cpp_args: '-DRWFLOW_VERSION="@0@"'.format(meson.project_version()),
  override_options: ['optimization=0'],
  dependencies: [rwflow_cli, dependency('CLI11', required: false, include_type: 'system')])

tool_sources += files('main.cpp')
tool_dependencies += [declare_dependency(link_with: command_line_library), rwflow_cli]
