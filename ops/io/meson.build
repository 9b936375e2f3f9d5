# The program takes these objects too.
ops_io_sources = files('file_kind.cpp', 'input_stream.cpp', 'text_file.cpp', 'unpack.cpp')
ops_io_dependencies = [dependency('libarchive', include_type: 'system'), dependency('zlib', include_type: 'system')]
ops_dependencies += ops_io_dependencies
