// Copies between the host and added devices. The calling thread makes them, with the device's `copy_in` and `copy_out`.
#pragma once

#include "storage/devices/devices.hpp"
#include "storage/residency/storage_mutex.hpp"

namespace rwflow::detail {

class HostCopies {
public:
    HostCopies(Core& core, StorageMutex& mutex, Devices& devices) noexcept
        : core_{core}, mutex_{mutex}, devices_{devices} {}

    /// Copies to the device whatever it lacks of the range. Bytes that no device has become zeros.
    void bring(StorageLock& lock, BufferState& buffer, ByteRange range, int device);

private:
    void zero(BufferState& buffer, ByteRange range, int device) const;
    void copy(BufferState& buffer, ByteRange range, int from, int to) const;

    Core& core_;
    StorageMutex& mutex_;
    Devices& devices_;
};

}  // namespace rwflow::detail
