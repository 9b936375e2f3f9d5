# The CUDA toolkit is found through nvcc. Meson's own `cuda` language is not used: it does not rebuild a kernel
# when a header changes.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
have_cuda = nvcc.found()
if have_cuda
  nvcc_version = run_command(nvcc, '--version', check: true).stdout().split('release ')[-1].split(',')[0]
  if nvcc_version.version_compare('< 12.0')
    too_old = 'cannot use @0@: it is CUDA @1@, and rwflow needs 12.0 or later. Put a newer nvcc first on PATH'.format(
      nvcc.full_path(), nvcc_version)
    if get_option('cuda').enabled()
      error(too_old + '.')
    endif
    warning(too_old + '. This build will not use GPUs.')
    have_cuda = false
  endif
endif
if have_cuda
  cuda_root = run_command('sh', '-c', 'dirname "$(dirname "$(realpath "$1")")"', 'sh', nvcc.full_path(),
    check: true).stdout().strip()
  cuda_library_dirs = []
  cuda_compile_args = []
  cuda_link_args = []
  if cuda_root != '/usr'
    cuda_library_dirs = [cuda_root / (import('fs').is_dir(cuda_root / 'lib64') ? 'lib64' : 'lib')]
    cuda_compile_args = ['-isystem', cuda_root / 'include']
    cuda_link_args = ['-Wl,-rpath,' + cuda_library_dirs[0]]
  endif
  cudart = declare_dependency(compile_args: cuda_compile_args, link_args: cuda_link_args,
    dependencies: cpp.find_library('cudart', dirs: cuda_library_dirs))
  cublas = declare_dependency(dependencies: [cudart, cpp.find_library('cublas', dirs: cuda_library_dirs)])

  # `cuda_compiler.process('kernels.cu')` gives an object, for a target that depends on `cudart`.
  nvcc_arguments = ['-std=c++20', '-O2', '-lineinfo', '-arch=' + get_option('gpu_arch'), '--expt-relaxed-constexpr',
    '-ccbin', cpp.cmd_array()[-1], '-Xcompiler', '-fPIC,-fvisibility=hidden,-Wall,-Wextra']
  if get_option('werror')
    nvcc_arguments += ['-Werror', 'all-warnings']
  endif
  foreach folder : ['.', 'engine/include', 'storage/include', 'ops/include']
    nvcc_arguments += '-I' + meson.project_source_root() / folder
  endforeach
  cuda_compiler = generator(nvcc, output: '@PLAINNAME@.o', depfile: '@PLAINNAME@.d',
    arguments: nvcc_arguments + ['@EXTRA_ARGS@', '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])
endif

engine_sources += files('discovery.cpp', 'gpu.cpp', 'gpu_loss.cpp', 'gpus.cpp', 'kernel_times.cpp',
  'stream_choice.cpp', 'stream_order.cpp',
  have_cuda ? 'runtime_cuda.cpp' : 'runtime_absent.cpp')
engine_sources += files('graph_builder.cpp', 'spares.cpp', have_cuda ? 'graphs_cuda.cpp' : 'graphs_absent.cpp')
