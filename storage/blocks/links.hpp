// Copies between any two places, which return when they are complete. The caller does not hold the lock.
#pragma once

#include <span>

#include "storage/devices/devices.hpp"

namespace rwflow::detail {

/// Where one unit's bytes are in one place. It is taken under the lock, and holds while the unit is busy.
struct LinkEnd {
    static constexpr int zeros = -1;  // A place that can only be read.

    int place = zeros;
    std::byte* block = nullptr;
    Marks earlier{};  // The work on a GPU that the copy must follow.
    Extent extent{};
    const DataFile* file = nullptr;
};

/// Where neither end is the host, the bytes pass through a small relay there, which is outside the budget.
/// @throws  what the device or the disk throws.
void copy_pieces(const Devices& devices, const LinkEnd& source, const LinkEnd& target,
                 std::span<const CopyPiece> pieces);

}  // namespace rwflow::detail
