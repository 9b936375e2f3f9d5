ops_sources += files('idx.cpp', 'idx_file.cpp', 'loader.cpp', 'widen.cpp')
