// Builds the model of a run from the events of its trace.
#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <unordered_map>

#include "engine/base/text.hpp"
#include "engine/observe/region_words.hpp"
#include "tools/cli/progress.hpp"
#include "tools/cli/wording.hpp"
#include "tools/commands/report/records.hpp"
#include "tools/commands/report/trace.hpp"

namespace rwflow::report {
namespace {

using detail::printable;

constexpr std::size_t max_tracks = 1'000'000;
constexpr std::uint64_t first_gpu = 32;
constexpr int usual_blocking_threads = 16;  // For a trace that does not tell.

std::string why_no_trace(std::string_view start) {
    const std::string advice = " To record one, run the program with RWFLOW_TRACE=FILE.";
    if (start.empty()) {
        return "it is empty, and so not a trace." + advice;
    }
    if (const std::size_t first = start.find_first_not_of(" \t\r\n\xef\xbb\xbf");
        first != std::string_view::npos && (start[first] == '{' || start[first] == '[')) {
        return "it is JSON, not an rwflow trace. For a workflow or a PyTorch trace, record one with rwflow run FILE "
               "--trace OUT.";
    }
    return "it is not an rwflow trace, since it does not start with a trace's header." + advice;
}

class Reader {
public:
    Reader(const std::string& path, Trace& trace)
        : trace_{trace},
          path_{path},
          process_{static_cast<Index>(trace.processes.size())},
          first_op_{trace.ops.size()} {}

    void read() {
        Packets packets{path_};
        const std::string start{packets.waiting().substr(0, 64)};
        const auto intern = [this](std::string_view message) { add_interned(message); };
        Record header;
        if (!find_header(packets, header, intern)) {
            throw std::invalid_argument{why_no_trace(start)};
        }
        add_process(header);

        cli::Progress progress{"reading"};
        const auto size = static_cast<double>(packets.plain_size());
        std::string stop = "was cut short, as by a crash or a copy made too early";
        std::uint64_t offset = packets.offset();
        try {
            std::size_t count = 0;
            for (std::string_view packet; packets.next(packet); offset = packets.offset()) {
                Record record;
                record.read_packet(packet, intern);
                if (record.is(Event::header)) {
                    throw std::invalid_argument{"it holds several traces. Give each as a file of its own."};
                }
                add(record);
                if (++count % 4096 == 0) {
                    check_limits();
                    progress.show(static_cast<double>(offset), size > 0 ? size : static_cast<double>(max_trace_bytes));
                }
            }
        } catch (const Damaged&) {
            stop = "is damaged from byte " + cli::grouped(offset) + " on";
        }
        finish();
        if (!has_footer_) {
            trace_.complete = false;
            trace_.warnings.push_back((path_ == "-" ? "The trace" : detail::quote(path_)) + ' ' + stop +
                                      ". The report covers the operations that had started by then.");
        }
    }

private:
    /// A slice that has begun.
    struct Open {
        Event kind;   // `header` for one that is of no interest.
        Index index;  // In the operations, the spans or `later_`.
        double start_ns;
    };

    struct Thread {
        std::vector<Open> open;
        std::vector<Index> bodies;  // The operations among those.
        Index running = none;       // The one that is not waiting, and
        double since_ns = 0;        // since when.
    };

    /// What happens to an operation after its body, and names it by id.
    struct Later {
        std::uint64_t id;
        Event kind;
        Index track_or_text;
        double start_ns;
        double end_ns;
        bool ended;
    };

    using Numbers = std::unordered_map<std::uint64_t, Index>;

    /// The index that a number of this file has in `list`. A new number gets a new element.
    template <class Element>
    static Index index_in(std::vector<Element>& list, Numbers& numbers, std::uint64_t number) {
        const auto [entry, added] = numbers.try_emplace(number, static_cast<Index>(list.size()));
        if (added) {
            list.emplace_back();
        }
        return entry->second;
    }

    Index track(std::uint64_t uuid) {
        const Index index = index_in(trace_.tracks, tracks_, uuid);
        trace_.tracks[index].process = process_;
        threads_.resize(trace_.tracks.size());
        return index;
    }
    Index site(std::uint64_t iid) { return index_in(trace_.sites, sites_, iid); }
    Index variable(std::uint64_t number) { return index_in(trace_.variables, variables_, number); }
    Index resource(std::uint64_t number) { return index_in(trace_.resources, resources_, number); }
    Index text(std::string_view value) {
        if (trace_.texts.empty() || trace_.texts.back() != value) {
            trace_.texts.push_back(printable(value));
        }
        return static_cast<Index>(trace_.texts.size() - 1);
    }

    /// Takes a region off the front of the list, and returns its place among the trace's.
    Index region(std::string_view& list) {
        using detail::Region;
        constexpr std::uint64_t max_bytes = std::uint64_t{1} << 59;  // So that a sum of eight cannot overflow.
        const std::uint64_t rank = take_varint(list);
        const std::uint64_t first = take_varint(list);
        const std::uint64_t run_bytes = take_varint(list);
        if (rank > Region::max_axes || first > max_bytes || run_bytes > max_bytes) {
            throw Damaged{};
        }
        std::array<Region::Dimension, Region::max_axes> view{};
        for (Region::Dimension& dimension : std::span{view}.first(rank)) {
            const std::uint64_t stride_bytes = take_varint(list);
            const std::uint64_t count = take_varint(list);
            if (stride_bytes == 0 || count == 0 || count > max_bytes / stride_bytes) {
                throw Damaged{};
            }
            dimension = {static_cast<std::ptrdiff_t>(stride_bytes), count};
        }
        const Region made = Region::box(first, run_bytes, std::span{view}.first(rank));
        const std::size_t place = trace_.region_words.size();
        trace_.region_words.resize(place + detail::trace::region_words(made.rank));
        detail::trace::put_region(&trace_.region_words[place], made);
        return static_cast<Index>(place);
    }

    void check_limits() const {
        if (trace_.ops.size() > max_ops) {
            throw std::invalid_argument{"it has more than " + cli::grouped(max_ops) +
                                        " operations, which is the limit. Report on its start: head -c 1G TRACE | "
                                        "rwflow report -"};
        }
        if (std::max({trace_.uses.size(), trace_.claims.size(), trace_.spans.size(), trace_.sites.size(),
                      trace_.variables.size(), later_.size(), looks_.size(), trace_.region_words.size() / 4}) >
                max_entries ||
            trace_.tracks.size() > max_tracks) {
            throw std::invalid_argument{"it has more than " + cli::grouped(max_entries) + " accesses or events, or " +
                                        cli::grouped(max_tracks) + " tracks, which is the limit. Trace a shorter run."};
        }
    }

    void add_process(const Record& header) {
        if (header[field::version] > detail::trace::format_version) {
            throw std::invalid_argument{"its format has version " + std::to_string(header[field::version]) +
                                        ", and this rwflow reads up to version " +
                                        std::to_string(detail::trace::format_version) + ". Use a newer rwflow."};
        }
        trace_.processes.push_back(
            {.path = path_,
             .program = printable(header.text),
             .rank = header.ranked ? static_cast<std::int64_t>(header[field::rank] % none) : -1,
             .wall_clock_ns = header[field::wall_clock_ns],
             .workers = header.cpus(field::workers),
             .threaded = header[field::schedule] == 0,
             .granted_cpus = header.cpus(field::granted_cpus),
             .machine_cpus = std::max(header.cpus(field::machine_cpus), header.cpus(field::granted_cpus)),
             .quota_cpus = static_cast<double>(header[field::quota_millicpus]) / 1000,
             .max_pending_ops = header[field::max_pending_ops],
             .blocking_threads =
                 header[field::blocking_threads] != 0 ? header.cpus(field::blocking_threads) : usual_blocking_threads,
             .has_interpreter = header[field::interpreter] != 0});
    }

    void add_interned(std::string_view message) {
        for (Fields entries{message}; entries.next();) {
            const bool is_name = entries.number() == proto::interned::event_names;
            if (!is_name && entries.number() != proto::interned::source_locations) {
                continue;
            }
            std::uint64_t iid = 0;
            std::uint64_t line = 0;
            std::string_view value;
            for (Fields fields{entries.bytes()}; fields.next();) {
                iid = fields.number() == proto::interned::iid ? fields.value() : iid;
                line = fields.number() == proto::interned::line ? fields.value() : line;
                value = fields.number() == proto::interned::text ? fields.bytes() : value;
            }
            // A new site even for a known id: earlier operations keep the old meaning.
            const Index known = site(iid);
            if (is_name && !trace_.sites[known].name.empty()) {
                sites_.erase(iid);
            }
            Site& entry = trace_.sites[site(iid)];
            if (is_name) {
                entry.name = printable(value);
            } else {
                entry.location = location(value, line);
            }
        }
    }

    Index location(std::string_view file, std::uint64_t line) {
        key_.assign(file).append(1, ':').append(std::to_string(line));
        const auto [entry, added] = locations_.try_emplace(key_, static_cast<Index>(trace_.locations.size()));
        if (added) {
            trace_.locations.push_back(printable(key_));
        }
        return entry->second;
    }

    void add(const Record& record) {
        if (record.type == proto::event::slice_begin) {
            begin(record);
        } else if (record.type == proto::event::slice_end) {
            end(track(record.track), record.time(), true);
        } else if (record.type == proto::event::counter) {
            trace_.tracks[track(record.track)].samples.push_back(
                {record.time(), static_cast<double>(std::min(record.counter, max_time_ns))});
        } else if (record.ours) {
            add_instant(record);
        }
        last_ns_ = std::max(last_ns_, record.time());
    }

    void add_instant(const Record& record) {
        if (record.is(Event::track)) {
            Track& described = trace_.tracks[track(record[field::id])];
            described.name = printable(record.text);
            described.role = static_cast<Role>(std::min<std::uint64_t>(record[field::role], UINT8_MAX));
            described.index = static_cast<Index>(record[field::index]);
            described.device = static_cast<Index>(record[field::device]);
        } else if (record.is(Event::variable)) {
            const Index index = variable(record[field::variable]);
            if (record[field::source] != 0) {
                trace_.splits.push_back({process_, record[field::id], index, variable(record[field::source])});
            }
            if (std::string_view list = record.addresses; !list.empty()) {
                trace_.wraps.push_back({process_, index, region(list)});
            }
            if (!record.text.empty()) {
                trace_.variables[index] = printable(record.text);
            }
        } else if (record.is(Event::resource)) {
            const auto units = static_cast<Index>(std::clamp<std::uint64_t>(record[field::units], 1, INT32_MAX));
            const Index index = resource(record[field::resource]);
            trace_.resources[index] = {printable(record.text), units};
        } else if (record.is(Event::failed) || record.is(Event::skipped)) {
            const Event kind = record.is(Event::failed) ? Event::failed : Event::skipped;
            later_.push_back({record[field::id], kind, text(record.text), record.time(), record.time(), true});
        } else if (record.is(Event::thread_times)) {
            Track& timed = trace_.tracks[track(record[field::id])];
            timed.cpu_ns = static_cast<double>(record[field::cpu_ns]);
            timed.queued_ns = static_cast<double>(record[field::queued_ns]);
        } else if (record.is(Event::thread_state)) {
            const auto state = std::min(record[field::state], static_cast<std::uint64_t>(ThreadState::asleep));
            looks_.push_back({track(record[field::id]), record.time(), static_cast<ThreadState>(state)});
        } else if (record.is(Event::footer)) {
            trace_.processes.back().stalled_ns = static_cast<double>(record[field::stalled_ns]);
            has_footer_ = true;
        }
    }

    Index add_op(const Record& record, Index on) {
        Op op{.id = record[field::id],
              .push_ns = record.before(field::since_push_ns),
              .ready_ns = std::max(record.before(field::since_ready_ns), record.before(field::since_push_ns)),
              .held_ns = record.before(field::since_held_ns),
              .start_ns = record.time(),
              .site = site(record.name),
              .track = on,
              .pusher = record[field::pusher] != 0 ? track(record[field::pusher]) : none,
              .uses = {static_cast<Index>(trace_.uses.size()), 0},
              .resources = {static_cast<Index>(trace_.claims.size()), 0},
              .hold = record[field::held_by] <= 3 ? static_cast<Hold>(record[field::held_by]) : Hold::none,
              .status = record[field::ends_later] != 0 ? Status::unfinished : Status::ok,
              .on_core = record[field::device] < first_gpu && record[field::lane] != 1,
              .on_lane = record[field::lane] == 1};
        for (std::string_view list = record.accesses; !list.empty(); ++op.uses.count) {
            const std::uint64_t access = take_varint(list);
            trace_.uses.push_back({variable(access / 4), static_cast<Mode>(access % 4)});
        }
        for (std::string_view list = record.regions; !list.empty();) {
            const std::uint64_t access = take_varint(list);
            if (access >= op.uses.count) {
                throw Damaged{};
            }
            trace_.uses[op.uses.first + access].region = region(list);
        }
        for (std::string_view list = record.resources; !list.empty(); ++op.resources.count) {
            trace_.claims.push_back(resource(take_varint(list)));
        }
        if (op.hold == Hold::resource) {
            op.held_resource = resource(record[field::resource]);
        }
        const auto index = static_cast<Index>(trace_.ops.size());
        if (record[field::parent] != 0) {
            parents_.emplace_back(index, record[field::parent]);
        }
        trace_.ops.push_back(op);
        return index;
    }

    void begin(const Record& record) {
        const Index on = track(record.track);
        Open open{Event::header, none, record.time()};
        if (record.is(Event::operation)) {
            open = {Event::operation, add_op(record, on), record.time()};
            threads_[on].bodies.push_back(open.index);
        }
        if (const Thread& thread = threads_[on];
            record.is(Event::own_loop) && !thread.open.empty() && thread.open.back().kind == Event::operation) {
            open = {Event::own_loop, thread.bodies.back(), record.time()};
        }
        for (const Event kind : {Event::pending, Event::device_work}) {
            if (record.is(kind)) {
                open = {kind, static_cast<Index>(later_.size()), record.time()};
                later_.push_back({record[field::id], kind, on, record.time(), record.time(), false});
            }
        }
        for (const Event kind : {Event::wait, Event::throttle, Event::memory_wait, Event::copy, Event::loop}) {
            if (record.is(kind)) {
                open = {kind, static_cast<Index>(trace_.spans.size()), record.time()};
                trace_.spans.push_back(
                    {.kind = kind,
                     .in_body = !threads_[on].bodies.empty(),
                     .track = on,
                     .start_ns = record.time(),
                     .variable = record[field::variable] != 0 ? variable(record[field::variable]) : none,
                     .text = record.text.empty() ? none : text(record.text),
                     .size_bytes = static_cast<double>(record[field::size_bytes])});
            }
        }
        if (open.kind == Event::loop) {
            loops_.emplace_back(open.index, record[field::id]);
        }
        threads_[on].open.push_back(open);
        if (open.kind == Event::operation || is_wait(open.kind)) {
            run(threads_[on], open.kind == Event::operation ? open.index : none, record.time());
        }
    }

    static bool is_wait(Event kind) {
        return kind == Event::wait || kind == Event::throttle || kind == Event::memory_wait;
    }

    void end(Index on, double time_ns, bool ended) {
        Thread& thread = threads_[on];
        if (thread.open.empty()) {
            return;
        }
        const Open open = thread.open.back();
        thread.open.pop_back();
        time_ns = std::max(time_ns, open.start_ns);
        if (open.kind == Event::operation) {
            Op& op = trace_.ops[open.index];
            op.return_ns = op.tail_ns = op.end_ns = time_ns;
            op.status = ended ? op.status : Status::unfinished;
            thread.bodies.pop_back();
        } else if (open.kind == Event::pending || open.kind == Event::device_work) {
            later_[open.index].end_ns = time_ns;
            later_[open.index].ended = ended;
        } else if (open.kind == Event::own_loop) {
            trace_.ops[open.index].loop_ns += static_cast<float>(time_ns - open.start_ns);
        } else if (open.kind != Event::header) {
            trace_.spans[open.index].end_ns = time_ns;
        }
        if (open.kind == Event::loop && thread.running == none) {
            add_busy(open.start_ns, time_ns);
        }
        if (open.kind == Event::memory_wait && !thread.bodies.empty()) {
            trace_.ops[thread.bodies.back()].memory_wait_ns += static_cast<float>(time_ns - open.start_ns);
        }
        if (open.kind == Event::operation || is_wait(open.kind)) {
            const bool waits = !thread.open.empty() && is_wait(thread.open.back().kind);
            run(thread, waits || thread.bodies.empty() ? none : thread.bodies.back(), time_ns);
        }
    }

    void add_busy(double start_ns, double end_ns) {
        trace_.switches.push_back({start_ns, process_, 1});
        trace_.switches.push_back({end_ns, process_, -1});
    }

    /// From now on the thread's time goes to `op`, or to none.
    void run(Thread& thread, Index op, double time_ns) {
        if (thread.running != none && time_ns > thread.since_ns) {
            Op& last = trace_.ops[thread.running];
            last.body_ns += time_ns - thread.since_ns;
            if (last.on_core) {
                add_busy(thread.since_ns, time_ns);
            }
        }
        thread.running = op;
        thread.since_ns = time_ns;
    }

    void finish() {
        for (Index on = 0; on < threads_.size(); ++on) {
            while (!threads_[on].open.empty()) {
                end(on, last_ns_, false);
            }
        }
        if (!later_.empty() || !parents_.empty() || !loops_.empty()) {
            resolve_ids();
        }
        measure_sleep(trace_, first_op_, std::move(looks_));
        for (const auto& [number, index] : variables_) {
            if (trace_.variables[index].empty()) {
                trace_.variables[index] = "variable " + std::to_string(number);
            }
        }
        for (const auto& [number, index] : resources_) {
            if (trace_.resources[index].name.empty()) {
                trace_.resources[index].name = "resource " + std::to_string(number);
            }
        }
    }

    void resolve_ids() {
        std::vector<std::pair<std::uint64_t, Index>> by_id;
        by_id.reserve(trace_.ops.size() - first_op_);
        for (auto op = static_cast<Index>(first_op_); op < trace_.ops.size(); ++op) {
            by_id.emplace_back(trace_.ops[op].id, op);
        }
        std::stable_sort(by_id.begin(), by_id.end());
        const auto find = [&](std::uint64_t id) {
            const auto found = std::lower_bound(by_id.begin(), by_id.end(), std::pair{id, Index{0}});
            return found != by_id.end() && found->first == id ? found->second : none;
        };
        for (const auto& [op, parent] : parents_) {
            trace_.ops[op].parent = find(parent);
        }
        for (const auto& [span, id] : loops_) {
            if (const Index op = find(id); op != none) {
                trace_.ops[op].help_ns += static_cast<float>(trace_.spans[span].end_ns - trace_.spans[span].start_ns);
                trace_.spans[span].site = trace_.ops[op].site;
            }
        }
        for (const Later& later : later_) {
            const Index index = find(later.id);
            if (index == none) {
                continue;
            }
            Op& op = trace_.ops[index];
            op.end_ns = std::max(
                op.end_ns, later.kind == Event::pending || later.kind == Event::device_work ? later.end_ns : op.end_ns);
            if (later.kind == Event::device_work) {
                op.stream = later.track_or_text;
                op.tail_ns = std::max(later.start_ns, op.start_ns);
            } else if (later.kind != Event::pending) {
                op.status = later.kind == Event::failed ? Status::failed : Status::skipped;
                op.error = later.track_or_text;
            } else if (later.ended && op.status == Status::unfinished) {
                op.status = Status::ok;
            }
        }
        // The host learns late that a kernel has ended, and by then its successor is running.
        for (const Later& later : later_) {
            if (const Index index = later.kind == Event::device_work ? find(later.id) : none; index != none) {
                trace_.ops[index].end_ns = std::max(later.end_ns, trace_.ops[index].tail_ns);
            }
        }
    }

    Trace& trace_;
    const std::string& path_;
    Index process_;
    std::size_t first_op_;
    Numbers tracks_;
    Numbers sites_;
    Numbers variables_;
    Numbers resources_;
    std::unordered_map<std::string, Index> locations_;
    std::string key_;
    std::vector<Thread> threads_;  // By track.
    std::vector<Later> later_;
    std::vector<Look> looks_;
    std::vector<std::pair<Index, std::uint64_t>> parents_;  // An operation, and the id of its parent.
    std::vector<std::pair<Index, std::uint64_t>> loops_;    // A span, and the id of the operation that it helps.
    double last_ns_ = 0;
    bool has_footer_ = false;
};

}  // namespace

int Process::cpus() const {
    return quota_cpus > 0 ? static_cast<int>(std::min<double>(granted_cpus, std::ceil(quota_cpus))) : granted_cpus;
}

int Process::cores() const {
    if (!threaded) {
        return 1;
    }
    return asleep_share > 0.5 ? workers : std::min(workers, cpus());
}

void read_trace(const std::string& path, Trace& trace) {
    try {
        Reader{path, trace}.read();
    } catch (const std::invalid_argument& error) {
        throw std::invalid_argument{detail::unreadable(path) + error.what()};
    }
}

bool is_trace(const std::string& path) {
    try {
        Packets packets{path};
        Record header;
        return find_header(packets, header, [](std::string_view /*interned*/) {});
    } catch (const std::invalid_argument&) {
        return false;
    }
}

}  // namespace rwflow::report
