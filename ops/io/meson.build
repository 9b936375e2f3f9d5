ops_sources += files('input_stream.cpp', 'text_file.cpp')
ops_dependencies += dependency('zlib', include_type: 'system')
