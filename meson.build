project('rwflow', 'cpp',
  version: '0.1.0',
  meson_version: '>= 0.61',
  # A unity build reads the standard headers once for several files, and takes less than half the time.
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=3', 'default_library=both',
                    'unity=on', 'unity_size=10'])

cpp = meson.get_compiler('cpp')
# It includes each file by its full path. Messages need not show that, and the file is no header to warn about.
add_project_arguments('-fmacro-prefix-map=@0@/='.format(meson.project_build_root()),
  cpp.get_supported_arguments('-Wno-subobject-linkage'), language: 'cpp')
public_includes = include_directories('engine/include', 'storage/include')
root_include = include_directories('.')

subdir('engine')
subdir('storage')

rwflow_libraries = both_libraries('rwflow', engine_sources, storage_sources,
  include_directories: [public_includes, root_include],
  dependencies: engine_dependencies,
  gnu_symbol_visibility: 'inlineshidden',
  version: meson.project_version(),
  install: true)

# The program and the tests link statically, and so can reach `rwflow::detail`.
rwflow_internal = declare_dependency(
  link_with: rwflow_libraries.get_static_lib(),
  include_directories: [public_includes, root_include],
  dependencies: engine_dependencies)

foreach layer : ['engine', 'storage']
  install_subdir(layer / 'include/rwflow', install_dir: get_option('includedir'))
endforeach

# With the search path, a program finds the shared library without LD_LIBRARY_PATH or ldconfig.
public_libraries = ['-L${libdir}', '-lrwflow', threads]
if get_option('prefix') != '/usr'
  public_libraries += '-Wl,-rpath,${libdir}'
endif
# Link flags, not `Requires.private`. That would hand spdlog's macros to the user's compiler, and make a
# static link need what hwloc itself links, such as libudev.
private_libraries = []
foreach library : engine_dependencies
  if library.type_name() == 'pkgconfig'
    private_libraries += run_command('pkg-config', '--libs', library.name(), check: true,
      env: {'PKG_CONFIG_PATH': ':'.join(get_option('pkg_config_path'))}).stdout().split()
  else
    private_libraries += library
  endif
endforeach
import('pkgconfig').generate(
  name: 'rwflow',
  description: 'A dependency-tracking asynchronous execution engine',
  libraries: public_libraries,
  libraries_private: private_libraries)

if get_option('ops')
  subdir('ops')
endif
if get_option('tools')
  subdir('tools')
endif
if get_option('tests')
  subdir('tests')
endif
