// What happens before and after a body on the host or an added device: memory, copies, and where the new version is.
#pragma once

#include "storage/blocks/copier.hpp"
#include "storage/blocks/host_blocks.hpp"
#include "storage/blocks/transfers.hpp"
#include "storage/devices/devices.hpp"
#include "storage/residency/storage_mutex.hpp"
#include "storage/staging/writes.hpp"

namespace rwflow::detail {

class HostStager {
public:
    HostStager(StorageMutex& mutex, Devices& devices, Pager& pager, HostBlocks& host_blocks, Copier& copier,
               Transfers& transfers, Writes& writes) noexcept
        : mutex_{mutex},
          devices_{devices},
          pager_{pager},
          host_blocks_{host_blocks},
          copier_{copier},
          transfers_{transfers},
          writes_{writes} {}

    /// Returns false if the operation is now parked, behind its budget or a copy.
    bool admit(Staging& staging) noexcept;
    /// Takes the blocks and brings the data, in the body.
    void start(Staging& staging);
    /// The operation has ended.
    void finish(Staging& staging, bool succeeded, std::exception_ptr& error) noexcept;

private:
    void stage(Staging& staging);
    bool stage_off_gpus(StorageLock& lock, Parked self);

    StorageMutex& mutex_;
    Devices& devices_;
    Pager& pager_;
    HostBlocks& host_blocks_;
    Copier& copier_;
    Transfers& transfers_;
    Writes& writes_;
};

}  // namespace rwflow::detail
