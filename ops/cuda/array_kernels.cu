#include "ops/cuda/launch.cuh"

namespace rwflow::detail::arrays {

template void launch(const Map&, Stream);
template void launch(const Fold&, Stream);
template void launch(const Draw&, Stream);
template void launch(const PackMask&, Stream);
template void launch(const SumCounts&, Stream);
template void launch(const SpreadOffsets&, Stream);
template void launch(const Compact&, Stream);

}  // namespace rwflow::detail::arrays
