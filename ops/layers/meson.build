ops_sources += files('../cpu/blas.cpp', '../cpu/multiply.cpp')
ops_dependencies += [dependency('openblas', include_type: 'system'), dependency('libhwy', include_type: 'system')]
