// The pusher's side of staging: decides whether an operation needs a `Staging`, and plans the memory that it will take.
#pragma once

#include <atomic>

#include "storage/devices/devices.hpp"
#include "storage/residency/storage_mutex.hpp"
#include "storage/staging/lister.hpp"
#include "storage/staging/stager.hpp"

namespace rwflow::detail {

class Planner {
public:
    Planner(Core& core, StorageMutex& mutex, Devices& devices, Pager& pager, Residencies& residencies,
            PendingBytes& pending_bytes, Stager& stager) noexcept
        : core_{core},
          mutex_{mutex},
          devices_{devices},
          pager_{pager},
          residencies_{residencies},
          pending_bytes_{pending_bytes},
          stager_{stager},
          lister_{core, mutex, devices} {}

    /// @throws std::invalid_argument, GpuError  if an operation with these accesses cannot be pushed to the device.
    void check_device(std::span<const Access> accesses, Device device);
    /// @throws std::invalid_argument  if the accesses write a read-only file.
    static void check_writable(std::span<const Access> accesses);
    /// For accesses that have been checked, also by `check_device`, and have their regions. See `PushDetails` for
    /// `hold`.
    void push(BodyRef body, std::span<const Access> accesses, const PushOptions* options,
              const SourceLocation& location, PushMode mode, Ref* hold);
    /// The same for `Tracking::push_together`. It fills in the details.
    void push_together(std::span<JointPush> pushes, std::span<const Access> accesses, const SourceLocation& location);

    /// Whether some pushes to the host may need a `Staging`, or name a wrap with an owner. Relaxed: it only chooses
    /// between two right ways to push.
    [[nodiscard]] bool attends() const noexcept { return attends_.load(std::memory_order_relaxed); }
    void attend() noexcept { attends_.store(true, std::memory_order_relaxed); }

private:
    [[nodiscard]] bool needs_attendant(const BodyType& type, std::span<const Access> accesses,
                                       int device) const noexcept;
    Staging& make_staging(std::span<const Access> accesses, int device);
    void abandon(Staging& staging) noexcept;
    void push_attended(BodyRef body, std::span<const Access> accesses, const PushOptions* options,
                       const SourceLocation& location, PushMode mode, PushDetails details);
    void add_replica(BufferState& buffer, int device);
    void note_push(int device) noexcept;

    Core& core_;
    StorageMutex& mutex_;
    Devices& devices_;
    Pager& pager_;
    Residencies& residencies_;
    PendingBytes& pending_bytes_;
    Stager& stager_;
    Lister lister_;
    std::atomic<bool> attends_{false};
};

}  // namespace rwflow::detail
