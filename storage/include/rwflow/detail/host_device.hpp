// Marks code that both the CPU and CUDA kernels run.
#pragma once

#ifdef __CUDACC__
#define RWFLOW_HOST_DEVICE __host__ __device__
#else
#define RWFLOW_HOST_DEVICE
#endif
