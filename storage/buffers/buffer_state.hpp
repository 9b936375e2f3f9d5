// What is behind a `Buffer`.
//
// Note [Owning a block]
// 1. Every `Buffer` and part shares one `BufferHandle`, which holds the variables.
// 2. The variables and the handle share the `BufferState`. Operations only borrow it: a variable is released
//    after its last operation.
// 3. A block is returned in two places: by the state's destructor, and by a `produce`, which is a writer.
//    Neither can overlap another use, and no call of the user's frees anything.
// 4. On a GPU it may also be retired, under the storage's lock: see gpu_space.hpp. A copy in flight shares the state.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <rwflow/detail/buffer_task.hpp>
#include <rwflow/pool.hpp>
#include <string>
#include <vector>

#include "engine/base/signal.hpp"
#include "engine/base/text.hpp"
#include "storage/buffers/arrivals.hpp"
#include "storage/buffers/timeline.hpp"

namespace rwflow::detail {

struct Replica;

/// What only a replica on a GPU has.
struct GpuReplica {
    Marks used;       // All work on the block,
    Marks written;    // that of operations which write it,
    Marks inherited;  // and that of its former owner.
    int pins = 0;     // Operations that are being issued on it.
    bool leaving = false;
    Replica* older = nullptr;  // By last use.
    Replica* newer = nullptr;
};

/// An operation that waits for the storage: before it starts, or else in its body, on a signal.
struct Parked {
    BufferTask* task = nullptr;
    Signal* signal = nullptr;
};

/// A buffer's memory on one device. The storage's lock guards changes. The atomics are also read without
/// it, with acquire, by operations that find all in place.
struct Replica {
    Replica(BufferState& of, int on) noexcept : buffer{of}, device{on} {}

    BufferState& buffer;
    const int device;
    std::atomic<Replica*> next{nullptr};
    std::atomic<std::byte*> block{nullptr};
    bool borrowed = false;  // The user's memory, which is neither counted nor freed.
    Pool* pool = nullptr;   // That of its block, unless it is on a GPU.
    Arrivals arrivals;
    std::unique_ptr<GpuReplica> gpu;  // Constant. On a GPU no budget plans, so it always counts as granted.

    std::atomic<bool> granted{false};        // The budget counts it. The block may follow a little later.
    std::size_t index = 0;                   // Among the granted ones.
    Ticket* planner = nullptr;               // The operation that the budget expects to take it.
    std::map<std::uint64_t, Ticket*> users;  // The pending operations that have a ticket, in push order.
    Timeline::Event free;                    // Listed once the last handle is gone.
    std::uint64_t mark = 0;                  // Keeps it from being counted twice for one operation.
};

struct BufferState : std::enable_shared_from_this<BufferState> {
    BufferState(std::shared_ptr<StorageCore> owner, std::size_t size, std::size_t alignment, std::string_view called);
    BufferState(const BufferState&) = delete;
    BufferState& operator=(const BufferState&) = delete;
    ~BufferState();

    /// Null unless an operation on it has been pushed to that device.
    [[nodiscard]] Replica* replica_on(int device) noexcept {
        Replica* replica = &host;
        while (replica != nullptr && replica->device != device) {
            replica = replica->next.load(std::memory_order_acquire);
        }
        return replica;
    }
    template <class Visit>
    void for_each_replica(Visit&& visit) {
        for (Replica* replica = &host; replica != nullptr;) {
            visit(*std::exchange(replica, replica->next.load(std::memory_order_acquire)));
        }
    }
    [[nodiscard]] bool has_gpu_replica() noexcept {
        bool found = false;
        for_each_replica([&](const Replica& replica) { found |= replica.gpu != nullptr; });
        return found;
    }
    /// The first part of `range` that is on none of `devices`, nor on its way to `target`.
    [[nodiscard]] std::optional<Copies::Run> first_to_copy(ByteRange range, DeviceSet devices,
                                                           const Replica& target) const noexcept;
    /// In a forked child, those of the parent never arrive.
    void forget_transfers() noexcept;
    [[nodiscard]] ByteRange range(std::size_t offset_bytes, std::size_t part_bytes) const noexcept {
        return {offset_bytes, offset_bytes + (part_bytes == unknown_size ? known_bytes() : part_bytes)};
    }
    [[nodiscard]] std::size_t known_bytes() const noexcept { return size_bytes == unknown_size ? 0 : size_bytes; }
    [[nodiscard]] std::string label() const { return name.empty() ? "an unnamed buffer" : quote(name); }

    const std::shared_ptr<StorageCore> storage;
    const std::string name;
    const std::size_t alignment_bytes;
    const bool unsized;
    std::shared_ptr<void> keeper;  // Of borrowed memory.
    bool wants_pinned = false;
    std::atomic<std::size_t> segments_in_use{0};

    // Guarded by the storage's lock. Operations also read the size without it: only a `produce` changes it.
    std::size_t size_bytes;
    Copies copies;
    Replica host{*this, 0};
    std::uint64_t busy_in = 0;     // The storage's generation, while a thread allocates or copies for it.
    std::size_t doomed_bytes = 0;  // What it counts for in the engine's back-pressure,
    std::uint64_t doomed_in = 0;   // since this generation.

    std::atomic<int> transfers{0};             // Its copies in flight,
    std::uint64_t transfers_in = 0;            // since this generation.
    std::vector<const BufferUse*> overwrites;  // Those that have begun, in a storage with GPUs.
    std::multimap<Mark, Parked> parked;        // By the copy that each waits for; under an empty mark, for all.
};

inline ByteRange range_of(const BufferUse& use) noexcept { return use.state->range(use.offset_bytes, use.size_bytes); }

inline bool sees_data(const BufferUse& use) noexcept { return use.mode != AccessMode::overwrite; }

struct BufferHandle : std::enable_shared_from_this<BufferHandle> {
    explicit BufferHandle(std::shared_ptr<BufferState> shared);
    BufferHandle(const BufferHandle&) = delete;
    BufferHandle& operator=(const BufferHandle&) = delete;
    ~BufferHandle();

    /// Makes sure that a segment starts at the offset.
    void cut(std::size_t offset_bytes);
    /// Under the graph's lock: appends an access to each segment of the argument.
    void list(const BufferArgument& argument, std::vector<Access>& accesses) const {
        auto segment = segments.find(argument.offset_bytes);
        do {
            accesses.emplace_back(segment->second, argument.mode);
        } while (++segment != segments.end() && segment->first - argument.offset_bytes < argument.size_bytes);
    }

    const std::shared_ptr<BufferState> state;
    /// A variable for each stretch between two cuts, by its first byte. Guarded by the graph's lock, so that a
    /// push sees the segments of the moment at which it takes effect.
    std::map<std::size_t, Var> segments;
};

}  // namespace rwflow::detail
