// The pusher's side of the storage: checking accesses, and giving them their regions.
#pragma once

#include <memory_resource>

#include "storage/core/storage_core.hpp"

namespace rwflow::detail {

/// The engine's access for an argument. The access borrows `region`.
/// @throws std::invalid_argument  if the argument is not of this storage.
[[nodiscard]] Access resolve(const StorageCore& storage, const BufferArgument& argument, Region& region,
                             const char* action);
/// The same for all accesses of a push, in place. They borrow memory from `regions`.
void resolve_list(StorageCore& storage, PushList& list, std::pmr::monotonic_buffer_resource& regions);
/// For accesses that have been checked, and have their regions. See `PushDetails` for `hold`.
void push_or_capture(StorageCore& storage, BodyRef body, std::span<const Access> accesses, const PushOptions* options,
                     const SourceLocation& location, Ref* hold = nullptr);

}  // namespace rwflow::detail
