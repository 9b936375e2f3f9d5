# Apart, for the benchmark's drivers.
openblas = dependency('openblas', include_type: 'system')
cholesky_library = static_library('rwflow_cholesky', 'cholesky.cpp',
  include_directories: root_include, dependencies: openblas)

workloads_library = static_library('rwflow_workloads',
  'analysis.cpp',
  'belady.cpp',
  'checksums.cpp',
  'compute.cpp',
  'document.cpp',
  'execution.cpp',
  'gpu_cholesky.cpp',
  'graph.cpp',
  'lifetimes.cpp',
  'op_schema.cpp',
  'plan.cpp',
  'pytorch.cpp',
  'recording.cpp',
  'serial_order.cpp',
  'spilling.cpp',
  'stamps.cpp',
  'stored_cholesky.cpp',
  'trace_plan.cpp',
  'wfformat.cpp',
  link_with: cholesky_library,
  dependencies: [rwflow_cli, rwflow_ops_internal])
rwflow_workloads = declare_dependency(link_with: workloads_library, dependencies: rwflow_cli)

run_report_source = files('report.cpp')
tool_sources += [files('command.cpp'), run_report_source]
tool_dependencies += rwflow_workloads
