page_texts = configuration_data()
foreach suffix : ['html', 'css', 'js']
  page_texts.set(suffix, import('fs').read('page.' + suffix))
endforeach

# Only the first of these does work for each operation. The second is mostly sentences, which take long to optimise.
analysis_library = static_library('rwflow_analysis',
  'analysis.cpp',
  'critical_path.cpp',
  'forecast.cpp',
  'hidden.cpp',
  'link.cpp',
  'losses.cpp',
  'messages.cpp',
  'page.cpp',
  'pieces.cpp',
  'reader.cpp',
  'sleep.cpp',
  'slices.cpp',
  'traffic.cpp',
  override_options: get_option('b_sanitize') == 'none' ? ['optimization=2'] : [], dependencies: rwflow_cli)
report_library = static_library('rwflow_report',
  'blocked_bodies.cpp',
  'graphviz.cpp',
  'moving_data.cpp',
  'verdict.cpp',
  configure_file(input: 'page_files.cpp.in', output: 'page_files.cpp', configuration: page_texts),
  override_options: ['optimization=1'], dependencies: rwflow_cli)

tool_sources += files('command.cpp', 'summary.cpp')
tool_dependencies += declare_dependency(link_with: [report_library, analysis_library], dependencies: rwflow_workloads)
