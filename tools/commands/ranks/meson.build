# See ranks.hpp.
ranks_handover = static_library('rwflow_handover', 'handover.cpp',
  cpp_args: [
    '-DRWFLOW_BIN_DIR="@0@"'.format(get_option('prefix') / get_option('bindir')),
    '-DRWFLOW_DRIVER_DIR="@0@"'.format(get_option('prefix') / driver_dir),
  ],
  override_options: ['optimization=0'],
  dependencies: rwflow_internal)
