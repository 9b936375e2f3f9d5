# A GPU test is declared once. `meson test` runs it on the stand-in, and tools/test-gpu on the real device:
#
#     test('name', executable('name_test', 'name_test.cpp', dependencies: [test_dependencies, test_kernels]),
#       suite: 'gpu', env: stand_in_env, depends: stand_in_targets)
#
# Tag a Catch2 case [stand-in] if it needs the stand-in, and [sticky] if it kills the context. A whole program that
# needs the stand-in goes in the suite 'stand-in' instead. To run one by hand:
#
#     LD_LIBRARY_PATH=build/tests/support/cuda/runtime build/tests/...
subdir('runtime')

stand_in_env = environment({'RWFLOW_STAND_IN_DIR': stand_in_dir})
stand_in_env.prepend('LD_LIBRARY_PATH', stand_in_dir)

test_kernels = declare_dependency(
  link_with: static_library('test_kernels', cuda_compiler.process('test_kernels.cu')),
  dependencies: [cudart, cpp.find_library('dl', required: false)])
