// The kernels of the GPU benchmark, and the same arithmetic for the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rwflow/gpu.hpp>

namespace rwflow::bench {

/// Steps with different positions do not commute, so a dropped, repeated or misordered one shows.
constexpr std::uint64_t next_word(std::uint64_t word, std::uint64_t position) noexcept {
    return word * 6364136223846793005U + position + 1;
}

constexpr std::uint64_t churned(std::uint64_t word, int repeats) noexcept {
    for (int repeat = 0; repeat < repeats; ++repeat) {
        word = next_word(word ^ (word >> 29U), 0);
    }
    return word;
}

/// One thread sets `*out` to `next_word(*in, position)`.
void launch_step(Stream stream, std::uint64_t* out, const std::uint64_t* in, std::uint64_t position);
/// Its kernel, which takes the last three of those arguments.
void* step_function() noexcept;

/// Replaces each word by `churned(word, repeats)`.
void launch_churn(Stream stream, std::uint64_t* words, std::size_t count, int repeats);

}  // namespace rwflow::bench
