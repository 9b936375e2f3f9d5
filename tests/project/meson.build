# Tests of the project as a whole. A sanitizer has nothing to find in them, and an outside program
# could not link a sanitized library with pkg-config's flags alone.
if get_option('b_sanitize') == 'none'
  project_environment = {
    'CXX': ' '.join(cpp.cmd_array()),
    'CC': ' '.join(meson.get_compiler('c').cmd_array()),
    'MESON': find_program('meson').full_path(),
    'RWFLOW_BUILD_DIR': meson.project_build_root(),
  }
  installed = []
  foreach package : packages
    installed += [package['shared'], package['static']]
  endforeach
  if get_option('tools')
    installed += [rwflow_program, bench_drivers, get_variable('rwflow_mpi_program', [])]
  endif

  test('layering', find_program('python3'), args: files('test_layering.py'),
    env: project_environment, suite: 'project', timeout: 300)
  test('links', find_program('python3'), args: files('test_links.py'), suite: 'project')
  if have_cuda
    test('CUDA tooling', find_program('python3'),
      args: [files('test_cuda_tooling.py'), meson.project_build_root()], depends: gpu_test, suite: 'project')
  endif
  misbehaving = executable('misbehaving', 'misbehaving.cpp',
    dependencies: test_dependencies, override_options: test_options)
  test('runner for a GPU', find_program('python3'), args: ['-B', files('test_on_device.py'), misbehaving],
    suite: 'project', timeout: 120)
  test('install', find_program('python3'), args: files('test_install.py'),
    env: project_environment, depends: installed, suite: 'project', timeout: 180)
  test('snippets', find_program('python3'), args: [files('test_snippets.py'), 'Text', 'Compiled', 'Shell'],
    env: project_environment, depends: installed, suite: 'project', timeout: 600)
  # Another python3 on the search path may lack the system's bindings of clang.
  test('documented', find_program('/usr/bin/python3', 'python3'), args: files('test_documented.py'),
    suite: 'project', timeout: 120)
endif
