#include "tools/commands/run/spilling.hpp"

#include <algorithm>

#include "tools/cli/own_use.hpp"

namespace rwflow::workloads {
namespace {

/// What the process has made the system read from a disk, rather than from the page cache.
std::optional<std::uint64_t> fetched_so_far_bytes() { return cli::own_figure("io", "read_bytes:"); }

}  // namespace

DiskMeter::DiskMeter() : fetched_bytes_{fetched_so_far_bytes()} {}

DiskUse DiskMeter::read(const Storage& storage, std::uint64_t belady_loaded_bytes) const {
    const Traffic traffic = storage.traffic();
    DiskUse use{traffic.loaded_bytes, traffic.stored_bytes, belady_loaded_bytes};
    if (const auto now_bytes = fetched_so_far_bytes(); now_bytes && fetched_bytes_ && use.loaded_bytes > 0) {
        const auto fetched_bytes = static_cast<double>(*now_bytes - *fetched_bytes_);
        use.page_cache_share = std::max(0.0, 1 - fetched_bytes / static_cast<double>(use.loaded_bytes));
    }
    return use;
}

}  // namespace rwflow::workloads
