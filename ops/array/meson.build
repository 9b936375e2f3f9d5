ops_sources += files(
  'array.cpp',
  'boolean_mask.cpp',
  'elementwise.cpp',
  'kernel_copies.cpp',
  'layout.cpp',
  'reductions.cpp',
  'shape.cpp',
  'views.cpp',
  '../cpu/array_kernels.cpp',
  '../random/random.cpp',
)
ops_vector_sources += files('../cpu/array_loops.cpp')
ops_cuda_kernels += files('../cuda/array_kernels.cu')
ops_dependencies += dependency('libhwy', version: '>= 1.0.3', include_type: 'system')
