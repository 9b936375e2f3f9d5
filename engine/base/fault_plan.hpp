// Which operations the injected faults hit.
//
// Note [Places]
// A push's sequence number depends on when bodies push, and so on the schedule. Its *place* does not: it is a hash
// of its pusher's place and of how many pushes that pusher has made before. All code outside operations counts as
// one pusher, at place 0.
#pragma once

#include <rwflow/faults.hpp>
#include <string_view>

namespace rwflow::detail {

/// A pusher. Guarded by the graph's lock.
struct FaultSite {
    std::uint64_t place = 0;
    std::uint64_t pushes = 0;

    /// That of its next push.
    FaultSite next() noexcept;
};

struct FaultHits {
    bool allocation = false;
    bool throws = false;
    bool drop = false;
    std::uint32_t delay_us = 0;
};

/// Whether operations are hit. The faults of the disk are apart from those.
[[nodiscard]] bool injects_any(const Faults& faults) noexcept;
[[nodiscard]] inline bool fails_disk(const Faults& faults) noexcept {
    return (faults.disk_full | faults.write_error | faults.read_error | faults.short_read) != 0;
}
[[nodiscard]] FaultHits draw_faults(const Faults& faults, std::uint64_t place, std::string_view name) noexcept;
/// `what`, and that it was injected.
[[nodiscard]] std::string injected(const Faults& faults, std::string_view what);

}  // namespace rwflow::detail
