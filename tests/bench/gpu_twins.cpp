// The twins of the GPU benchmark's kernels, for RWFLOW_STAND_IN_TWINS.
#include "tests/support/cuda/stand_in.hpp"
#include "tools/bench/gpu/kernels.hpp"

namespace rwflow::bench {
namespace {

using stand_in::Launch;

const stand_in::Twin step{
    "step_kernel", [](Launch& launch, std::uint64_t* out, const std::uint64_t* in, std::uint64_t position) {
        return [position, in = launch.reads(in, 1), out = launch.writes(out, 1)] { *out = next_word(*in, position); };
    }};

const stand_in::Twin churn{"churn_kernel", [](Launch& launch, std::uint64_t* words, std::size_t count, int repeats) {
                               const std::size_t threads = std::size_t{launch.grid.x} * launch.block.x;
                               return [=, words = launch.writes(words, count)] {
                                   for (std::size_t at = 0; at < threads && at < count; ++at) {
                                       words[at] = churned(words[at], repeats);
                                   }
                               };
                           }};

}  // namespace
}  // namespace rwflow::bench
