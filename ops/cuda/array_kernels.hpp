// Launches the array kernels.
#pragma once

#include <rwflow/gpu.hpp>

#include "ops/cuda/array_threads.hpp"

namespace rwflow::detail::arrays {

#if RWFLOW_OPS_CUDA
/// For each kind of work in array_threads.hpp. Without items it launches nothing.
template <class Work>
void launch(const Work& work, Stream stream);
#else
template <class Work>
void launch(const Work& /*work*/, Stream /*stream*/) {
    throw GpuError{"the operators were built without CUDA. Install the toolkit, and build with -Dcuda=enabled."};
}
#endif

}  // namespace rwflow::detail::arrays
