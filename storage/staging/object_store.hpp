// The memory of objects, what they count for, and their end.
//
// Note [Objects]
// An object is a `BufferState` whose block is the room for its value, from its making to its release. It has no
// residency and is in no staging, so every device gets the host's address. `ObjectHead::has_value` says whether it is
// written. Its `copies` only say whether a body may take the first way of Note [Three ways to a view]: it has a value,
// and no size to tell afterwards.
//
// An object allocates by itself, so the budget can neither plan nor refuse that memory. The budget only learns of it,
// and has less for buffers. A pusher runs far ahead of the bodies, so a result that is dropped before it exists counts
// for back-pressure as much as recent results took.
#pragma once

#include <rwflow/detail/object_body.hpp>
#include <vector>

#include "storage/devices/devices.hpp"

namespace rwflow::detail {

/// Null unless the use is of an object.
inline ObjectHead* object_of(Use use) noexcept {
    const auto* state = use.has(AccessTag::of_buffer) ? &static_cast<BufferState&>(use.variable()) : nullptr;
    return state != nullptr && state->is_object ? &ObjectHead::of({state->block.load(std::memory_order_relaxed), 1})
                                                : nullptr;
}

class ObjectStore {
public:
    ObjectStore(Core& core, StorageMutex& mutex, Devices& devices, Lifeline& lifeline, bool pooled);

    /// Makes a new buffer an object without a value.
    void add(BufferState& state, const ObjectType& type);
    [[nodiscard]] static ObjectHead& head_of(const BufferState& object) noexcept {
        return ObjectHead::of({object.block.load(std::memory_order_relaxed), object.size_bytes});
    }
    /// For a new object, before it has other handles: waits as a push that adds its bytes would (rule 13).
    void admit(ObjectHead& object);
    /// For a writer of the object that has ended: asks for its size again.
    void note_write(ObjectHead& object) noexcept;
    void trim() { pool_.trim(); }

    // For the uses of an operation. These pass over all that is no object.

    /// @throws Unwritten  if the operation would see an object that has no value.
    static void check_written(std::span<const Use> uses);
    static void note_writes(std::span<const Use> uses) noexcept;

    /// For checked access: the hashes of the objects that an operation only reads, where their bytes are their value.
    using Hashes = std::vector<std::pair<ObjectHead*, std::size_t>>;
    static void hash_reads(std::span<const Use> uses, Hashes& hashes);
    /// Sets `error` if one of those objects has changed, and empties `hashes`.
    static void compare(Hashes& hashes, std::exception_ptr& error) noexcept;

private:
    static const VariableType variable_type;

    [[nodiscard]] std::size_t note_drop(ObjectHead& object) noexcept;
    static void release(ObjectHead& object) noexcept;
    void end(ObjectHead& object) noexcept;
    void count(ObjectHead& object, std::size_t owned_bytes) noexcept;
    void count_pending(ObjectHead& object) noexcept;

    Core& core_;
    StorageMutex& mutex_;
    Devices& devices_;
    Lifeline& lifeline_;
    Pool pool_;  // Not the host's pool, whose memory may be limited, or shared with other processes.
    /// The size of recent results. Changed under the storage's lock. Relaxed: it is an estimate.
    std::atomic<std::size_t> result_bytes_;
    bool has_seen_result_ = false;  // Guarded by the storage's lock.
};

}  // namespace rwflow::detail
