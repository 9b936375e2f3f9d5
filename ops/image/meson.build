ops_sources += files(
  'augment.cpp',
  'box_file.cpp',
  'checks.cpp',
  'choices.cpp',
  'colour.cpp',
  'filter.cpp',
  'jpeg.cpp',
  'jpeg_folder.cpp',
  'operators.cpp',
  'orientation.cpp',
  )
ops_vector_sources += files('render.cpp')
ops_dependencies += dependency('libjpeg', include_type: 'system')
