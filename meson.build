project('rwflow', 'cpp',
  version: '0.1.0',
  meson_version: '>= 0.61',
  # Each target is compiled as one unit. That reads the headers and optimises their templates once, not for each file,
  # and takes a fifth of the time.
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=3', 'default_library=both',
                    'unity=on', 'unity_size=1000'])

cpp = meson.get_compiler('cpp')
# docs/reference/requirements.md lists each oldest version, here and in the other folders.
oldest_compiler = {'gcc': '11', 'clang': '16'}.get(cpp.get_id(), '0')
if cpp.version().version_compare('< ' + oldest_compiler)
  error('cannot build with @0@ @1@: rwflow needs version @2@ or later. Name such a compiler in CXX.'.format(
    cpp.get_id(), cpp.version(), oldest_compiler))
endif
# It includes each file by its full path. Messages need not show that, and the file is no header to warn about.
add_project_arguments('-fmacro-prefix-map=@0@/='.format(meson.project_build_root()),
  cpp.get_supported_arguments('-Wno-subobject-linkage'), language: 'cpp')
# These versions turn on the standard library's checks even in a release build. `cpp_args` can still ask for them.
if meson.version().version_compare('>= 1.4')
  add_project_arguments('-U_GLIBCXX_ASSERTIONS', language: 'cpp')
endif
public_includes = include_directories('engine/include', 'storage/include')
root_include = include_directories('.')

subdir('engine')
subdir('storage')
subdir('bindings/c')

exports = meson.current_source_dir() / 'packaging/exports.map'
export_settings = {'link_args': '-Wl,--version-script=' + exports, 'link_depends': exports}

# A subproject does not get its own default options for this.
unity = meson.is_subproject() ? ['unity=on', 'unity_size=1000'] : []

# The library is four units, which compile in parallel.
rwflow_objects = [c_api.extract_all_objects(recursive: false)]
foreach name, sources : {'storage': storage_sources} + engine_units
  rwflow_objects += static_library('unit_' + name, sources,
    include_directories: [public_includes, root_include],
    dependencies: engine_dependencies,
    gnu_symbol_visibility: 'inlineshidden',
    override_options: unity,
    pic: true).extract_all_objects(recursive: false)
endforeach

rwflow_libraries = both_libraries('rwflow',
  objects: rwflow_objects,
  dependencies: engine_dependencies,
  link_language: 'cpp',
  version: meson.project_version(),
  install: true,
  kwargs: export_settings)

# The program and the tests link statically, and so can reach `rwflow::detail`.
rwflow_internal = declare_dependency(
  link_with: rwflow_libraries.get_static_lib(),
  include_directories: [public_includes, root_include],
  dependencies: engine_dependencies)

foreach layer : ['engine', 'storage']
  install_subdir(layer / 'include/rwflow', install_dir: get_option('includedir'))
endforeach

# What packaging/meson.build describes to other projects.
packages = [{
  'name': 'rwflow',
  'description': 'A dependency-tracking asynchronous execution engine',
  'shared': rwflow_libraries.get_shared_lib(),
  'static': rwflow_libraries.get_static_lib(),
  'includes': [public_includes, c_api_includes],
  'private': engine_dependencies,
}]

if get_option('ops')
  subdir('ops')
endif
mpi = dependency('mpi-c', 'ompi-c', 'mpich', version: '>= 4.0', method: 'pkg-config', include_type: 'system',
  required: get_option('mpi'))
if mpi.found()
  subdir('mpi')
endif
subdir('packaging')
if meson.is_subproject()
  subdir_done()
endif
if get_option('tools')
  assert(get_option('ops'), 'the rwflow program needs the operator library. Add -Dtools=false, or drop -Dops=false')
  assert(meson.version().version_compare('>= 0.63'),
    'the rwflow program needs Meson 0.63 or later. Install that with pip, or add -Dtools=false')
  subdir('tools')
endif
if get_option('python')
  subdir('bindings/python')
endif
if get_option('tests')
  subdir('tests')
endif
