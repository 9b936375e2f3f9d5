// What a `Storage` is: its devices, and what happens to buffers around each operation. Buffers keep it alive.
#pragma once

#include <array>
#include <condition_variable>
#include <mutex>
#include <rwflow/storage.hpp>

#include "engine/os/fork.hpp"
#include "storage/buffers/budget.hpp"

namespace rwflow::detail {

/// One device's memory.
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
    [[nodiscard]] int index_of(Device device) const;
    [[nodiscard]] int device_count() const noexcept { return device_count_.load(std::memory_order_acquire); }
    [[nodiscard]] Space& space(int device) const noexcept { return *spaces_[device]; }

    /// @throws std::invalid_argument  if it is not for this storage.
    void check(const BufferArgument& argument, const char* action) const;
    /// With `hold`, also holds off later writers of the buffers, from the same moment on.
    void push(BodyRef body, BufferTask& task, std::span<const BufferArgument> arguments, const PushOptions& options,
              Ref* hold = nullptr);
    bool wait(BufferArgument access, Deadline deadline);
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

    const std::shared_ptr<Core> core;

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
    void review_while_waiting() noexcept;
    void take_block(Lock& lock, BufferTask& task, Replica& replica);
    void bring(Lock& lock, BufferState& buffer, ByteRange range, int device);
    void copy(BufferState& buffer, ByteRange range, int from, int to) const;
    template <class Work>
    void while_busy(Lock& lock, BufferState& buffer, Work&& work);

    const bool pooled_;
    std::array<std::unique_ptr<Space>, max_devices> spaces_;
    std::atomic<int> device_count_{1};  // Release publishes the space.
    std::vector<Access> listed_;        // Guarded by the graph's lock.

    std::mutex mutex_;  // Guards all below, the budgets and the buffers' states.
    std::condition_variable not_busy_;
    std::uint64_t generation_ = 1;  // Grows in a forked child, which thus forgets what other threads were doing.
    bool reviewing_ = false;
};

}  // namespace rwflow::detail
