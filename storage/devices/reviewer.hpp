// Hands requests to the budgets, and while any operation waits for memory, has a thread that judges whether to give up.
// See Note [Giving up].
#pragma once

#include <atomic>
#include <memory>

#include "storage/devices/devices.hpp"
#include "storage/residency/storage_mutex.hpp"

namespace rwflow::detail {

class Reviewer {
public:
    Reviewer(Core& core, StorageMutex& mutex, Devices& devices) noexcept
        : core_{core}, mutex_{mutex}, devices_{devices} {}

    /// Submits the request to its budget, under the lock.
    void request(Request& wish) noexcept;
    /// Starts the thread unless it runs already, under the lock.
    void start_reviews();
    /// Whether an operation may be waiting for memory. Relaxed: a request that the caller misses is found by the
    /// review.
    [[nodiscard]] bool is_reviewing() const noexcept { return reviewing_.load(std::memory_order_relaxed); }

    /// The thread keeps `owner` alive, and with it this object.
    void set_owner(std::weak_ptr<void> owner) noexcept { owner_ = std::move(owner); }
    void recover_in_child() noexcept { reviewing_ = false; }

private:
    void review_while_waiting() noexcept;

    Core& core_;
    StorageMutex& mutex_;
    Devices& devices_;
    std::weak_ptr<void> owner_;
    std::atomic<bool> reviewing_{false};  // Changed under the lock.
};

}  // namespace rwflow::detail
