// Blocks on the host and on added devices: each is granted by the budget, and then taken from the pool.
#pragma once

#include "storage/blocks/pager.hpp"

namespace rwflow::detail {

class HostBlocks {
public:
    HostBlocks(Core& core, StorageMutex& mutex, Devices& devices, Pager& pager) noexcept
        : core_{core}, mutex_{mutex}, devices_{devices}, pager_{pager} {}

    /// Gives the replica a block unless it has one. The body waits for room meanwhile.
    void take_block(StorageLock& lock, Staging& staging, Replica& replica);

private:
    std::exception_ptr request_in_body(StorageLock& lock, Request wish);

    Core& core_;
    StorageMutex& mutex_;
    Devices& devices_;
    Pager& pager_;
};

}  // namespace rwflow::detail
