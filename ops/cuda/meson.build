# cuBLAS is loaded on first use, so nothing links it. Only a build with CUDA can compile these.
cuda_blas_sources = files('blas.cpp')
