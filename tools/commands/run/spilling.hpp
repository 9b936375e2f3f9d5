// What a run moves between memory and the disk.
#pragma once

#include <cstdint>
#include <optional>
#include <rwflow/storage.hpp>

namespace rwflow::workloads {

struct DiskUse {
    std::uint64_t loaded_bytes = 0;
    std::uint64_t stored_bytes = 0;
    std::uint64_t belady_loaded_bytes = 0;
    /// The part of `loaded_bytes` that the page cache served. None if nothing was loaded, or the system does not tell.
    std::optional<double> page_cache_share{};
};

/// Make it before the first operation of the storage is pushed.
class DiskMeter {
public:
    DiskMeter();
    [[nodiscard]] DiskUse read(const Storage& storage, std::uint64_t belady_loaded_bytes) const;

private:
    std::optional<std::uint64_t> fetched_bytes_;
};

}  // namespace rwflow::workloads
