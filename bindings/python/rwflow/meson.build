package_dir = python.get_install_dir() / 'rwflow'

python_sources = []
foreach name : ['arguments', 'array_memory', 'doubts', 'errors', 'foreign_memory', 'gil', 'indexing', 'kept_arrays',
  'libraries', 'modes', 'operation', 'promise', 'push', 'runtime', 'bind_arrays', 'bind_engine', 'bind_pushes',
  'array_loan', 'gpu_push', 'gpu_sharing', 'gpu_streams', 'sharing', 'targets', 'waits',
  'bind_explore', 'bind_loader', 'bind_replay', 'free_threading']
  python_sources += files('../src' / name + '.cpp')
endforeach
python_targets = [python.extension_module('_native', python_sources,
  cpp_args: '-DRWFLOW_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [nanobind_dependency, rwflow_ops_internal],
  link_with: nanobind_library,
  # The process may hold another copy of the library, which must not be mixed up with this one.
  link_args: '-Wl,--exclude-libs,ALL',
  override_options: ['optimization=2', 'unity_size=15'],
  install: true,
  install_tag: 'python-runtime',
  subdir: 'rwflow')]

foreach name : ['__init__.py', '__main__.py', '_dask_name.py',
  '_engine.py', '_errors.py', '_exit.py', '_failures.py', '_futures.py',
  '_gpu.py', '_steps.py', '_memory.py', '_native.pyi', '_needs.py',
  '_explore.py', '_fixtures.py', '_loader.py', '_rebinding.py', '_reduction.py', '_replay.py',
  '_process_memory.py', '_results.py', '_spill_file.py', '_support.py', '_torch.py', 'dask.py', 'py.typed']
  python.install_sources(name, subdir: 'rwflow', install_tag: 'python-runtime')
endforeach

python_targets += custom_target('python-rwflow', input: rwflow_program, output: 'rwflow',
  command: ['cp', '@INPUT@', '@OUTPUT@'],
  install: true,
  install_dir: package_dir / 'bin',
  install_tag: 'python-runtime')
alias_target('python-package', python_targets)
