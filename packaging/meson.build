# Describes each of `packages` to pkg-config, to CMake and to a parent Meson project, both shared and static.
# The first is the engine, which the others need. Under 'public', one may list dependencies of its headers.
pkgconfig = import('pkgconfig')
cmake_libraries = []
engine_for_parents = {}

# nvcc takes the flags of a .pc file too, and knows neither -pthread nor -Wl. So there are only -I, -L and -l, and one
# run-time search path, with which a program finds shared libraries without LD_LIBRARY_PATH or ldconfig.
library_flags = {}
search_folders = have_cuda ? cuda_library_dirs : []
pkg_config = find_program('pkg-config', 'pkgconfig', required: false)  # A cross file may name it either way.
pkg_config_env = {'PKG_CONFIG_PATH': ':'.join(get_option('pkg_config_path'))}
foreach package : packages
  # Link flags, not `Requires.private`. That would hand spdlog's macros to the user's compiler, and make a
  # static link need what hwloc itself links, such as libudev.
  flags = []
  foreach library : package['private']
    if library.type_name() == 'pkgconfig'
      given = run_command(pkg_config, '--libs', library.name(), check: true, env: pkg_config_env).stdout()
      foreach flag : given.split()
        if flag.startswith('-L') and given.contains('-rpath') and flag.substring(2) not in search_folders
          search_folders += flag.substring(2)
        endif
        if flag != '-pthread' and not flag.startswith('-Wl,')
          flags += flag
        endif
      endforeach
    elif library.type_name() == 'cmake'
      flags += '-l' + library.name()
    endif
  endforeach
  library_flags += {package['name']: flags}
endforeach
# Of several -Xlinker, pkgconf keeps only the last, unless a flag of another kind than -I, -L and -l stands before it.
# So ours has one, and is the same in both of the engine's files.
own_folder = get_option('prefix') != '/usr' ? ['${libdir}'] : []
search_path = []
if own_folder + search_folders != []
  search_path = ['-D_REENTRANT', '-Xlinker', '-rpath=' + ':'.join(own_folder + search_folders)]
endif

foreach package : packages
  name = package['name']
  is_engine = name == 'rwflow'
  public = package.get('public', [])

  private_flags = library_flags[name]
  if is_engine
    if have_cuda
      foreach folder : cuda_library_dirs
        private_flags += '-L' + folder
      endforeach
      private_flags += '-lcudart'
    endif
    # A C compiler does not add the C++ runtime.
    private_flags += cpp.get_define('_LIBCPP_VERSION', prefix: '#include <version>') == '' ? '-lstdc++' : '-lc++'
    private_flags += ['-ldl', '-lm']
  endif

  common_flags = is_engine ? ['-lpthread', search_path] : []
  pkgconfig.generate(name: name, description: package['description'],
    requires: is_engine ? [] : ['rwflow'],
    libraries: ['-L${libdir}', '-l' + name, common_flags, public],
    libraries_private: private_flags)
  # `pkg-config --static` alone does not do: the linker prefers a shared library that is there too.
  pkgconfig.generate(name: name + '-static', description: package['description'] + ', linked statically',
    requires: is_engine ? [] : ['rwflow-static'],
    libraries: ['-L${libdir}', '-l:lib@0@.a'.format(name), private_flags, common_flags, public])

  if is_engine and search_folders != []
    private_flags += '-Wl,-rpath,' + ':'.join(search_folders)
  endif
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
