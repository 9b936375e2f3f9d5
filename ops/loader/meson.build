ops_sources += files('idx.cpp', 'idx_file.cpp', 'loader.cpp')
ops_vector_sources += files('widen.cpp')
