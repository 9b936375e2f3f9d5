# Tests of the project as a whole. A sanitizer has nothing to find in them, and an outside program
# could not link a sanitized library with pkg-config's flags alone.
if get_option('b_sanitize') == 'none'
  project_environment = {
    'CXX': ' '.join(cpp.cmd_array()),
    'MESON': find_program('meson').full_path(),
    'RWFLOW_BUILD_DIR': meson.project_build_root(),
  }
  installed = [rwflow_libraries.get_shared_lib(), rwflow_libraries.get_static_lib()]
  if get_option('ops')
    installed += [rwflow_ops_shared, rwflow_ops_static]
  endif
  if get_option('tools')
    installed += [rwflow_program, bench_drivers]
  endif

  test('layering', find_program('python3'), args: files('test_layering.py'),
    env: project_environment, suite: 'project', timeout: 120)
  if have_cuda
    test('CUDA tooling', find_program('python3'),
      args: [files('test_cuda_tooling.py'), meson.project_build_root(), stand_in_test, stand_in_dir],
      depends: stand_in_targets, suite: 'project')
  endif
  test('install', find_program('python3'), args: files('test_install.py'),
    env: project_environment, depends: installed, suite: 'project', timeout: 180)
endif
