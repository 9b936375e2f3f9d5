// At the push, in a storage that pages: chooses the unit of each access, and tells the future of them.
// See Note [Segments].
#pragma once

#include "storage/devices/devices.hpp"

namespace rwflow::detail {

class Lister {
public:
    Lister(Core& core, StorageMutex& mutex, Devices& devices) noexcept
        : core_{core}, mutex_{mutex}, devices_{devices} {}

    /// Gives the staging its uses, its number and its reservation. The buffers have replicas on its device.
    void list(Staging& staging, std::span<const Access> accesses);

private:
    /// An access to a buffer, and the region of the unit that it goes to.
    struct Homed {
        BufferState* buffer;
        const Access* access;
        Region bytes;
        Region home;
    };

    [[nodiscard]] bool wants_segments(const BufferState& buffer, int device, Wide named_bytes) const noexcept;
    static void join_overlapping(std::span<Homed> accesses);
    Residency& segment_of(BufferState& buffer, const Region& home, std::vector<Extent>& unused);
    void drop_idle_segments(Residency& whole, std::vector<Extent>& unused) const;
    static void add_units(Staging& staging);
    static void add_hints(Staging& staging);

    Core& core_;
    StorageMutex& mutex_;
    Devices& devices_;
    std::uint64_t numbers_ = 0;  // Guarded by the storage's lock.
};

}  // namespace rwflow::detail
