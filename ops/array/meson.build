ops_sources += files('array.cpp', 'shape.cpp')
