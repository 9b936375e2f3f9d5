# The operator library, apart so that the engine needs none of its dependencies.
ops_includes = include_directories('include')

# Each folder adds to these lists. Only a build with CUDA compiles `ops_cuda_kernels`, the .cu files.
ops_sources = []
ops_vector_sources = []  # Highway compiles each once per instruction set, so they stay out of a unity build.
ops_dependencies = []
ops_cuda_kernels = []
subdir('array')
subdir('cuda')
subdir('image')
subdir('io')
subdir('layers')
subdir('loader')

ops_arguments = ['-DRWFLOW_OPS_CUDA=@0@'.format(have_cuda.to_int())]
if have_cuda
  ops_dependencies += cudart
  foreach kernels : ops_cuda_kernels
    ops_sources += cuda_compiler.process(kernels, extra_args: ops_arguments + ['-fmad=false'])
  endforeach
endif

# Fused multiply-adds would make results depend on the processor. Without traps, loops that compare vectorise.
ops_settings = {
  'cpp_args': [ops_arguments, '-ffp-contract=off', '-fno-trapping-math'],
  'include_directories': [public_includes, ops_includes, root_include],
  'dependencies': ops_dependencies,
  'gnu_symbol_visibility': 'inlineshidden',
  'pic': true,
}
ops_apart = static_library('ops_apart', ops_vector_sources, ops_io_sources,
  override_options: ['unity=off'], kwargs: ops_settings)
rwflow_ops_static = static_library('rwflow-ops', ops_sources,
  objects: ops_apart.extract_all_objects(recursive: false), override_options: unity, install: true,
  kwargs: ops_settings)
rwflow_ops_shared = shared_library('rwflow-ops',
  link_whole: rwflow_ops_static,
  link_with: rwflow_libraries.get_shared_lib(),
  dependencies: [ops_dependencies, threads],
  version: meson.project_version(),
  install_rpath: '$ORIGIN',
  install: true,
  kwargs: export_settings)

rwflow_ops_internal = declare_dependency(
  compile_args: ops_arguments,
  link_with: rwflow_ops_static,
  include_directories: ops_includes,
  dependencies: [rwflow_internal, ops_dependencies])

install_subdir('include/rwflow', install_dir: get_option('includedir'))

packages += {
  'name': 'rwflow-ops',
  'description': 'Asynchronous arrays and operators on rwflow',
  'shared': rwflow_ops_shared,
  'static': rwflow_ops_static,
  'includes': ops_includes,
  'private': ops_dependencies,
}
