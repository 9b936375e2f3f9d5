# Catch2 3 has a pkg-config module with main(); for Catch2 2, catch_main.cpp supplies it.
catch2 = dependency('catch2-with-main', required: false, include_type: 'system')
if not catch2.found()
  catch2 = declare_dependency(
    dependencies: dependency('catch2', version: '>= 2.13.10', include_type: 'system'),
    link_with: static_library('catch_main', 'catch_main.cpp', cpp_args: '-fno-sanitize=all',
      override_options: ['optimization=0']))
endif
# Optimising Catch2's macros takes much longer than running them.
test_options = ['optimization=0']

# Meson would precompile the header again for each program, which costs more than it saves. These flags repeat
# Meson's. If a program's flags differ, g++ warns and reads the plain header.
precompiled_header = declare_dependency()
if cpp.get_id() == 'gcc'
  header = configure_file(input: 'precompiled.hpp', output: 'precompiled.hpp', copy: true)
  precompiled_header = declare_dependency(
    compile_args: ['-include', meson.current_build_dir() / 'precompiled.hpp', '-Wno-error=invalid-pch'],
    sources: custom_target('precompiled header', input: header, output: 'precompiled.hpp.gch',
      depfile: 'precompiled.hpp.d',
      command: [cpp.cmd_array(), '-std=' + get_option('cpp_std'), '-D_FILE_OFFSET_BITS=64', '-pthread',
                get_option('warning_level') == '3' ? '-Wpedantic' : [],  # It changes a predefined macro.
                get_option('debug') ? '-g' : [], get_option('cpp_args'),
                get_option('b_sanitize') == 'none' ? [] : '-fsanitize=' + get_option('b_sanitize'),
                '-MD', '-MF', '@DEPFILE@', '-x', 'c++-header', '-c', '@INPUT@', '-o', '@OUTPUT@']))
endif
test_dependencies = [rwflow_internal, catch2, precompiled_header]

counted_heap = files('counted_heap.cpp')

library_stand_ins = [
  shared_module('mkl_stand_in', 'mkl_stand_in.cpp'),
  shared_module('serial_stand_in', 'openblas_stand_in.cpp', cpp_args: '-DSERIAL'),
  shared_module('wheel_stand_in', 'openblas_stand_in.cpp'),
]
library_stand_in_dir = meson.current_build_dir()

if have_cuda
  subdir('cuda')
endif
