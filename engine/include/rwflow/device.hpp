// Where an operation finds its buffers.
//
//     storage.push({.device = accelerator}, launch, rwflow::read(input), rwflow::overwrite(output));
#pragma once

#include <rwflow/detail/fwd.hpp>

namespace rwflow {

/// The CPU with host memory, or a device from `Storage::add_device`.
class Device {
public:
    /// The CPU.
    constexpr Device() noexcept = default;
    friend constexpr bool operator==(Device, Device) noexcept = default;

private:
    friend struct detail::Internals;
    int state_ = 0;
};

}  // namespace rwflow
