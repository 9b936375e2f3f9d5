// What `rwflow run` says about any workload.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/cli/fwd.hpp"
#include "tools/commands/run/analysis.hpp"
#include "tools/commands/run/execution.hpp"
#include "tools/commands/run/spilling.hpp"

namespace rwflow::workloads {

/// `seconds` gives each operation's time in the workload's own terms, and `time_scale` turns that into wall time.
cli::Result report(const Plan& plan, const std::vector<double>& seconds, const Analysis& analysis, double time_scale,
                   const Execution& execution);

/// For a run whose operations' own times are not known.
cli::Result report_untimed(const Plan& plan, std::size_t edges, int workers, const Execution& execution);

struct MemoryUse {
    std::size_t buffers = 0;
    std::uint64_t serial_minimum_bytes = 0;
    std::uint64_t peak_bytes = 0;
    std::optional<std::uint64_t> budget_bytes{};
};

/// Extends the report of a run on buffers.
void add_memory(cli::Result& result, const MemoryUse& memory);
/// Extends it by what moved, and by the peak resident memory of the process until now.
void add_disk_use(cli::Result& result, const DiskUse& disk);

/// One line of a report's text.
std::string report_line(std::string_view label, const std::string& value);

}  // namespace rwflow::workloads
