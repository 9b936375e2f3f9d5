// The verdict for a run that waited for its copies.
#include <fmt/format.h>

#include <algorithm>
#include <rwflow/device.hpp>

#include "tools/commands/report/phrases.hpp"
#include "tools/commands/report/verdict.hpp"

namespace rwflow::report {
namespace {

/// A larger budget is advised only if the run would be this much faster with it.
constexpr double least_budget_gain = 1.1;
/// The smallest budget is advised that gives this part of what any can.
constexpr double enough_of_the_gain = 0.9;
/// Loads beyond this multiple of the least are worth advice of their own.
constexpr double wasteful_loads = 1.5;

}  // namespace

void explain_moving_data(const Trace& trace, const Analysis& analysis, Verdict& verdict) {
    const PlaceTraffic& place = *std::ranges::max_element(analysis.traffic, {}, &PlaceTraffic::lost_ns);
    const bool on_disk = place.device == 0;
    verdict.subject = place.name();
    verdict.headline = "Limited by moving data to and from " + (on_disk ? "the disk" : place.name());
    verdict.evidence =
        fmt::format("{} loaded {} and stored {}, which cost {} of the run's {}.", on_disk ? "The host" : "That device",
                    size_text(place.loaded_bytes), size_text(place.stored_bytes), duration_text(place.lost_ns),
                    duration_text(trace.makespan_ns()));
    if (place.least_loaded_bytes) {
        verdict.evidence += fmt::format(" Belady's rule would load {}.", size_text(*place.least_loaded_bytes));
    }

    if (const double best = place.larger.empty() ? 1 : place.larger.back().speedup; best >= least_budget_gain) {
        const LargerBudget& chosen = *std::ranges::find_if(place.larger, [&](const LargerBudget& each) {
            return each.speedup - 1 >= enough_of_the_gain * (best - 1);
        });
        const char* option = on_disk                            ? "budget_bytes"
                             : place.device < detail::first_gpu ? "the device's budget_bytes"
                                                                : "gpu_budget_bytes";
        verdict.advice.push_back(fmt::format("Raise {} from {} to {}: the run would be {} as fast.", option,
                                             size_text(place.budget_bytes), size_text(chosen.budget_bytes),
                                             times(chosen.speedup)));
        verdict.advice.emplace_back("Or push the operations that use the same data next to each other.");
    } else if (place.least_loaded_bytes) {
        verdict.evidence += " A larger budget would save little of that.";
    }
    if (place.least_loaded_bytes && place.loaded_bytes > wasteful_loads * *place.least_loaded_bytes) {
        verdict.advice.emplace_back("Push further ahead, and wait less often: only pushed work guides the evictions.");
    }
    verdict.advice.push_back(
        fmt::format("Move fewer bytes: use smaller elements, declare overwrite where the old contents do not matter, "
                    "and drop each buffer after its last use.{}",
                    on_disk ? " Or use a faster disk." : ""));
}

}  // namespace rwflow::report
