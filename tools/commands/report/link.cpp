// Rebuilds the dependency graph from the accesses, by the engine's rules 1 and 3.
#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "engine/base/text.hpp"
#include "engine/graph/precedence.hpp"
#include "engine/observe/region_words.hpp"
#include "tools/cli/wording.hpp"
#include "tools/commands/report/messages.hpp"
#include "tools/commands/report/trace.hpp"

namespace rwflow::report {
namespace {

bool is_for_engine(const Span& span) { return span.kind == Event::wait || span.kind == Event::awaits; }

void label_processes(Trace& trace) {
    std::set<std::int64_t> ranks;
    std::map<std::pair<std::uint64_t, std::int64_t>, const Process*> seen;
    for (const Process& process : trace.processes) {
        ranks.insert(process.rank);
        if (const auto [entry, added] = seen.try_emplace({process.wall_clock_ns, process.rank}, &process); !added) {
            throw std::invalid_argument{"cannot merge " + detail::quote(entry->second->path) + " and " +
                                        detail::quote(process.path) + ": they are the same trace. Give it once."};
        }
    }
    const bool ranked = ranks.size() == trace.processes.size() && !ranks.contains(-1);
    for (Process& process : trace.processes) {
        process.label = ranked ? "rank " + std::to_string(process.rank)
                               : detail::printable(process.path.substr(process.path.rfind('/') + 1));
    }
}

void align_clocks(Trace& trace) {
    constexpr std::uint64_t day_ns = std::uint64_t{86'400} * 1'000'000'000;
    const auto [first, last] = std::ranges::minmax_element(trace.processes, {}, &Process::wall_clock_ns);
    if (last->wall_clock_ns - first->wall_clock_ns > day_ns) {
        throw std::invalid_argument{"cannot merge " + detail::quote(first->path) + " and " + detail::quote(last->path) +
                                    ": they start more than a day apart. Give the traces of one run."};
    }
    const auto shift = [&, origin = first->wall_clock_ns](Index process, auto&... times) {
        ((times += static_cast<double>(trace.processes[process].wall_clock_ns - origin)), ...);
    };
    std::vector<std::pair<double, double>> extents(trace.processes.size(), {1e300, 0});
    for (Op& op : trace.ops) {
        const Index process = trace.process_of(op);
        shift(process, op.push_ns, op.ready_ns, op.held_ns, op.start_ns, op.return_ns, op.tail_ns, op.end_ns);
        extents[process] = {std::min(extents[process].first, op.push_ns), std::max(extents[process].second, op.end_ns)};
    }
    for (Span& span : trace.spans) {
        shift(trace.tracks[span.track].process, span.start_ns, span.end_ns);
    }
    for (Switch& each : trace.switches) {
        shift(each.process, each.time_ns);
    }
    for (Track& track : trace.tracks) {
        for (Sample& sample : track.samples) {
            shift(track.process, sample.time_ns);
        }
    }
    std::erase_if(extents, [](const auto& extent) { return extent.first > extent.second; });
    if (!extents.empty() && std::ranges::max(extents, {}, &std::pair<double, double>::first).first >
                                std::ranges::min(extents, {}, &std::pair<double, double>::second).second) {
        trace.warnings.emplace_back(
            "Some of the traces do not overlap in time. Are they of one run, and do the machines' clocks agree?");
    }
}

/// The operations, by process and then in the order of their pushes.
std::vector<Index> push_order(const Trace& trace) {
    std::vector<std::tuple<Index, std::uint64_t, Index>> keys;
    keys.reserve(trace.ops.size());
    for (Index op = 0; op < trace.ops.size(); ++op) {
        keys.emplace_back(trace.process_of(trace.ops[op]), trace.ops[op].id, op);
    }
    std::stable_sort(keys.begin(), keys.end());
    std::vector<Index> order(keys.size());
    std::ranges::transform(keys, order.begin(), [](const auto& key) { return std::get<2>(key); });
    return order;
}

/// Sorts the operations by their starts, but one that awaits another rank after what it awaits.
void sort_by_start(Trace& trace, std::vector<Index>& pushes, std::vector<Message>& messages) {
    struct Key {
        double time_ns;
        Index op;
    };
    std::vector<double> delayed(messages.empty() ? 0 : trace.ops.size());
    for (const Message& message : messages) {
        delayed[message.waiter] = trace.ops[message.awaited].start_ns + 0.5;
    }
    std::vector<Key> keys;
    keys.reserve(pushes.size());
    for (const Index op : pushes) {
        keys.push_back({std::max(trace.ops[op].start_ns, delayed.empty() ? 0 : delayed[op]), op});
    }
    std::ranges::stable_sort(keys, {}, &Key::time_ns);

    std::vector<Index> place(keys.size());
    std::vector<Op> ops;
    ops.reserve(keys.size());
    for (const Key& key : keys) {
        place[key.op] = static_cast<Index>(ops.size());
        ops.push_back(trace.ops[key.op]);
    }
    for (Index op = 0; op < ops.size(); ++op) {
        Index& parent = ops[op].parent;
        parent = parent != none && place[parent] < op ? place[parent] : none;
    }
    trace.ops = std::move(ops);
    for (Index& op : pushes) {
        op = place[op];
    }
    for (Span& span : trace.spans) {
        span.op = span.op != none ? place[span.op] : none;
    }
    for (Message& message : messages) {
        message = {place[message.awaited], place[message.waiter]};
    }
}

class Linker {
public:
    explicit Linker(Trace& trace)
        : trace_{trace},
          precedence_{{.with_sources = true,
                       .crowds = {{.kept = 32,
                                   .passes = 8,
                                   .is_later =
                                       [&ops = trace.ops](Index one, Index other) {
                                           return std::pair{ops[one].end_ns, one} > std::pair{ops[other].end_ns, other};
                                       }}}}},
          wraps_(trace.wraps.empty() ? 0 : trace.variables.size()),
          users_(trace.variables.size(), none) {
        for (const Wrap& wrap : trace.wraps) {
            wraps_[wrap.variable] = &wrap;
            precedence_.place(wrap.variable, space_of(wrap), region_at(wrap.region));
        }
        for (auto op = static_cast<Index>(trace.ops.size()); op-- > 0;) {
            for (const Use& use : trace.ops[op].uses.of(trace.uses)) {
                if (use.mode == Mode::commute) {
                    commutes_[bytes_of(use)].emplace_back(op, use.variable);
                }
            }
        }
    }

    /// In push order.
    void add(Index pushed) {
        for (Use use : trace_.ops[pushed].uses.of(trace_.uses)) {
            Index op = pushed;
            auto mode = static_cast<AccessMode>(use.mode);
            // Commutes run one at a time, so they count as writers in the order in which they did.
            if (use.mode == Mode::commute) {
                auto& left = commutes_[bytes_of(use)];
                std::tie(op, use.variable) = left.back();
                left.pop_back();
                mode = AccessMode::write;
            }
            const auto follow = [&](std::span<const Index> earlier) {
                std::ranges::for_each(earlier, [&](Index each) { connect(each, op, use); });
            };
            if (use.region == none) {
                precedence_.add(op, use.variable, nullptr, mode, follow);
            } else {
                const Region region = region_at(use.region);
                precedence_.add(op, use.variable, &region, mode, follow);
            }
            const bool replaces_all = use.region == none && mode != AccessMode::read;
            prepend(users_[use.variable], op, use.variable, replaces_all);
            if (const Wrap* wrap = wrap_of(use.variable)) {
                prepend(users_of_wraps_.try_emplace(wrap->process, none).first->second, op, use.variable, false);
            }
        }
    }

    void split(const Split& split) {
        precedence_.cut(split.source, split.variable);
        users_[split.variable] = users_[split.source];
    }

    /// Of the last users of the variable, or of wraps that overlap it, the one that ended last within the wait.
    void resolve(Span& wait) {
        const auto consider = [&](Index node, auto&& is_related) {
            // Only the latest, or a wait after each of many readers would cost their square.
            for (int left = 256; node != none && left > 0; node = nodes_[node].next, --left) {
                const double end_ns = trace_.ops[nodes_[node].op].end_ns;
                if (end_ns <= wait.end_ns && (wait.releaser == none || end_ns > trace_.ops[wait.releaser].end_ns) &&
                    is_related(nodes_[node].variable)) {
                    wait.releaser = nodes_[node].op;
                }
            }
        };
        consider(users_[wait.variable], [](Index /*variable*/) { return true; });
        if (const Wrap* wrap = wrap_of(wait.variable); wrap != nullptr && users_of_wraps_.contains(wrap->process)) {
            consider(users_of_wraps_[wrap->process], [&, bytes = region_at(wrap->region)](Index other) {
                return bytes.overlaps(region_at(wraps_[other]->region));
            });
        }
    }

    void connect(Index from, Index to, Use use) {
        if (from >= to) {  // Also `none`. Otherwise only a damaged trace, or an operation that ran before it.
            return;
        }
        if (found_.size() == max_entries) {
            throw std::invalid_argument{"cannot report on more than " + cli::grouped(max_entries) +
                                        " dependencies. Trace a shorter run."};
        }
        found_.push_back({to, {from, use.variable, use.mode}});
    }

    /// Keeps one edge for each pair of operations: one through which data flows, if there is any.
    void finish() {
        std::vector<Range>& into = trace_.edges_into;
        into.resize(trace_.ops.size());
        for (const Found& each : found_) {
            ++into[each.to].count;
        }
        Index total = 0;
        for (Range& range : into) {
            range.first = total;
            total += std::exchange(range.count, 0);
        }
        std::vector<Edge>& edges = trace_.edges;
        edges.resize(total);
        for (const Found& each : found_) {
            edges[into[each.to].first + into[each.to].count++] = each.edge;
        }
        Index kept = 0;
        for (Range& range : into) {
            const auto begin = edges.begin() + range.first;
            const auto end = begin + range.count;
            std::sort(begin, end, [](const Edge& a, const Edge& b) {
                return std::tie(a.from, a.mode, a.variable) < std::tie(b.from, b.mode, b.variable);
            });
            range = {kept, 0};
            for (auto edge = begin; edge != end; ++edge) {
                if (range.count == 0 || edges[kept - 1].from != edge->from) {
                    edges[kept++] = *edge;
                    ++range.count;
                }
            }
        }
        edges.resize(kept);
    }

private:
    using Region = detail::Region;
    /// Equal for the accesses to one region.
    using Bytes = std::pair<std::uint64_t, Region>;

    /// One user of a variable. The lists are never changed, so a variable that is cut from another shares them.
    struct Node {
        Index op;
        Index variable;
        Index next;
    };
    struct Found {
        Index to;
        Edge edge;
    };

    static std::uint64_t space_of(const Wrap& wrap) { return std::uint64_t{none} + wrap.process; }
    [[nodiscard]] const Wrap* wrap_of(Index variable) const { return wraps_.empty() ? nullptr : wraps_[variable]; }
    [[nodiscard]] Region region_at(Index place) const {
        auto words = std::span<const std::uint64_t>{trace_.region_words}.subspan(place);
        return detail::trace::take_region(words);
    }
    [[nodiscard]] Bytes bytes_of(Use use) const {
        if (const Wrap* wrap = wrap_of(use.variable)) {
            return {space_of(*wrap), region_at(use.region != none ? use.region : wrap->region)};
        }
        return {use.variable, use.region != none ? region_at(use.region) : Region{}};
    }

    void prepend(Index& list, Index op, Index variable, bool replaces_all) {
        nodes_.push_back({op, variable, replaces_all ? none : list});
        list = static_cast<Index>(nodes_.size() - 1);
    }

    Trace& trace_;
    detail::Precedence<Index> precedence_;
    std::vector<const Wrap*> wraps_;  // By variable, if there are any.
    /// The operations that are still to be added, each with its variable. The one that ran first is at the back.
    std::map<Bytes, std::vector<std::pair<Index, Index>>> commutes_;
    std::vector<Index> users_;               // By variable: since its last writer.
    std::map<Index, Index> users_of_wraps_;  // By process.
    std::vector<Node> nodes_;
    std::vector<Found> found_;
};

void find_edges(Trace& trace, const std::vector<Index>& pushes, const std::vector<Message>& messages) {
    std::ranges::stable_sort(trace.splits, {}, [](const Split& split) { return std::pair{split.process, split.id}; });
    std::vector<Span*> waits;
    for (Span& span : trace.spans) {
        if (is_for_engine(span) && span.variable != none) {
            waits.push_back(&span);
        }
    }
    const auto place = [&](const Span* wait) { return std::pair{trace.tracks[wait->track].process, wait->start_ns}; };
    std::ranges::stable_sort(waits, {}, place);

    Linker linker{trace};
    auto split = trace.splits.begin();
    auto wait = waits.begin();
    for (const Index index : pushes) {
        const Op& op = trace.ops[index];
        const Index process = trace.process_of(op);
        for (; split != trace.splits.end() && std::pair{split->process, split->id} <= std::pair{process, op.id};
             ++split) {
            linker.split(*split);
        }
        for (; wait != waits.end() && place(*wait) < std::pair{process, op.push_ns}; ++wait) {
            linker.resolve(**wait);
        }
        linker.add(index);
    }
    for (; wait != waits.end(); ++wait) {
        linker.resolve(**wait);
    }
    for (const Message& message : messages) {
        linker.connect(message.awaited, message.waiter, {none, Mode::read});
    }
    linker.finish();
}

/// A wait for everything, or for room to push, is ended by whichever operation ends last before it does.
void resolve_other_waits(Trace& trace) {
    std::vector<std::tuple<Index, double, Index>> ends;
    ends.reserve(trace.ops.size());
    for (Index op = 0; op < trace.ops.size(); ++op) {
        ends.emplace_back(trace.process_of(trace.ops[op]), trace.ops[op].end_ns, op);
    }
    std::stable_sort(ends.begin(), ends.end());
    for (Span& span : trace.spans) {
        if (span.kind == Event::throttle || (is_for_engine(span) && span.variable == none)) {
            const Index process = trace.tracks[span.track].process;
            const auto after = std::upper_bound(ends.begin(), ends.end(), std::tuple{process, span.end_ns, none});
            if (after != ends.begin() && std::get<0>(after[-1]) == process) {
                span.releaser = std::get<2>(after[-1]);
            }
        }
    }
}

std::pair<Index, double> place_of(const Pause& pause) { return {pause.op, pause.end_ns}; }

void find_pauses(Trace& trace) {
    for (const Span& span : trace.spans) {
        if (span.op == none || !(is_for_engine(span) || span.kind == Event::memory_wait)) {
            continue;
        }
        // The trace does not say who is in a group, so there only the body's own pushes are believed.
        const Index op = span.op;
        const double start_ns = span.end_ns - span.paused_ns;
        const bool known = span.releaser != none && span.releaser != op && trace.ops[span.releaser].end_ns > start_ns &&
                           (span.variable != none || trace.ops[span.releaser].parent == op);
        trace.pauses.push_back({op, known ? span.releaser : none, start_ns, span.end_ns});
    }
    std::ranges::stable_sort(trace.pauses, {}, place_of);
}

}  // namespace

Index Trace::last_pause(Index op, double time_ns) const {
    const auto after = std::ranges::upper_bound(pauses, std::pair{op, time_ns}, {}, place_of);
    return after != pauses.begin() && after[-1].op == op ? static_cast<Index>(after - pauses.begin() - 1) : none;
}

void link(Trace& trace) {
    if (trace.processes.size() > 1) {
        label_processes(trace);
        align_clocks(trace);
    }
    std::vector<Index> pushes = push_order(trace);
    std::vector<Message> messages = match_messages(trace, pushes);
    sort_by_start(trace, pushes, messages);
    std::ranges::stable_sort(trace.spans, {}, &Span::start_ns);
    std::ranges::stable_sort(trace.switches, {}, &Switch::time_ns);
    for (Track& track : trace.tracks) {
        std::ranges::stable_sort(track.samples, {}, &Sample::time_ns);
    }
    find_edges(trace, pushes, messages);
    resolve_other_waits(trace);
    find_pauses(trace);
    if (!trace.ops.empty()) {
        trace.start_ns = std::ranges::min_element(trace.ops, {}, &Op::push_ns)->push_ns;
        trace.end_ns = std::ranges::max_element(trace.ops, {}, &Op::end_ns)->end_ns;
    }
}

}  // namespace rwflow::report
