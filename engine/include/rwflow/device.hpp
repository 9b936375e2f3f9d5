// Where an operation runs, and finds its buffers.
//
//     storage.push({.device = engine.device("cuda:0")}, launch, rwflow::read(input), rwflow::overwrite(output));
#pragma once

#include <rwflow/detail/fwd.hpp>

namespace rwflow {
namespace detail {

/// Devices are numbered: the CPU, those of `Storage::add_device`, and then the GPUs.
inline constexpr int first_gpu = 32;
inline constexpr int max_gpus = 32;

}  // namespace detail

/// The CPU with host memory, a GPU from `Engine::device`, or a device from `Storage::add_device`.
class Device {
public:
    /// The CPU.
    constexpr Device() noexcept = default;
    friend constexpr bool operator==(Device one, Device other) noexcept { return one.state_ == other.state_; }

    [[nodiscard]] constexpr bool is_gpu() const noexcept { return state_ >= detail::first_gpu; }
    /// CUDA's index; -1 unless it is a GPU.
    [[nodiscard]] constexpr int gpu_index() const noexcept { return is_gpu() ? state_ - detail::first_gpu : -1; }

private:
    friend struct detail::Internals;
    int state_ = 0;
    unsigned storage_ = 0;  // Stands for the storage that has added it, if that is known.
};

}  // namespace rwflow
