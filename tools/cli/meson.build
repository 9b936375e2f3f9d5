# What every command shares. The header-only libraries are optional here because some distributions
# ship them without a pkg-config file.
cli_library = static_library('rwflow_cli',
  'process.cpp',
  'progress.cpp',
  'wording.cpp',
  # Not through the operator library, which the benchmarks' drivers must not load.
  objects: ops_apart.extract_objects(ops_io_sources),
  dependencies: [rwflow_internal, ops_io_dependencies])
nlohmann_json = dependency('nlohmann_json', required: false, include_type: 'system')
rwflow_cli = declare_dependency(link_with: cli_library, dependencies: [rwflow_internal, nlohmann_json])

tool_sources += files('command.cpp', 'command_line.cpp', 'main.cpp', 'options.cpp')
tool_dependencies += [
  rwflow_cli,
  dependency('CLI11', required: false, include_type: 'system'),
  declare_dependency(compile_args: '-DRWFLOW_VERSION="@0@"'.format(meson.project_version())),
]
