// What the storage tells the engine's probe.
#pragma once

#include "engine/extension.hpp"
#include "storage/pool/pool_state.hpp"
#include "storage/residency/staging.hpp"

namespace rwflow::detail {

/// After a block was taken or returned. Not under the storage's lock.
inline void note_level(const Core& core, const Pool& pool, int device) noexcept {
    if (core.probe != nullptr && core.probe->traces()) [[unlikely]] {
        PoolState& state = *Internals::state(pool);
        const PoolStatistics level = state.statistics(false);
        core.probe->pool_changed({reinterpret_cast<std::uintptr_t>(&pool), static_cast<std::uint64_t>(device),
                                  level.live_bytes, state.options().limit_bytes, level.footprint_bytes});
    }
}

/// When a buffer is made, and when its size changes.
inline void note_size(const BufferState& buffer, bool on_file = false) noexcept {
    if (buffer.core->probe != nullptr) [[unlikely]] {
        buffer.core->probe->sized(buffer, buffer.known_bytes(), on_file);
    }
}

inline trace::Copy traced_copy(const BufferState& buffer, ByteRange range, int from, int to) noexcept {
    const auto traced = [](int place) { return is_disk(place) ? trace::disk : static_cast<std::uint64_t>(place); };
    return {range.end - range.begin, traced(from), traced(to), buffer.name};
}

}  // namespace rwflow::detail
