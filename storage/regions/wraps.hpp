// Keeps the wraps of overlapping memory coherent.
//
// Note [Wrapped memory on devices]
// What an operation on a device writes to a wrap is back on the host before the operation ends. So the user's memory is
// current after any wait, and so is every other wrap of it. Those may have copies of their own, which a writer marks
// stale: therefore all wraps that overlap one with a copy count as `spread`.
#pragma once

#include <span>

#include "storage/regions/buffer_state.hpp"

namespace rwflow::detail {

/// Marks the buffer as `spread`, and every wrap that overlaps it.
void note_spread(BufferState& buffer);
/// Marks a new wrap as `spread` if a wrap that overlaps it is. Returns whether it has.
bool inherit_spread(BufferState& wrap);
/// A writer through one wrap makes the copies that other wraps have of its bytes stale.
void forget_aliased_copies(const BufferState& buffer, ByteRange range) noexcept;
/// On a device each wrap has a copy of its own, so a body would not see through one what it writes through another.
/// @throws std::invalid_argument  if the accesses write bytes that they name through two wraps.
void check_wraps_for_device(std::span<const Access> accesses);

}  // namespace rwflow::detail
