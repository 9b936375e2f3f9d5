// What each place has loaded and stored, what that cost the run, and what a larger budget would change.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/commands/report/trace.hpp"

namespace rwflow::report {

struct Analysis;

struct LargerBudget {
    double budget_bytes = 0;
    double least_loaded_bytes = 0;
    /// What the place would load and store, as a part of what it does under its own budget.
    double traffic_share = 1;
    double speedup = 1;
};

/// A device's copies, or for the host its reads and writes of the disk.
struct PlaceTraffic {
    Index process = 0;
    Index device = 0;
    double loaded_bytes = 0;
    double stored_bytes = 0;
    double budget_bytes = 0;  ///< 0: none.
    double moving_ns = 0;     ///< For how long one of its copies was under way.
    double lost_ns = 0;       ///< By how much those copies lengthened the run.
    /// By Belady's rule on push order. None if the trace does not tell.
    std::optional<double> least_loaded_bytes{};
    /// Rising. The last holds all live data, and there is none if the place's own budget does.
    std::vector<LargerBudget> larger{};

    /// "host", "device 1" or "cuda:0".
    [[nodiscard]] std::string name() const;
};

/// The places that have moved any data.
std::vector<PlaceTraffic> find_traffic(const Trace& trace);

/// Moves the time that the run lost to copies from other causes to `Cause::data`, and fills in `lost_ns` and the
/// speed-ups. Call it once the budget has only the time that lifting it would save.
void blame_traffic(const Trace& trace, Analysis& analysis);

}  // namespace rwflow::report
