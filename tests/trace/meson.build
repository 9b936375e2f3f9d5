trace_python = find_program('python3')
trace_script = files('test_trace.py')
scenarios = executable('scenarios', 'scenarios.cpp', dependencies: rwflow_internal, override_options: test_options)
trace_environment = {'RWFLOW_SCENARIOS': scenarios.full_path(), 'PYTHONDONTWRITEBYTECODE': '1'}
foreach name, suite : {'Contents': 'trace', 'Files': 'trace', 'Unsanitized': ['trace', 'release-only']}
  test(name.to_lower(), trace_python, args: [trace_script, name],
    env: trace_environment, depends: scenarios, suite: suite, timeout: 300)
endforeach

if get_option('tools')
  test('command', trace_python, args: [trace_script, 'Command'],
    env: trace_environment + {'RWFLOW_PROGRAM': rwflow_program.full_path()}, depends: rwflow_program,
    suite: ['trace', 'release-only'], timeout: 300)
endif

if have_cuda
  nvtx_listener = shared_module('nvtx_listener', 'nvtx_listener.cpp', cpp_args: cuda_compile_args)
  gpu_trace_environment = environment(trace_environment + {'RWFLOW_NVTX_LISTENER': nvtx_listener.full_path()})
  gpu_trace_environment.prepend('LD_LIBRARY_PATH', stand_in_dir)
  test('on a GPU', trace_python, args: [trace_script, 'OnGpu'],
    env: gpu_trace_environment, depends: [scenarios, nvtx_listener, stand_in_targets], suite: ['trace', 'gpu'],
    timeout: 300)
endif
