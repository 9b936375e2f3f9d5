project('rwflow', 'cpp',
  version: '0.1.0',
  meson_version: '>= 0.61',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=3', 'default_library=both'])

cpp = meson.get_compiler('cpp')
root_include = include_directories('.')

subdir('engine')
if get_option('tools')
  subdir('tools')
endif
if get_option('tests')
  subdir('tests')
endif
