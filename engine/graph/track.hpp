// What the graph remembers of one region: who writes it last, and who shares it since.
#pragma once

#include <cstdint>
#include <rwflow/detail/fwd.hpp>
#include <span>

namespace rwflow::detail {

/// Names a record that may have been recycled since. Only a holder of the graph's lock may follow it.
struct Ref {
    Operation* operation = nullptr;
    std::uint64_t seq = 0;

    [[nodiscard]] bool pending() const noexcept;
};

/// Guarded by the graph's lock.
struct Track {
    /// The reads or commutes since `writer`. Each follows the writer, and some that have ended may be left out.
    [[nodiscard]] std::span<Ref> sharers() const noexcept { return {sharer_block, sharer_count}; }
    /// What an access comes directly after, if it `conflicts` with the sharers or not.
    [[nodiscard]] std::span<const Ref> before(bool conflicts) const noexcept {
        return conflicts && sharer_count != 0 ? sharers() : std::span<const Ref>{&writer, 1};
    }
    [[nodiscard]] bool is_full() const noexcept { return sharer_count == sharer_room; }

    Ref writer;
    Ref* sharer_block = nullptr;
    std::uint32_t sharer_count = 0;
    std::uint32_t sharer_room : 31 = 0;
    bool commuting : 1 = false;  // The sharers are commutes.
};

/// What at most `capacity` operations hold at once. Guarded by its stripe of the lock of `Claims`.
struct Units {
    int capacity = 1;
    int held = 0;
    Operation* parked = nullptr;  // See Note [Parking].
    int patience = 0;             // See Note [Turns for the oldest].
    bool has_priorities = false;  // One of the parked operations may have a priority.
};

}  // namespace rwflow::detail
