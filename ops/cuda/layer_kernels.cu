#include "ops/cuda/launch.cuh"
#include "ops/cuda/layer_kernels.hpp"

namespace rwflow::detail::arrays {

template void launch(const EachIndex<ops::FinishJob<float>>&, Stream);
template void launch(const EachIndex<ops::FinishJob<double>>&, Stream);
template void launch(const EachIndex<ops::SoftmaxJob<float>>&, Stream);
template void launch(const EachIndex<ops::SoftmaxJob<double>>&, Stream);
template void launch(const EachIndex<ops::EuclideanJob<float>>&, Stream);
template void launch(const EachIndex<ops::EuclideanJob<double>>&, Stream);

}  // namespace rwflow::detail::arrays
