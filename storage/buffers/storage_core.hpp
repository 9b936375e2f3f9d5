// What a `Storage` is: its devices, and what happens to buffers around each operation. Buffers keep it alive.
#pragma once

#include <array>
#include <bit>
#include <condition_variable>
#include <mutex>
#include <rwflow/storage.hpp>

#include "engine/base/fork.hpp"
#include "engine/base/scope_exit.hpp"
#include "storage/buffers/budget.hpp"
#include "storage/buffers/gpu_space.hpp"
#include "storage/checked/checked_access.hpp"

namespace rwflow::detail {

/// The memory of the host, or of a device from `add_device`.
struct Space {
    Space(Core& core, DeviceOptions chosen, bool pooled, std::string label);

    const DeviceOptions options;
    Pool pool;
    Budget budget;
};

// Its lock comes before all of the engine's. Neither the pool nor any code of the user's is called under it.
class StorageCore final : public std::enable_shared_from_this<StorageCore>, os::ForkParticipant {
public:
    // storage_core.cpp
    StorageCore(std::shared_ptr<Core> engine, const StorageOptions& options);
    StorageCore(const StorageCore&) = delete;
    StorageCore& operator=(const StorageCore&) = delete;
    ~StorageCore() override;

    Device add_device(DeviceOptions options);
    /// @throws std::invalid_argument  for a device that it does not have.
    /// @throws GpuError               for a GPU that cannot be used.
    [[nodiscard]] int index_of(Device device);
    [[nodiscard]] PoolStatistics statistics(int device) const;
    void trim();
    /// Without the GPUs.
    [[nodiscard]] int device_count() const noexcept { return device_count_.load(std::memory_order_acquire); }
    [[nodiscard]] Space& space(int device) const noexcept { return *spaces_[device]; }

    /// A buffer with one handle, which `buffer` then is. See buffer.cpp for its end.
    [[nodiscard]] BufferRange make(std::size_t size_bytes, std::size_t alignment_bytes, std::string_view name);
    void wrap(BufferState& buffer, std::span<std::byte> memory, std::shared_ptr<void> keeper);
    Residency& make_residency(BufferState& buffer);
    /// The last handle is gone. Returns the bytes that count as pending until its release.
    std::size_t expect_free(BufferState& buffer) noexcept;
    void release(BufferState& buffer) noexcept;
    /// Returns its blocks. No operation uses them.
    void free_blocks(BufferState& buffer) noexcept;
    /// For a whole buffer that is overwritten on the host. Returns false if that takes more than a call of the pool.
    bool take_block_quickly(BufferState& buffer);

    // pushing.cpp
    void push(BodyRef body, PushList& list, const PushOptions* options);
    /// For accesses that have been checked, and have their regions. See `PushDetails` for `hold`.
    void push(BodyRef body, std::span<const Access> accesses, const PushOptions* options,
              const SourceLocation& location, PushMode mode, Ref* hold = nullptr);
    /// The engine's access for an argument. It borrows `region`.
    /// @throws std::invalid_argument  if it is not for this storage.
    [[nodiscard]] Access resolve(const BufferArgument& argument, Region& region, const char* action) const;
    bool wait(BufferArgument access, Deadline deadline);
    [[nodiscard]] bool is_on(const BufferRange& range, Device device);

    // staging.cpp
    [[nodiscard]] Staging& take_staging(int device);
    void give_back(Staging& staging) noexcept;
    bool admit(Staging& staging, Operation& operation) noexcept;
    void start(Staging& staging);
    void allocate_output(Staging& staging, BufferUse& use, std::size_t size_bytes);
    void finish(Staging& staging, bool succeeded, std::exception_ptr& error) noexcept;

    // faults.cpp
    void fail_if_hit(const Staging& staging) const;
    void fail_if_hit(const Staging& staging, const BufferState& buffer, std::size_t size_bytes) const;

    // transfers.cpp
    void note_issued(Staging& staging, bool succeeded, std::exception_ptr& error) noexcept;
    /// Whether a part of it was only on a GPU that is lost.
    [[nodiscard]] bool is_lost(const BufferArgument& access);

    // gpu_blocks.cpp
    /// No more work will be issued on them.
    void retire_gpu_blocks(BufferState& buffer) noexcept;
    /// Gives the buffer its block on the host now, outside the order of operations.
    /// @throws OutOfMemory  unless that leaves room for every pending operation.
    void reserve_host_block(BufferState& buffer);
    /// Makes a part of that block the host memory of `borrower`, unless an operation has planned on giving it its own.
    void lend(const BufferRange& owner, std::size_t offset_bytes, BufferState& borrower);

    /// A writer through one wrap makes the copies that others have of its bytes stale.
    void forget_aliased_copies(const BufferState& buffer, ByteRange range) const noexcept;

    /// Whether operations on the device may have to wait for memory.
    [[nodiscard]] bool has_budget(int device) const noexcept {
        return is_gpu(device) ? gpu_budget_bytes_ != 0 : space(device).budget.limited();
    }

    const std::shared_ptr<Core> core;
    const std::unique_ptr<CheckedAccess> checked;  // Null unless `Options::checked_access`.
    Lifeline lifeline;  // The first `Storage` owns it. The others, and the buffers, depend on it.

private:
    using Lock = std::unique_lock<std::mutex>;

    // pushing.cpp
    [[noreturn, gnu::cold]] void refuse(const Access& access, const char* action) const;
    void check(const Access& access, const char* action) const;
    void push_with_regions(BodyRef body, PushList& list, const PushOptions* options);
    [[nodiscard]] bool needs_attendant(std::span<const Access> accesses) const noexcept;
    void push_attended(BodyRef body, std::span<const Access> accesses, const PushOptions* options,
                       const SourceLocation& location, PushMode mode, PushDetails details);
    void plan(Staging& staging);

    // storage_core.cpp
    void note_spread(BufferState& buffer);
    void lock_for_fork() noexcept override;
    void unlock_after_fork() noexcept override;
    void recover_in_child() noexcept override;

    // staging.cpp
    void stage(Staging& staging);
    void request(Request& wish) noexcept;
    std::exception_ptr request_in_body(Lock& lock, Request wish);
    void start_reviews();
    void review_while_waiting() noexcept;
    void sleep(Lock& lock, Signal& signal);
    static void check_written(const Staging& staging);
    void begin_writes(Lock& lock, Staging& staging);
    static void end_writes(const Staging& staging) noexcept;
    void write_back(Lock& lock, Staging& staging, std::exception_ptr& error) noexcept;
    void take_block(Lock& lock, Staging& staging, Replica& replica);
    void bring(Lock& lock, BufferState& buffer, ByteRange range, int device);
    void copy(BufferState& buffer, ByteRange range, int from, int to) const;
    template <class Work>
    void while_busy(Lock& lock, BufferState& buffer, Work&& work);

    // transfers.cpp
    [[nodiscard]] DeviceSet lost_gpus() const noexcept;
    Replica& choose_source(BufferState& buffer, DeviceSet holders) const;
    void transfer(Lock& lock, ByteRange range, Replica& source, Replica& target, bool after_writers);
    void list_transfer(ByteRange range, Replica& source, Replica& target, Mark mark) noexcept;
    void end_transfer(ByteRange range, Replica& target, Mark mark) noexcept;
    void fetch(Lock& lock, ByteRange range, Replica& target, DeviceSet enough, bool after_writers);
    void wait_until_not_busy(Lock& lock, const Staging& staging);
    void set_overwriting(Staging& staging, bool overwriting) noexcept;
    bool stage_off_gpus(Lock& lock, Parked self);
    static void follow_inherited(const Staging& staging, Replica& replica) noexcept;
    bool stage_on_gpu(Lock& lock, Staging& staging);
    bool admit_on_gpu(Staging& staging) noexcept;
    void finish_on_gpu(const Staging& staging) noexcept;

    // gpu_blocks.cpp
    void open_gpu_space(int device);
    std::byte* allocate_off_gpu(Replica& replica);
    void take_host_block_now(Lock& lock, BufferState& buffer);
    static void set_pinned(Staging& staging, bool pinned) noexcept;
    bool take_gpu_blocks(Lock& lock, Staging& staging);
    void take_gpu_block_in_body(Lock& lock, Staging& staging, const BufferUse& use);
    bool take_gpu_block(Lock& lock, Staging& staging, const BufferUse& use);
    bool make_room(Lock& lock, Staging& staging, const BufferState& wanted);
    bool evict(Lock& lock, Replica& replica);
    bool release_settled(Lock& lock, GpuSpace& space) const noexcept;

    [[nodiscard]] bool has_gpus() const noexcept { return gpus_.load(std::memory_order_acquire) != 0; }
    [[nodiscard]] GpuSpace& gpu_space(int device) const noexcept {
        return *gpu_spaces_[device - first_gpu].load(std::memory_order_acquire);
    }
    template <class Visit>
    void for_each_gpu_space(Visit&& visit) const {
        for (DeviceSet rest = gpus_.load(std::memory_order_acquire); rest != 0; rest &= rest - 1) {
            visit(gpu_space(std::countr_zero(rest)));
        }
    }

    const bool pooled_;
    const bool may_pin_;        // Whether the host's memory is ours to choose.
    const bool counts_blocks_;  // Whether the host has a budget or a resource of the user's, which may run out.
    const std::size_t gpu_budget_bytes_;
    std::array<std::unique_ptr<Space>, first_gpu> spaces_;
    // Each is made at its first use, with no lock: making a pool takes that of the fork handler.
    std::array<std::atomic<GpuSpace*>, max_gpus> gpu_spaces_{};
    std::atomic<DeviceSet> gpus_{0};
    std::atomic<Pool*> pinned_pool_{nullptr};
    std::atomic<int> device_count_{1};  // Release publishes the space.
    // Some pushes to the host may need a `Staging`. Relaxed: it only chooses between two right ways to push.
    std::atomic<bool> attends_{false};
    std::atomic<bool> reviewing_{false};  // Changed under the lock. Relaxed: see `release`.
    alignas(cache_line_bytes) SpinLock spares_lock_;
    Staging* spare_stagings_ = nullptr;

    alignas(cache_line_bytes) std::mutex mutex_;  // Guards all below, the budgets and the residencies.
    std::condition_variable not_busy_;
    std::uint64_t generation_ = 1;  // Grows in a forked child, which thus forgets what other threads were doing.
    std::uint64_t mark_ = 0;
};

// Operations on parts of one buffer, and its readers, run together; one at a time allocates or copies for it.
template <class Work>
void StorageCore::while_busy(Lock& lock, BufferState& buffer, Work&& work) {
    buffer.residency().busy_in = generation_;
    lock.unlock();
    const ScopeExit done{[&] {
        lock.lock();
        buffer.residency().busy_in = 0;
        not_busy_.notify_all();
    }};
    work();
}

}  // namespace rwflow::detail
