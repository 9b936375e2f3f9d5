// A buffer's blocks on every device, its place in their budgets, and its copies in flight. A buffer that only ever
// lives on the host, outside any budget, has none of this.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <rwflow/pool.hpp>
#include <vector>

#include "engine/base/signal.hpp"
#include "storage/regions/buffer_state.hpp"
#include "storage/residency/arrivals.hpp"
#include "storage/residency/timeline.hpp"
#include "storage/residency/wrap_uses.hpp"

namespace rwflow::detail {

struct BufferUse;
struct Replica;
struct Reservation;

/// What only a replica on a GPU has.
struct GpuReplica {
    Marks used;       // All work on the block,
    Marks written;    // that of operations which write it,
    Marks inherited;  // and what later work must follow: that of its former owner, and `keep_order_after`'s.
    int pins = 0;     // Operations that are being issued on it.
    bool leaving = false;
    Replica* older = nullptr;  // By last use.
    Replica* newer = nullptr;
};

/// An operation that waits for the storage: before it starts, or else in its body, on a signal.
struct Parked {
    Staging* staging = nullptr;
    Signal* signal = nullptr;
};

/// A buffer's memory on one device. The storage's lock guards changes. The atomics are also read without
/// it, with acquire, by operations that find all in place.
struct Replica {
    Replica(BufferState& of, int on) noexcept : buffer{of}, device{on}, block{on == 0 ? of.block : own_block} {}

    BufferState& buffer;
    const int device;
    std::atomic<Replica*> next{nullptr};
    std::atomic<std::byte*> own_block{nullptr};
    std::atomic<std::byte*>& block;  // The host's block is in the buffer's own line.
    bool borrowed = false;           // The user's memory, which is neither counted nor freed.
    Pool* pool = nullptr;            // The block's pool, unless the block is on a GPU or from the host's own pool.
    Arrivals arrivals;
    std::unique_ptr<GpuReplica> gpu;  // Constant. On a GPU no budget plans, so it always counts as granted.

    std::atomic<bool> granted{false};             // The budget counts it. The block may follow a little later.
    std::size_t index = 0;                        // Among the granted replicas.
    Reservation* planner = nullptr;               // The operation that the budget expects to take it.
    std::map<std::uint64_t, Reservation*> users;  // The pending operations that have a reservation, in push order.
    Timeline::Event free;                         // Listed once the last handle is gone.
    std::uint64_t mark = 0;                       // Keeps it from being counted twice for one operation.
};

/// The storage's lock guards a residency, but for the list of replicas, which only grows.
struct Residency : std::enable_shared_from_this<Residency> {
    explicit Residency(BufferState& of) noexcept : buffer{of}, host{of, 0} {}
    Residency(const Residency&) = delete;
    Residency& operator=(const Residency&) = delete;
    ~Residency() = default;

    /// Null unless an operation on the buffer has been pushed to that device.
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
    /// For a copy in flight that is no longer listed among the arrivals. Later work on the GPU that runs the copy
    /// follows it directly, since an order that leads through another GPU would be lost with that GPU.
    void keep_order_after(Mark copy) noexcept;
    /// In a forked child, the parent's copies never arrive.
    void forget_transfers() noexcept;

    BufferState& buffer;
    std::shared_ptr<Residency> self;  // Until the buffer is released.
    std::shared_ptr<void> keeper;     // Of a block on the host that is borrowed, and has no address of its own.
    Replica host;
    std::uint64_t busy_in = 0;  // The storage's generation, while a thread allocates or copies for it.
    /// What a dropped output counts for in back-pressure, or `unknown_size`. See Note [Outputs of unknown size].
    std::optional<std::size_t> pending_bytes;
    WrapUses wrap_uses;
    std::atomic<bool> has_grid{false};  // Only checked access notes that. Relaxed: it is set before the grid's pushes.

    std::atomic<int> transfers{0};             // Its copies in flight,
    std::uint64_t transfers_in = 0;            // since this generation.
    std::vector<const BufferUse*> overwrites;  // Overwrites that have begun, in a storage with GPUs.
    std::multimap<Mark, Parked> parked;        // By the copy that each waits for; under an empty mark, for all.
};

}  // namespace rwflow::detail
