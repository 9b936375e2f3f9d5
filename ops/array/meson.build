ops_sources += files(
  'array.cpp',
  'boolean_mask.cpp',
  'elementwise.cpp',
  'reductions.cpp',
  'shape.cpp',
  '../cpu/array_kernels.cpp',
  '../cpu/array_loops.cpp',
  '../random/random.cpp',
)
ops_cuda_kernels += files('../cuda/array_kernels.cu')
ops_dependencies += dependency('libhwy', version: '>= 1.0', include_type: 'system')
