// Note [What moving data costs]
// A copy costs only where it holds the run up: while an operation that the end depends on waits for memory beside an
// idle core, inside such an operation's body, or while a GPU has no kernel to run. Copies that are hidden behind work
// cost nothing, however many they are. A larger budget saves the part of that cost by which it lowers the traffic under
// Belady's rule. So it saves nothing of what must move anyway, such as a file that is read once.
#include "tools/commands/report/traffic.hpp"

#include <algorithm>
#include <map>
#include <rwflow/device.hpp>

#include "tools/commands/report/analysis.hpp"
#include "tools/commands/report/pieces.hpp"
#include "tools/commands/run/belady.hpp"

namespace rwflow::report {
namespace {

using workloads::Demand;
using Periods = std::vector<std::pair<double, double>>;

/// Less time than this in the copies inside bodies, as a part of the run, is not worth two simulations.
constexpr double least_copying_share = 0.01;
/// Each place takes five passes over all accesses.
constexpr std::size_t max_forecast_places = 64;

/// For how long at least one of the periods lasts.
double covered_ns(Periods periods) {
    std::ranges::sort(periods);
    double total_ns = 0;
    double reached_ns = 0;
    for (const auto& [start_ns, end_ns] : periods) {
        total_ns += std::max(0.0, end_ns - std::max(start_ns, reached_ns));
        reached_ns = std::max(reached_ns, end_ns);
    }
    return total_ns;
}

// Bytes that nothing has written, and that are in no file or wrap, are zeros and need no load. Nor does the host load
// from the disk what a device has written, and it never loads a wrap.
Demand demand_on(const PlaceTraffic& place, const Trace& trace, const Pieces& pieces) {
    Demand demand;
    std::vector<bool> comes_free(pieces.list.size());
    for (const Pieces::Piece& piece : pieces.list) {
        const BufferInfo& buffer = trace.buffers[piece.variable];
        const Demand::Unit unit = demand.add_unit(piece.wrapped && place.device == 0 ? 0 : piece.size_bytes,
                                                  buffer.outlives_pushes || buffer.on_file);
        comes_free[unit] = !piece.wrapped && !buffer.on_file;
    }
    std::vector<const Op*> ops;
    for (const Op& op : trace.ops) {
        if (trace.process_of(op) == place.process && op.status != Status::skipped) {
            ops.push_back(&op);
        }
    }
    std::ranges::stable_sort(ops, {}, &Op::id);
    for (const Op* op : ops) {
        demand.add_operation();
        for (Index use = op->uses.first; use < op->uses.first + op->uses.count; ++use) {
            const Mode mode = trace.uses[use].mode;
            for (const Index piece : pieces.of_use[use].of(pieces.members)) {
                const bool needs_none = mode == Mode::overwrite || comes_free[piece];
                if (op->device == place.device) {
                    demand.use(piece, needs_none           ? Demand::Use::overwrite
                                      : mode == Mode::read ? Demand::Use::read
                                                           : Demand::Use::write);
                    comes_free[piece] = false;
                } else if (place.device != 0) {
                    demand.use(piece, needs_none           ? Demand::Use::overwrite_elsewhere
                                      : mode == Mode::read ? Demand::Use::read_elsewhere
                                                           : Demand::Use::write_elsewhere);
                    comes_free[piece] = comes_free[piece] && mode == Mode::read;
                } else if (mode != Mode::read) {
                    comes_free[piece] = true;
                }
            }
        }
    }
    return demand;
}

void try_budgets(PlaceTraffic& place, const Demand& demand) {
    const auto total_of = [](const Demand::Moved& moved) {
        return static_cast<double>(moved.loaded_bytes) + static_cast<double>(moved.stored_bytes);
    };
    const Demand::Moved unlimited = demand.under(UINT64_MAX);
    const auto enough_bytes = static_cast<double>(unlimited.peak_bytes);
    const bool is_tight = place.budget_bytes > 0 && place.budget_bytes < enough_bytes;
    const Demand::Moved own = is_tight ? demand.under(static_cast<std::uint64_t>(place.budget_bytes)) : unlimited;
    place.least_loaded_bytes = static_cast<double>(own.loaded_bytes);
    if (!is_tight) {
        return;
    }
    const auto add = [&](double budget_bytes, const Demand::Moved& moved) {
        const double share = total_of(own) > 0 ? std::min(1.0, total_of(moved) / total_of(own)) : 1;
        place.larger.push_back({budget_bytes, static_cast<double>(moved.loaded_bytes), share});
    };
    for (const double factor : {1.5, 2.0, 4.0}) {
        if (const double budget_bytes = factor * place.budget_bytes; budget_bytes < enough_bytes) {
            add(budget_bytes, demand.under(static_cast<std::uint64_t>(budget_bytes)));
        }
    }
    add(enough_bytes, unlimited);
}

/// Takes up to `most_ns` from `from_ns`, and returns how much that was.
double take_up_to(double& from_ns, double most_ns) {
    const double taken_ns = std::max(0.0, std::min(from_ns, most_ns));
    from_ns -= taken_ns;
    return taken_ns;
}

double take_from_bodies(const Trace& trace, Analysis& analysis) {
    Losses& losses = analysis.losses;
    double copying_ns = 0;
    for (const Op& op : trace.ops) {
        copying_ns += op.on_core ? op.copy_ns : 0;
    }
    if (copying_ns < least_copying_share * trace.makespan_ns()) {
        return 0;
    }
    const double saved_ns = unlimited_makespan_ns(trace, analysis.pushers, losses) -
                            unlimited_makespan_ns(trace, analysis.pushers, losses, /*with_copies=*/false);
    const double busy_ns = take_up_to(losses.busy_ns, std::min(saved_ns, copying_ns / analysis.cores));
    return busy_ns + take_up_to(losses[Cause::dependencies], saved_ns - busy_ns);
}

double take_from_gpus(const Trace& trace, Losses& losses) {
    Periods periods;
    for (const Op& op : trace.ops) {
        if (op.stream != none) {
            periods.emplace_back(op.tail_ns, op.end_ns);
        }
    }
    const double working_ns = covered_ns(periods);
    for (const Span& span : trace.spans) {
        if (span.kind == Event::copy && trace.tracks[span.track].role == Role::stream) {
            periods.emplace_back(span.start_ns, span.end_ns);
        }
    }
    const double only_copying_ns = covered_ns(std::move(periods)) - working_ns;
    return take_up_to(losses[Cause::resource], take_up_to(losses.gpu_ns, only_copying_ns));
}

}  // namespace

std::string PlaceTraffic::name() const {
    if (device >= detail::first_gpu) {
        return "cuda:" + std::to_string(device - detail::first_gpu);
    }
    return device == 0 ? "host" : "device " + std::to_string(device);
}

std::vector<PlaceTraffic> find_traffic(const Trace& trace) {
    std::map<std::pair<Index, Index>, std::pair<PlaceTraffic, Periods>> found;
    for (const Span& span : trace.spans) {
        const auto count = [&](Index device, Index other, double PlaceTraffic::*bytes) {
            if (device != detail::trace::disk && (device != 0 || other == detail::trace::disk)) {
                auto& [place, periods] = found[{trace.tracks[span.track].process, device}];
                place.*bytes += span.size_bytes;
                periods.emplace_back(span.start_ns, span.end_ns);
            }
        };
        if (span.kind == Event::copy) {
            count(span.target, span.source, &PlaceTraffic::loaded_bytes);
            count(span.source, span.target, &PlaceTraffic::stored_bytes);
        }
    }
    for (const Track& track : trace.tracks) {
        const auto entry = found.find({track.process, track.device});
        if (track.role == Role::budget_bytes && entry != found.end() && !track.samples.empty()) {
            double& budget_bytes = entry->second.first.budget_bytes;
            budget_bytes = std::max(budget_bytes, std::ranges::max_element(track.samples, {}, &Sample::value)->value);
        }
    }
    const std::optional<Pieces> pieces = found.empty() ? std::nullopt : cut_into_pieces(trace);
    std::vector<PlaceTraffic> places;
    places.reserve(found.size());
    for (auto& [key, entry] : found) {
        PlaceTraffic& place = places.emplace_back(std::move(entry.first));
        std::tie(place.process, place.device) = key;
        place.moving_ns = covered_ns(std::move(entry.second));
        if (pieces && places.size() <= max_forecast_places) {
            try_budgets(place, demand_on(place, trace, *pieces));
        }
    }
    return places;
}

void blame_traffic(const Trace& trace, Analysis& analysis) {
    double moving_ns = 0;
    for (const PlaceTraffic& place : analysis.traffic) {
        moving_ns += place.moving_ns;
    }
    if (moving_ns <= 0) {
        return;
    }
    Losses& losses = analysis.losses;
    double& lost_ns = losses[Cause::data];
    lost_ns = take_from_bodies(trace, analysis) + take_from_gpus(trace, losses);
    // Beyond the time of the copies, operations waited for room that others held.
    lost_ns += take_up_to(losses[Cause::budget], moving_ns - lost_ns);
    for (PlaceTraffic& place : analysis.traffic) {
        place.lost_ns = lost_ns * place.moving_ns / moving_ns;
        for (LargerBudget& larger : place.larger) {
            const double left_ns = trace.makespan_ns() - place.lost_ns * (1 - larger.traffic_share);
            larger.speedup = std::max(1.0, trace.makespan_ns() / std::max(left_ns, 1.0));
        }
    }
}

}  // namespace rwflow::report
