# A GPU test is declared once, with `on_gpu` in tests/programs/meson.build. `meson test` runs it on the stand-in, and
# tools/test-gpu on the real device.
#
# Tag a Catch2 case [stand-in] if it needs the stand-in, and [sticky] if it kills the context. A whole file that
# needs the stand-in takes `on_stand_in` instead. To run one by hand:
#
#     LD_LIBRARY_PATH=build/tests/support/cuda/runtime build/tests/programs/gpu_test
subdir('runtime')

stand_in_env = environment({'RWFLOW_STAND_IN_DIR': stand_in_dir})
stand_in_env.prepend('LD_LIBRARY_PATH', stand_in_dir)

test_kernels = declare_dependency(
  link_with: static_library('test_kernels', cuda_compiler.process('test_kernels.cu')),
  dependencies: [cudart, cpp.find_library('dl', required: false)])
