// Blocks on the host and on added devices: each is granted by the budget, and then taken from the pool.
#pragma once

#include "storage/devices/devices.hpp"
#include "storage/devices/reviewer.hpp"
#include "storage/residency/storage_mutex.hpp"

namespace rwflow::detail {

class HostBlocks {
public:
    HostBlocks(Core& core, StorageMutex& mutex, Devices& devices, Reviewer& reviewer) noexcept
        : core_{core}, mutex_{mutex}, devices_{devices}, reviewer_{reviewer} {}

    /// Gives the replica a block unless it has one. The body waits for room meanwhile.
    void take_block(StorageLock& lock, Staging& staging, Replica& replica);
    /// Gives the buffer its block on the host without waiting.
    /// @throws OutOfMemory  if there is no room now.
    void take_host_block_now(StorageLock& lock, BufferState& buffer);

private:
    std::exception_ptr request_in_body(StorageLock& lock, Request wish);

    Core& core_;
    StorageMutex& mutex_;
    Devices& devices_;
    Reviewer& reviewer_;
};

}  // namespace rwflow::detail
