// Takes the block of a replica away, and first saves what no other place has. All calls are made under the lock.
//
// A device saves to the host if that has room to spare, and otherwise straight to the disk. So no eviction needs
// another.
#pragma once

#include "storage/blocks/copier.hpp"

namespace rwflow::detail {

class Evictor {
public:
    enum class Mobility : std::uint8_t {
        now,
        soon,         // A copy is in the way.
        overwritten,  // An operation in another place is replacing some of its bytes.
        pinned,
        nowhere,  // No place has room for its data.
    };
    enum class Refuge : std::uint8_t { none, host, whole_buffer, disk };

    Evictor(StorageMutex& mutex, Devices& devices, Copier& copier) noexcept
        : mutex_{mutex}, devices_{devices}, copier_{copier} {}

    /// The bytes before `saved_bytes` are taken to be in another place too.
    [[nodiscard]] Mobility mobility(const Replica& replica, std::size_t saved_bytes = 0) const noexcept;
    [[nodiscard]] Refuge refuge_of(const Replica& replica) const noexcept;

    // These two let go of the lock, and give up if an operation needs the replica meanwhile. They throw what the
    // device or the disk throws, and the replica then still has its data.

    /// Leaves the block in place. Returns false, with the lock held throughout, if the buffer is being destroyed.
    bool save(StorageLock& lock, Replica& replica);
    /// For a replica that is not on a GPU.
    bool evict(StorageLock& lock, Replica& replica);

private:
    void save_all(StorageLock& lock, Replica& replica);

    StorageMutex& mutex_;
    Devices& devices_;
    Copier& copier_;
};

}  // namespace rwflow::detail
