// The memory of each of a storage's devices: its pool and its budget, which on a GPU are in a `GpuSpace`.
#pragma once

#include <array>
#include <bit>
#include <rwflow/storage.hpp>

#include "engine/base/assert.hpp"
#include "storage/devices/budget.hpp"
#include "storage/devices/gpu_space.hpp"
#include "storage/residency/storage_mutex.hpp"

namespace rwflow::detail {

/// The memory of the host, or of a device from `add_device`.
struct Space {
    Space(Core& core, DeviceOptions chosen, bool pooled, std::string label);

    const DeviceOptions options;
    Pool pool;
    Budget budget;
};

/// Devices are only ever added, so finding one needs no lock.
class Devices {
public:
    Devices(Core& core, StorageMutex& mutex, const StorageOptions& options);
    Devices(const Devices&) = delete;
    Devices& operator=(const Devices&) = delete;
    ~Devices();

    Device add_device(DeviceOptions options);
    /// @throws std::invalid_argument  for a device that this storage does not have.
    /// @throws GpuError               for a GPU that cannot be used.
    [[nodiscard]] int index_of(Device device);
    [[nodiscard]] PoolStatistics statistics(int device) const;
    void trim();
    /// Counts the host and the added devices, not the GPUs.
    [[nodiscard]] int device_count() const noexcept { return device_count_.load(std::memory_order_acquire); }
    [[nodiscard]] Space& space(int device) const noexcept {
        RWFLOW_ASSERT(device < first_gpu);
        return *spaces_[device];
    }

    /// Whether operations on the device may have to wait for memory.
    [[nodiscard]] bool has_budget(int device) const noexcept {
        return is_gpu(device) ? gpu_budget_bytes_ != 0 : space(device).budget.limited();
    }

    /// 0 if it has no budget.
    [[nodiscard]] std::size_t limit_bytes(int device) const noexcept {
        return is_gpu(device) ? gpu_budget_bytes_ : space(device).options.budget_bytes;
    }

    /// Whether some place may evict, so that pushes tell the futures. Relaxed: it is set before the pushes that need
    /// it.
    [[nodiscard]] bool pages() const noexcept { return pages_.load(std::memory_order_relaxed); }
    /// Under the lock, for a buffer on a file.
    void note_file() noexcept;
    [[nodiscard]] bool spills() const noexcept { return spill_file_ != nullptr; }
    [[nodiscard]] SpillFile& spill_file() const noexcept { return *spill_file_; }
    [[nodiscard]] DiskFaults& disk_faults() noexcept { return disk_faults_; }
    [[nodiscard]] Budget& budget(int device) const noexcept {
        return is_gpu(device) ? gpu_space(device).budget : space(device).budget;
    }
    [[nodiscard]] Future& future(int device) const noexcept { return budget(device).future; }
    /// Null if the host never evicts the buffer.
    [[nodiscard]] Future* future_on_host(const BufferState& buffer) const noexcept;
    /// Whether only its parts should go there, though the GPU has no budget.
    [[nodiscard]] bool is_too_large_for_gpu(const BufferState& buffer, int device) const noexcept {
        return is_gpu(device) && buffer.known_bytes() > gpu_space(device).gpu.info.memory_bytes / 2;
    }
    /// Under the lock. Does nothing if the unit has a replica there.
    void add_replica(Residency& unit, int device);

    void count_traffic(int from, int to, std::size_t size_bytes) noexcept;
    [[nodiscard]] Traffic traffic(int device) const noexcept;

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

    [[nodiscard]] DeviceSet lost_gpus() const noexcept;

    /// For a replica that is granted, and whose buffer is not busy. Returns false if the pool has no room.
    bool try_take_block(StorageLock& lock, Replica& replica);
    /// Gives the buffer, which is not busy, its block on the host without waiting.
    /// @throws OutOfMemory  if there is no room now.
    void take_host_block_now(StorageLock& lock, BufferState& buffer);
    /// Call it without the lock.
    void release_off_gpu(const Replica& replica, std::byte* block) const noexcept;
    /// For a whole buffer that is overwritten on the host. Returns false if that takes more than a call of the pool.
    bool take_block_quickly(BufferState& buffer);
    /// Returns a GPU's settled blocks to its pool. Returns whether there were any, and so whether it has let go of the
    /// lock.
    bool release_settled(StorageLock& lock, GpuSpace& space) const noexcept;

    void recover_in_child() noexcept;

private:
    /// Relaxed: they publish nothing.
    struct Moved {
        std::atomic<std::uint64_t> loaded_bytes{0};
        std::atomic<std::uint64_t> stored_bytes{0};
    };

    void open_gpu_space(int device);
    std::byte* allocate_off_gpu(Replica& replica);

    Core& core_;
    StorageMutex& mutex_;
    const bool pooled_;
    const bool may_pin_;        // Whether the host's memory is ours to choose.
    const bool counts_blocks_;  // Whether the host has a budget or a resource of the user's, which may run out.
    const std::size_t gpu_budget_bytes_;
    std::array<std::unique_ptr<Space>, first_gpu> spaces_;
    // Each `GpuSpace` is made at its first use, with no lock: making a pool takes the fork handler's lock.
    std::array<std::atomic<GpuSpace*>, max_gpus> gpu_spaces_{};
    std::atomic<DeviceSet> gpus_{0};
    std::atomic<Pool*> pinned_pool_{nullptr};
    std::atomic<int> device_count_{1};  // Release publishes the space.
    std::atomic<bool> pages_{false};
    DiskFaults disk_faults_;
    std::unique_ptr<SpillFile> spill_file_;  // Constant. Null unless the host has a budget and a directory.
    std::array<Moved, spill_place> moved_;
};

}  // namespace rwflow::detail
