# The program takes these objects too.
ops_io_sources = files('file_kind.cpp', 'input_stream.cpp', 'text_file.cpp', 'unpack.cpp')
ops_io_dependencies = [
  dependency('libarchive', version: '>= 3.5.2', include_type: 'system'),
  dependency('zlib', version: '>= 1.2.11', include_type: 'system'),
]
ops_dependencies += ops_io_dependencies
