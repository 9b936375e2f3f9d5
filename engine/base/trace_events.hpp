// What a probe is told of. The numbers of the enumerators are part of the trace format.
#pragma once

#include <cstdint>
#include <string_view>

namespace rwflow::detail::trace {

enum class Event : std::uint8_t {
    operation,
    header,
    track,
    variable,
    resource,
    pending,
    device_work,
    failed,
    skipped,
    wait,
    throttle,
    memory_wait,
    copy,
    thread_times,
    footer,
    loop,
    thread_state,
    own_loop,
    resumed,
    awaits,
    buffer,
    dropped,
};

/// What kept a ready operation from starting.
enum class Hold : std::uint8_t { none, resource, commute, memory };

/// In place of a device.
inline constexpr std::uint64_t disk = 255;

struct Copy {
    std::uint64_t size_bytes = 0;
    std::uint64_t source = 0;  // Both are devices.
    std::uint64_t target = 0;
    std::string_view buffer{};
};

struct PoolLevel {
    std::uint64_t pool = 0;  // Its address.
    std::uint64_t device = 0;
    std::uint64_t live_bytes = 0;
    std::uint64_t budget_bytes = 0;
    std::uint64_t held_bytes = 0;
};

}  // namespace rwflow::detail::trace
