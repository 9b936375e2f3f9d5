# A folder for each command. `ranks` is what `run` and `train` need under MPI's launcher.
pipeline_sources = []
tool_dependencies += dependency('pugixml', version: '>= 1.13', include_type: 'system')  # For explore and topo.
subdir('augment')
subdir('doctor')
subdir('explore')
subdir('ranks')
subdir('run')
subdir('report')  # It needs Belady's rule from `run`.
subdir('stress')
subdir('topo')
subdir('train')

# The work of `run augment` and `train`, which must be optimised.
pipelines_library = static_library('rwflow_pipelines', pipeline_sources,
  dependencies: [rwflow_cli, rwflow_ops_internal])
tool_dependencies += declare_dependency(link_with: pipelines_library, dependencies: rwflow_ops_internal)
