# Some distributions ship the header-only libraries without a pkg-config file, so each header tells its own version.
nlohmann_json = dependency('nlohmann_json', required: false, include_type: 'system')
cli11 = dependency('CLI11', required: false, include_type: 'system')
foreach name, library : {
  'CLI11': ['2.1.2', 'CLI/Version.hpp', 'CLI11_VERSION'],
  'nlohmann-json': ['3.11.2', 'nlohmann/json_fwd.hpp', 'NLOHMANN_JSON_VERSION'],
  'protozero': ['1.7.1', 'protozero/version.hpp', 'PROTOZERO_VERSION'],
}
  numbers = []
  foreach part : ['MAJOR', 'MINOR', 'PATCH']
    numbers += cpp.get_define(library[2] + '_' + part, dependencies: [nlohmann_json, cli11],
      prefix: '#if __has_include(<@0@>)\n#include <@0@>\n#endif'.format(library[1]))
  endforeach
  found = numbers[0] == '' ? 'none' : '.'.join(numbers)
  if found == 'none' or found.version_compare('< ' + library[0])
    error('the rwflow program needs @0@ @1@ or later, and found @2@. Install it, or add -Dtools=false.'.format(
      name, library[0], found))
  endif
endforeach

# What every command shares.
cli_library = static_library('rwflow_cli',
  'process.cpp',
  'progress.cpp',
  'wording.cpp',
  # Not through the operator library, which the benchmarks' drivers must not load.
  objects: ops_apart.extract_objects(ops_io_sources),
  dependencies: [rwflow_internal, ops_io_dependencies])
rwflow_cli = declare_dependency(link_with: cli_library, dependencies: [rwflow_internal, nlohmann_json])

tool_sources += files('command.cpp', 'command_line.cpp', 'main.cpp', 'options.cpp')
tool_dependencies += [
  rwflow_cli,
  cli11,
  declare_dependency(compile_args: '-DRWFLOW_VERSION="@0@"'.format(meson.project_version())),
]
