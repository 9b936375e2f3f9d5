ops_sources += files(
  'augment.cpp',
  'box_file.cpp',
  'box_search.cpp',
  'checks.cpp',
  'choices.cpp',
  'colour.cpp',
  'decoder.cpp',
  'filter.cpp',
  'jpeg.cpp',
  'jpeg_folder.cpp',
  'operators.cpp',
  'orientation.cpp',
  'picture_listing.cpp',
  'png.cpp',
  )
ops_vector_sources += files('render.cpp')
ops_dependencies += [
  dependency('libjpeg', version: '>= 2.0.5', include_type: 'system'),
  dependency('libpng', version: '>= 1.6.37', include_type: 'system'),
]
