#include "tools/bench/gpu/kernels.hpp"

namespace rwflow::bench {
namespace {

constexpr unsigned block_threads = 256;

__global__ void step_kernel(std::uint64_t* out, const std::uint64_t* in, std::uint64_t position) {
    *out = next_word(*in, position);
}

__global__ void churn_kernel(std::uint64_t* words, std::size_t count, int repeats) {
    if (const std::size_t at = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; at < count) {
        words[at] = churned(words[at], repeats);
    }
}

}  // namespace

void launch_step(Stream stream, std::uint64_t* out, const std::uint64_t* in, std::uint64_t position) {
    step_kernel<<<1, 1, 0, stream>>>(out, in, position);
}

void* step_function() noexcept { return reinterpret_cast<void*>(step_kernel); }

void launch_churn(Stream stream, std::uint64_t* words, std::size_t count, int repeats) {
    const auto blocks = static_cast<unsigned>((count + block_threads - 1) / block_threads);
    churn_kernel<<<blocks, block_threads, 0, stream>>>(words, count, repeats);
}

}  // namespace rwflow::bench
