# Describes each of `packages` to pkg-config, to CMake and to a parent Meson project, both shared and static.
# The first is the engine, which the others need. Under 'public', one may list dependencies of its headers.
pkgconfig = import('pkgconfig')
cmake_libraries = []
engine_for_parents = {}

foreach package : packages
  name = package['name']
  is_engine = name == 'rwflow'
  public = package.get('public', [])

  # Link flags, not `Requires.private`. That would hand spdlog's macros to the user's compiler, and make a
  # static link need what hwloc itself links, such as libudev.
  private_flags = []
  foreach library : package['private']
    if library.type_name() == 'pkgconfig'
      private_flags += run_command('pkg-config', '--libs', library.name(), check: true,
        env: {'PKG_CONFIG_PATH': ':'.join(get_option('pkg_config_path'))}).stdout().split()
    elif library.type_name() == 'cmake'
      private_flags += '-l' + library.name()
    endif
  endforeach
  if is_engine
    if have_cuda
      foreach folder : cuda_library_dirs
        private_flags += '-L' + folder
      endforeach
      private_flags += cuda_link_args + ['-lcudart']
    endif
    # A C compiler does not add the C++ runtime.
    private_flags += cpp.get_define('_LIBCPP_VERSION', prefix: '#include <version>') == '' ? '-lstdc++' : '-lc++'
    private_flags += ['-ldl', '-lm']
  endif

  # With the search path, a program finds the shared library without LD_LIBRARY_PATH or ldconfig.
  search_path = is_engine and get_option('prefix') != '/usr' ? ['-Wl,-rpath,${libdir}'] : []
  pkgconfig.generate(name: name, description: package['description'],
    requires: is_engine ? [] : ['rwflow'],
    libraries: ['-L${libdir}', '-l' + name, threads, search_path, public],
    libraries_private: private_flags)
  # `pkg-config --static` alone does not do: the linker prefers a shared library that is there too.
  pkgconfig.generate(name: name + '-static', description: package['description'] + ', linked statically',
    requires: is_engine ? [] : ['rwflow-static'],
    libraries: ['-L${libdir}', '-l:lib@0@.a'.format(name), threads, private_flags, public])

  cmake_libraries += 'rwflow_import(@0@ @1@ "@2@")'.format(name.split('-')[-1], name, ';'.join(private_flags))

  # The first one also answers a parent that does not say `static`.
  foreach kind : get_option('default_library') == 'static' ? ['static', 'shared'] : ['shared', 'static']
    for_parents = declare_dependency(link_with: package[kind], include_directories: package['includes'],
      dependencies: [threads, public, engine_for_parents.get(kind, [])])
    meson.override_dependency(name, for_parents, static: kind == 'static')
    if is_engine
      engine_for_parents += {kind: for_parents}
    endif
  endforeach
endforeach

cmake_values = {
  'VERSION': meson.project_version(),
  'SOVERSION': meson.project_version().split('.')[0],
  'LIBDIR': get_option('prefix') / get_option('libdir'),
  'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
  'LIBRARIES': '\n'.join(cmake_libraries),
}
foreach file : ['rwflow-config.cmake', 'rwflow-config-version.cmake']
  configure_file(input: file + '.in', output: file, configuration: cmake_values, format: 'cmake@',
    install_dir: get_option('libdir') / 'cmake/rwflow', install_tag: 'devel')
endforeach
