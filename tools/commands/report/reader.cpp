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
#include "tools/commands/report/slices.hpp"
#include "tools/commands/report/trace.hpp"

namespace rwflow::report {
namespace {

using detail::printable;

constexpr std::size_t max_tracks = 1'000'000;
constexpr std::uint64_t max_buffer_bytes = std::uint64_t{1} << 48;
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
          first_op_{trace.ops.size()},
          slices_{trace} {}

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
        } catch (const protozero::exception&) {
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
        return index;
    }
    Index site(std::uint64_t iid) { return index_in(trace_.sites, sites_, iid); }
    Index variable(std::uint64_t number) { return index_in(trace_.variables, variables_, number); }
    Index variable_of(const Record& record) {
        return record[field::variable] != 0 ? variable(record[field::variable]) : none;
    }
    BufferInfo& buffer(Index index) {
        trace_.buffers.resize(std::max<std::size_t>(trace_.buffers.size(), index + 1));
        return trace_.buffers[index];
    }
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
                      trace_.variables.size(), slices_.size(), looks_.size(), drops_.size(),
                      trace_.region_words.size() / 4}) > max_entries ||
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
        for (protozero::pbf_reader entries{message}; entries.next();) {
            const bool is_name = entries.tag_and_type() == bytes_field(proto::interned::event_names);
            if (!is_name && entries.tag_and_type() != bytes_field(proto::interned::source_locations)) {
                entries.skip();
                continue;
            }
            std::uint64_t iid = 0;
            std::uint64_t line = 0;
            std::string_view value;
            for (protozero::pbf_reader fields = entries.get_message(); fields.next();) {
                switch (fields.tag_and_type()) {
                    case number_field(proto::interned::iid):
                        iid = fields.get_uint64();
                        break;
                    case number_field(proto::interned::line):
                        line = fields.get_uint64();
                        break;
                    case bytes_field(proto::interned::text):
                        value = fields.get_view();
                        break;
                    default:
                        fields.skip();
                }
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
            slices_.end(track(record.track), record.time());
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
        } else if (record.is(Event::buffer)) {
            BufferInfo& sized = buffer(variable(record[field::variable]));
            sized.size_bytes = std::max(sized.size_bytes, std::min(record[field::size_bytes], max_buffer_bytes));
            sized.on_file |= record[field::source] == detail::trace::disk;
        } else if (record.is(Event::dropped)) {
            drops_.emplace_back(variable(record[field::variable]), record.time());
        } else if (record.is(Event::resource)) {
            const auto units = static_cast<Index>(std::clamp<std::uint64_t>(record[field::units], 1, INT32_MAX));
            const Index index = resource(record[field::resource]);
            trace_.resources[index] = {printable(record.text), units};
        } else if (record.is(Event::failed) || record.is(Event::skipped)) {
            const Event kind = record.is(Event::failed) ? Event::failed : Event::skipped;
            slices_.add_outcome(kind, record.time(), record[field::id], text(record.text));
        } else if (record.is(Event::awaits)) {
            slices_.add_await(record.time(), record[field::index], variable_of(record));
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

    Op read_op(const Record& record, Index on) {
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
              .on_lane = record[field::lane] == 1,
              .device = static_cast<std::uint8_t>(record[field::device])};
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
        return op;
    }

    void begin(const Record& record) {
        const Index on = track(record.track);
        if (record.is(Event::operation)) {
            slices_.begin_body(read_op(record, on), record[field::parent]);
            return;
        }
        for (const Event kind : {Event::pending, Event::device_work}) {
            if (record.is(kind)) {
                slices_.begin_later(kind, on, record.time(), record[field::id]);
                return;
            }
        }
        for (const Event kind :
             {Event::wait, Event::throttle, Event::memory_wait, Event::copy, Event::loop, Event::resumed}) {
            if (record.is(kind)) {
                slices_.begin_span(
                    {.kind = kind,
                     .track = on,
                     .start_ns = record.time(),
                     .variable = variable_of(record),
                     .text = record.text.empty() ? none : text(record.text),
                     .size_bytes = static_cast<double>(std::min(record[field::size_bytes], max_buffer_bytes)),
                     .source = static_cast<std::uint8_t>(record[field::source]),
                     .target = static_cast<std::uint8_t>(record[field::device])},
                    record[field::id], record[field::index]);
                return;
            }
        }
        slices_.begin_other(record.is(Event::own_loop) ? Event::own_loop : Event::header, on, record.time());
    }

    void finish() {
        slices_.finish(last_ns_);
        measure_sleep(trace_, first_op_, std::move(looks_));
        double last_push_ns = 0;
        for (const Op& op : std::span{trace_.ops}.subspan(first_op_)) {
            last_push_ns = std::max(last_push_ns, op.push_ns);
        }
        for (const auto& [index, time_ns] : drops_) {
            buffer(index).outlives_pushes = time_ns > last_push_ns;
        }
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
    Slices slices_;
    std::vector<Look> looks_;
    std::vector<std::pair<Index, double>> drops_;  // A variable and a time.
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
