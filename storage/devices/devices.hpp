// The memory of each of a storage's devices: its pool, and its budget or its `GpuSpace`.
#pragma once

#include <array>
#include <bit>
#include <rwflow/storage.hpp>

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
    [[nodiscard]] Space& space(int device) const noexcept { return *spaces_[device]; }

    /// Whether operations on the device may have to wait for memory.
    [[nodiscard]] bool has_budget(int device) const noexcept {
        return is_gpu(device) ? gpu_budget_bytes_ != 0 : space(device).budget.limited();
    }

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

    /// Null if the pool has no room. Call it without the lock.
    std::byte* allocate_off_gpu(Replica& replica);
    /// For a whole buffer that is overwritten on the host. Returns false if that takes more than a call of the pool.
    bool take_block_quickly(BufferState& buffer);
    /// Returns a GPU's settled blocks to its pool. Returns whether there were any, and so whether it has let go of the
    /// lock.
    bool release_settled(StorageLock& lock, GpuSpace& space) const noexcept;

    void recover_in_child() noexcept;

private:
    void open_gpu_space(int device);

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
};

}  // namespace rwflow::detail
