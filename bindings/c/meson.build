# The C API. Its objects are part of librwflow.
c_api_includes = include_directories('include')
c_api = static_library('c_api', 'errors.cpp', 'handles.cpp', 'operations.cpp',
  cpp_args: '-DRWFLOW_RELEASE="@0@"'.format(meson.project_version()),
  include_directories: [public_includes, root_include],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true)
install_headers('include/rwflow.h')
