# The MPI library, apart so that nothing else loads MPI. It uses only MPI's C interface.
mpi_includes = include_directories('include')
mpi_dependencies = [
  declare_dependency(dependencies: mpi, compile_args: ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX']),
  cpp.find_library('dl', required: false),
]

mpi_sources = files(
  'gpu/nccl.cpp',
  'machine/binding.cpp',
  'machine/pmix.cpp',
  'machine/shares.cpp',
  'machine/world.cpp',
  'messages/exchange.cpp',
  'messages/fault.cpp',
  'messages/ledger.cpp',
  'messages/lookout.cpp',
  'messages/progress.cpp',
  'messages/pusher.cpp',
  'messages/records.cpp',
  'messages/relief.cpp',
  'messages/wire.cpp',
  'ranks/collectives.cpp',
  'ranks/communicator.cpp',
  'ranks/distributed.cpp',
  'ranks/gpu_collectives.cpp',
  'ranks/rank.cpp',
  'ranks/transfers.cpp',
  'ranks/waits.cpp',
  'ranks/watch.cpp',
)
rwflow_mpi_static = static_library('rwflow-mpi', mpi_sources,
  include_directories: [public_includes, mpi_includes, root_include],
  dependencies: mpi_dependencies,
  gnu_symbol_visibility: 'inlineshidden',
  override_options: unity,
  pic: true,
  install: true)
rwflow_mpi_shared = shared_library('rwflow-mpi',
  link_whole: rwflow_mpi_static,
  link_with: rwflow_libraries.get_shared_lib(),
  dependencies: [mpi_dependencies, threads],
  version: meson.project_version(),
  install_rpath: '$ORIGIN',
  install: true,
  kwargs: export_settings)

rwflow_mpi_internal = declare_dependency(
  link_with: rwflow_mpi_static,
  include_directories: mpi_includes,
  dependencies: [rwflow_internal, mpi_dependencies])

install_subdir('include/rwflow', install_dir: get_option('includedir'))

packages += {
  'name': 'rwflow-mpi',
  'description': 'rwflow on several processes, over MPI',
  'shared': rwflow_mpi_shared,
  'static': rwflow_mpi_static,
  'includes': mpi_includes,
  'private': [mpi],
}
