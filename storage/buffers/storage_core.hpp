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

    /// @throws std::invalid_argument  if it is not for this storage.
    void check(const BufferArgument& argument, const char* action) const;
    /// With `hold`, also holds off later writers of the buffers, from the same moment on.
    void push(BodyRef body, BufferTask& task, std::span<const BufferArgument> arguments, const PushOptions& options,
              Ref* hold = nullptr, PushMode mode = PushMode::push);
    bool wait(BufferArgument access, Deadline deadline);
    std::string explain(const BufferArgument& access);
    void clear_error(const BufferArgument& access);
    [[nodiscard]] bool is_on(const BufferRange& range, Device device);
    /// The last handle is gone.
    void expect_free(BufferState& buffer) noexcept;
    /// Returns its blocks. No operation uses them.
    void free_blocks(BufferState& buffer) noexcept;

    // task.cpp
    bool admit(BufferTask& task, Operation& operation) noexcept;
    void start(BufferTask& task);
    void allocate_output(BufferTask& task, BufferUse& use, std::size_t size_bytes);
    void finish(BufferTask& task, bool succeeded) noexcept;

    // faults.cpp
    void fail_if_hit(const BufferTask& task) const;
    void fail_if_hit(const BufferTask& task, const BufferState& buffer, std::size_t size_bytes) const;

    // transfers.cpp
    void note_issued(BufferTask& task, bool succeeded) noexcept;
    /// Whether a part of it was only on a GPU that is lost.
    [[nodiscard]] bool is_lost(const BufferArgument& access);

    // gpu_blocks.cpp
    /// No more work will be issued on them.
    void retire_gpu_blocks(BufferState& buffer) noexcept;
    /// Gives the buffer its block on the host now, outside the order of operations.
    /// @throws OutOfMemory  unless that leaves room for every pending operation.
    void reserve_host_block(BufferState& buffer);
    /// Makes a part of that block the host memory of `borrower`, unless an operation has planned on giving it its own.
    void lend(std::shared_ptr<BufferState> owner, std::size_t offset_bytes, BufferState& borrower);

    /// Whether operations on the device may have to wait for memory.
    [[nodiscard]] bool has_budget(int device) const noexcept {
        return is_gpu(device) ? gpu_budget_bytes_ != 0 : space(device).budget.limited();
    }

    const std::shared_ptr<Core> core;
    const std::unique_ptr<CheckedAccess> checked;  // Null unless `Options::checked_access`.

private:
    using Lock = std::unique_lock<std::mutex>;
    class Segments;

    // storage_core.cpp
    void plan(BufferTask& task);
    void lock_for_fork() noexcept override { mutex_.lock(); }
    void unlock_after_fork() noexcept override { mutex_.unlock(); }
    void recover_in_child() noexcept override;

    // task.cpp
    void request(Request& wish) noexcept;
    std::exception_ptr request_in_body(Lock& lock, Request wish);
    void start_reviews();
    void review_while_waiting() noexcept;
    void sleep(Lock& lock, Signal& signal);
    static void check_written(const BufferTask& task);
    void begin_writes(Lock& lock, BufferTask& task);
    static void end_writes(const BufferTask& task) noexcept;
    void take_block(Lock& lock, BufferTask& task, Replica& replica);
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
    void fetch(Lock& lock, ByteRange range, Replica& target, DeviceSet enough);
    void wait_until_not_busy(Lock& lock, const BufferTask& task);
    void set_overwriting(BufferTask& task, bool overwriting) noexcept;
    bool stage_off_gpus(Lock& lock, Parked self);
    static void follow_inherited(const BufferTask& task, Replica& replica) noexcept;
    bool stage_on_gpu(Lock& lock, BufferTask& task);
    bool admit_on_gpu(BufferTask& task) noexcept;
    void finish_on_gpu(const BufferTask& task) noexcept;

    // gpu_blocks.cpp
    void open_gpu_space(int device);
    std::byte* allocate_off_gpu(Replica& replica);
    void take_host_block_now(Lock& lock, BufferState& buffer);
    static void set_pinned(BufferTask& task, bool pinned) noexcept;
    bool take_gpu_blocks(Lock& lock, BufferTask& task);
    void take_gpu_block_in_body(Lock& lock, BufferTask& task, const BufferUse& use);
    bool take_gpu_block(Lock& lock, BufferTask& task, const BufferUse& use);
    bool make_room(Lock& lock, BufferTask& task, const BufferState& wanted);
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
    const bool may_pin_;  // Whether the host's memory is ours to choose.
    const std::size_t gpu_budget_bytes_;
    std::array<std::unique_ptr<Space>, first_gpu> spaces_;
    // Each is made at its first use, with no lock: making a pool takes that of the fork handler.
    std::array<std::atomic<GpuSpace*>, max_gpus> gpu_spaces_{};
    std::atomic<DeviceSet> gpus_{0};
    std::atomic<Pool*> pinned_pool_{nullptr};
    std::atomic<int> device_count_{1};  // Release publishes the space.
    std::vector<Access> listed_;        // Guarded by the graph's lock.

    std::mutex mutex_;  // Guards all below, the budgets and the buffers' states.
    std::condition_variable not_busy_;
    std::uint64_t generation_ = 1;  // Grows in a forked child, which thus forgets what other threads were doing.
    bool reviewing_ = false;
    std::uint64_t mark_ = 0;
};

// Operations on parts of one buffer, and its readers, run together; one at a time allocates or copies for it.
template <class Work>
void StorageCore::while_busy(Lock& lock, BufferState& buffer, Work&& work) {
    buffer.busy_in = generation_;
    lock.unlock();
    const ScopeExit done{[&] {
        lock.lock();
        buffer.busy_in = 0;
        not_busy_.notify_all();
    }};
    work();
}

}  // namespace rwflow::detail
