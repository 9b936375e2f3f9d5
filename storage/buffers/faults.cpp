// Allocations that fail on purpose. Which operation takes a buffer's block can depend on the schedule, so the fault
// hits any that could be a first writer.
#include "storage/buffers/storage_core.hpp"

namespace rwflow::detail {

void StorageCore::fail_if_hit(const Staging& staging, const BufferState& buffer, std::size_t size_bytes) const {
    if (std::exchange(staging.operation->extras->faults.allocation, false)) {
        const std::string what = "cannot allocate " + std::to_string(size_bytes) + " bytes for " + buffer.label();
        throw OutOfMemory{injected(core->options.faults, what), size_bytes, 0};
    }
}

void StorageCore::fail_if_hit(const Staging& staging) const {
    for (const BufferUse& use : staging.uses) {
        if (use.mode == AccessMode::overwrite && !use.produces && use.size_bytes != 0) {
            fail_if_hit(staging, *use.state, use.state->known_bytes());
        }
    }
}

}  // namespace rwflow::detail
