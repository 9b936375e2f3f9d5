ops_sources += files('arguments.cpp', 'dense.cpp', 'kernels.cpp', 'losses.cpp', 'matmul.cpp', 'relu.cpp', 'sgd.cpp',
  '../cpu/blas.cpp')
ops_vector_sources += files('../cpu/multiply.cpp')
ops_dependencies += dependency('openblas', version: '>= 0.3.21', include_type: 'system')
ops_cuda_kernels += files('../cuda/layer_kernels.cu')
