// Gives a buffer its `Residency`, and returns the buffer's blocks when that ends. The caller does not hold the lock.
#pragma once

#include "storage/blocks/gpu_blocks.hpp"
#include "storage/devices/devices.hpp"
#include "storage/residency/storage_mutex.hpp"

namespace rwflow::detail {

class Residencies {
public:
    Residencies(Core& core, StorageMutex& mutex, Devices& devices, GpuBlocks& gpu_blocks, Lifeline& lifeline) noexcept
        : core_{core}, mutex_{mutex}, devices_{devices}, gpu_blocks_{gpu_blocks}, lifeline_{lifeline} {}

    /// Does nothing if the buffer has a residency already.
    Residency& make_residency(BufferState& buffer);
    /// Returns the buffer's blocks, which no operation uses.
    void free_blocks(BufferState& buffer) noexcept;
    /// Gives the buffer its block on the host now, outside the order of operations. The host must have no budget.
    /// @throws OutOfMemory  if its resource has no room.
    void reserve_host_block(BufferState& buffer);
    /// Makes a part of the owner's block the host memory of `borrower`, unless an operation has planned on giving the
    /// borrower a block of its own.
    void lend(const BufferRange& owner, std::size_t offset_bytes, BufferState& borrower);

private:
    void end_residency(Residency* residency) noexcept;

    Core& core_;
    StorageMutex& mutex_;
    Devices& devices_;
    GpuBlocks& gpu_blocks_;
    Lifeline& lifeline_;
};

}  // namespace rwflow::detail
