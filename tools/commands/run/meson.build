# Apart, for the benchmark's drivers.
openblas = dependency('openblas', include_type: 'system')
cholesky_library = static_library('rwflow_cholesky', 'cholesky.cpp',
  include_directories: root_include, dependencies: openblas)

# Running a plan. The demo links only this, so nothing here may use the operator library.
plans_library = static_library('rwflow_plans',
  'analysis.cpp',
  'belady.cpp',
  'checksums.cpp',
  'compute.cpp',
  'execution.cpp',
  'graph.cpp',
  'lifetimes.cpp',
  'plan.cpp',
  'serial_order.cpp',
  'spilling.cpp',
  'stamps.cpp',
  'stored_cholesky.cpp',
  link_with: cholesky_library,
  dependencies: rwflow_cli)
rwflow_plans = declare_dependency(link_with: plans_library, dependencies: rwflow_cli)

workloads_library = static_library('rwflow_workloads',
  'document.cpp',
  'gpu_cholesky.cpp',
  'op_schema.cpp',
  'pytorch.cpp',
  'recording.cpp',
  'trace_plan.cpp',
  'wfformat.cpp',
  dependencies: [rwflow_plans, rwflow_ops_internal])
rwflow_workloads = declare_dependency(link_with: workloads_library, dependencies: rwflow_plans)

run_report_source = files('report.cpp')
cholesky_run_sources = [files('cholesky_run.cpp', 'run_options.cpp'), run_report_source]
tool_sources += [files('command.cpp', 'recorded_run.cpp'), cholesky_run_sources]
tool_dependencies += rwflow_workloads
