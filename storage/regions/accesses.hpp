// What an access of the engine says about a buffer.
#pragma once

#include "storage/regions/buffer_state.hpp"

namespace rwflow::detail {

/// Null for a bare variable.
inline BufferState* accessed_buffer(const Access& access) noexcept {
    const bool is_buffer = (Internals::tags(access) & AccessTag::of_buffer) != 0;
    return is_buffer ? static_cast<BufferState*>(Internals::variable(access)) : nullptr;
}

inline bool produces(const Access& access) noexcept { return (Internals::tags(access) & AccessTag::produces) != 0; }

/// Whether the access is that of the first push which makes its buffer take a block.
inline bool is_first_on_host(const Access& access) noexcept {
    return access.mode() == AccessMode::overwrite && accessed_buffer(access) != nullptr &&
           accessed_buffer(access)->is_new.load(std::memory_order_relaxed) &&
           accessed_buffer(access)->block.load(std::memory_order_relaxed) == nullptr;
}

}  // namespace rwflow::detail
