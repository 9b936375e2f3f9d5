#include "tools/commands/report/analysis.hpp"

#include <algorithm>
#include <functional>
#include <unordered_map>

namespace rwflow::report {
namespace {

void find_memory(const Trace& trace, Analysis& analysis) {
    const auto peak = [](const Track& track) {
        return track.samples.empty() ? 0 : std::ranges::max_element(track.samples, {}, &Sample::value)->value;
    };
    std::unordered_map<std::uint64_t, double> budgets;
    const auto device_of = [](const Track& track) { return std::uint64_t{track.process} << 32U | track.device; };
    for (const Track& track : trace.tracks) {
        if (track.role == Role::budget_bytes) {
            budgets[device_of(track)] = peak(track);
        }
    }
    std::pair<double, double> fullest{0, 0};
    for (const Track& track : trace.tracks) {
        if (track.role == Role::live_bytes) {
            const double budget = budgets[device_of(track)];
            const std::pair fullness{budget > 0 ? peak(track) / budget : 0, peak(track)};
            if (fullness > fullest) {
                fullest = fullness;
                analysis.peak_bytes = fullness.second;
                analysis.budget_bytes = budget;
            }
        }
    }
}

double find_preempted_share(const Trace& trace, const Losses& losses) {
    std::vector<double> body_ns(trace.tracks.size());
    std::ranges::transform(trace.tracks, body_ns.begin(), &Track::body_ns);
    for (const Span& span : trace.spans) {
        body_ns[span.track] += span.kind == Event::loop && !span.in_body ? span.end_ns - span.start_ns : 0;
    }
    double all_ns = 0;
    double queued_ns = 0;
    for (Index track = 0; track < trace.tracks.size(); ++track) {
        if (trace.tracks[track].role == Role::worker) {
            all_ns += body_ns[track];
            // An idle worker queues for a CPU too. Only what its CPU time leaves unexplained was surely in a body.
            queued_ns += std::clamp(body_ns[track] - trace.tracks[track].cpu_ns, 0.0, trace.tracks[track].queued_ns);
        }
    }
    // What more workers than cores cost each other is `crowding`, and does not count twice.
    return all_ns > 0 ? std::clamp(1 - (1 - queued_ns / all_ns) * losses.crowding, 0.0, 0.99) : 0;
}

void measure_gaps(const Trace& trace, Pusher& pusher, std::vector<std::pair<double, double>>& away) {
    std::sort(away.begin(), away.end());
    auto next = away.begin();
    double now_ns = trace.ops[pusher.ops.front()].push_ns;
    for (const Index op : pusher.ops) {
        const double push_ns = trace.ops[op].push_ns;
        double gap_ns = 0;
        for (; next != away.end() && next->first < push_ns; ++next) {
            gap_ns += std::max(0.0, next->first - now_ns);
            now_ns = std::max(now_ns, next->second);
        }
        gap_ns += std::max(0.0, push_ns - now_ns);
        now_ns = std::max(now_ns, push_ns);
        pusher.gaps_ns.push_back(gap_ns);
        pusher.own_ns += gap_ns;
    }
    pusher.preempted_share =
        pusher.own_ns > 0 ? std::min(1.0, trace.tracks[pusher.track].queued_ns / pusher.own_ns) : 0;
}

}  // namespace

double median(std::vector<double> values) {
    if (values.empty()) {
        return 0;
    }
    const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
    std::nth_element(values.begin(), middle, values.end());
    return *middle;
}

std::string pattern_of(const std::string& name) {
    std::string pattern;
    bool in_number = false;
    for (const char letter : name) {
        const bool digit = (letter >= '0' && letter <= '9') || letter == '#';
        if (!digit || !in_number) {
            pattern += digit ? '#' : letter;
        }
        in_number = digit;
    }
    return pattern;
}

Kinds find_kinds(const Trace& trace, const CriticalPath& path) {
    Kinds kinds{.list = {}, .of_site = std::vector<Index>(trace.sites.size(), none)};
    std::unordered_map<std::string, Index> by_pattern;
    for (Index op = 0; op < trace.ops.size(); ++op) {
        Index& index = kinds.of_site[trace.ops[op].site];
        if (index == none) {
            const std::string& name = trace.name_of(op);
            const bool unnamed = trace.location_of(op) == name;  // It is called after its line.
            const auto [entry, added] =
                by_pattern.try_emplace(unnamed ? name : pattern_of(name), static_cast<Index>(kinds.list.size()));
            index = entry->second;
            if (added) {
                kinds.list.push_back({.name = name, .longest = op});
            } else if (kinds.list[index].name != name) {
                kinds.list[index].name = entry->first;
            }
        }
        Kind& kind = kinds.list[index];
        ++kind.ops;
        kind.cost_ns += trace.ops[op].cost_ns() + trace.ops[op].help_ns;
        kind.longest = trace.ops[op].cost_ns() > trace.ops[kind.longest].cost_ns() ? op : kind.longest;
    }
    for (const Index op : path.ops) {
        kinds.list[kinds.of_site[trace.ops[op].site]].critical_ns += trace.ops[op].cost_ns();
    }

    std::ranges::stable_sort(kinds.list, std::greater{}, &Kind::cost_ns);
    std::vector<Index> place(kinds.list.size());
    for (Index index = 0; index < kinds.list.size(); ++index) {
        place[kinds.of_site[trace.ops[kinds.list[index].longest].site]] = index;
    }
    for (Index& index : kinds.of_site) {
        index = index == none ? 0 : place[index];
    }
    return kinds;
}

std::vector<Pusher> find_pushers(const Trace& trace) {
    std::vector<std::vector<std::pair<double, Index>>> pushes(trace.tracks.size());
    for (Index op = 0; op < trace.ops.size(); ++op) {
        if (trace.ops[op].parent == none && trace.ops[op].pusher != none) {
            pushes[trace.ops[op].pusher].emplace_back(trace.ops[op].push_ns, op);
        }
    }
    std::vector<Pusher> by_track(trace.tracks.size());
    std::vector<std::vector<std::pair<double, double>>> away(trace.tracks.size());
    for (Index index = 0; index < trace.spans.size(); ++index) {
        const Span& span = trace.spans[index];
        if (!span.in_body && (span.kind == Event::wait || span.kind == Event::throttle)) {
            by_track[span.track].waits.push_back(index);
            away[span.track].emplace_back(span.start_ns, span.end_ns);
        } else if (span.kind == Event::resumed && !pushes[span.track].empty()) {
            away[span.track].emplace_back(span.start_ns, span.end_ns);
        }
    }
    for (const Op& op : trace.ops) {
        if (!pushes[op.track].empty()) {
            away[op.track].emplace_back(op.start_ns, op.return_ns);
        }
    }
    std::vector<Pusher> pushers;
    for (Index track = 0; track < trace.tracks.size(); ++track) {
        if (!pushes[track].empty()) {
            Pusher& pusher = pushers.emplace_back(std::move(by_track[track]));
            pusher.track = track;
            std::stable_sort(pushes[track].begin(), pushes[track].end());
            for (const auto& [time_ns, op] : pushes[track]) {
                pusher.ops.push_back(op);
            }
            measure_gaps(trace, pusher, away[track]);
        }
    }
    return pushers;
}

Analysis::Analysis(const Trace& trace)
    : path{find_critical_path(trace)},
      kinds{find_kinds(trace, path)},
      pushers{find_pushers(trace)},
      losses{find_losses(trace, path, pushers)},
      traffic{find_traffic(trace)},
      preempted_share{find_preempted_share(trace, losses)} {
    for (const Process& process : trace.processes) {
        cores += process.cores();
    }
    find_hidden_limits(trace, *this);
    predictions = forecast(trace, path, pushers, losses);
    excuse_harmless_sleep(trace, *this);
    std::vector<double> costs_ns(trace.ops.size());
    std::ranges::transform(trace.ops, costs_ns.begin(), &Op::cost_ns);
    for (const Kind& kind : kinds.list) {
        work_ns += kind.cost_ns;
    }
    median_cost_ns = median(std::move(costs_ns));
    find_memory(trace, *this);
}

}  // namespace rwflow::report
