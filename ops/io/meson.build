# The program takes these objects too.
ops_io_sources = files('input_stream.cpp', 'text_file.cpp')
ops_dependencies += dependency('zlib', include_type: 'system')
