test('command', find_program('python3'), args: files('test_command.py'),
  env: {
    'RWFLOW_PROGRAM': rwflow_program.full_path(),
    'RWFLOW_SANITIZERS': get_option('b_sanitize'),
  },
  depends: [rwflow_program, bench_drivers, limited],
  suite: 'bench',
  timeout: 300)

test('allocators', find_program('python3'), args: files('test_allocators.py'),
  env: {'RWFLOW_PROGRAM': rwflow_program.full_path()},
  depends: [rwflow_program, bench_drivers],
  suite: 'bench',
  timeout: 300)

if have_cuda
  gpu_bench_twins = shared_module('gpu_bench_twins', 'gpu_twins.cpp',
    include_directories: [public_includes, root_include], override_options: test_options)
  test('GPU part', find_program('python3'), args: files('test_gpu.py'),
    env: {
      'LD_LIBRARY_PATH': stand_in_dir,
      'RWFLOW_PROGRAM': rwflow_program.full_path(),
      'RWFLOW_STAND_IN_TWINS': gpu_bench_twins.full_path(),
    },
    depends: [rwflow_program, bench_drivers, gpu_bench_twins, stand_in_targets],
    suite: ['bench', 'stand-in'],
    timeout: 120)
endif
