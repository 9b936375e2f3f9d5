# It has a folder to itself, so that only the tests that ask for it find it.
nccl_stand_in_dir = meson.current_build_dir()
nccl_stand_in = shared_library('nccl', 'stand_in.cpp', soversion: '2', dependencies: [cudart, mpi_dependencies],
  override_options: test_options)
