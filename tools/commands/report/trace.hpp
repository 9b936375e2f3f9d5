// A run as `rwflow report` holds it in memory: one trace, or one for each rank.
//
// Times are nanoseconds in a double, which is exact for a hundred days and cannot overflow on a damaged file.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "engine/observe/format.hpp"

namespace rwflow::report {

using Index = std::uint32_t;
inline constexpr Index none = UINT32_MAX;

using detail::trace::Event;
using detail::trace::Hold;
using detail::trace::Role;
using detail::trace::ThreadState;

enum class Mode : std::uint8_t { read, write, overwrite, commute };
enum class Status : std::uint8_t { ok, failed, skipped, unfinished };

/// A stretch of one of the trace's flat lists.
struct Range {
    Index first = 0;
    Index count = 0;

    template <class Element>
    [[nodiscard]] std::span<const Element> of(const std::vector<Element>& list) const {
        return {list.data() + first, count};
    }
};

/// What the trace's writer found a thread doing.
struct Look {
    Index track;
    double time_ns;
    ThreadState state;

    bool operator<(const Look& other) const {
        return track != other.track ? track < other.track : time_ns < other.time_ns;
    }
};

struct StateCounts {
    std::array<double, 5> counts{};

    double& operator[](ThreadState state) { return counts.at(static_cast<std::size_t>(state)); }
    double operator[](ThreadState state) const { return counts.at(static_cast<std::size_t>(state)); }
    [[nodiscard]] double total() const { return std::accumulate(counts.begin(), counts.end(), 0.0); }
    [[nodiscard]] double share(ThreadState state) const { return (*this)[state] / std::max(1.0, total()); }
};

/// One engine, and so one file.
struct Process {
    std::string path{};
    std::string program{};
    /// "rank 3", or the file's name. Empty if there is only one process.
    std::string label{};
    std::int64_t rank = -1;
    std::uint64_t wall_clock_ns = 0;
    int workers = 1;
    bool threaded = true;
    int granted_cpus = 1;
    int machine_cpus = 1;
    double quota_cpus = 0;  ///< 0: none.
    std::uint64_t max_pending_ops = 0;
    int blocking_threads = 1;
    bool has_interpreter = false;
    double stalled_ns = 0;
    /// The part of the workers' time in bodies for which they neither ran nor waited for a CPU, at least.
    double asleep_share = 0;
    /// The looks at threads inside bodies.
    StateCounts on_workers{};
    StateCounts on_lane{};
    Index sleeper = none;  ///< The site that most looks found asleep.

    /// Those of the mask, within the quota.
    [[nodiscard]] int cpus() const;
    /// How many bodies could run at once.
    [[nodiscard]] int cores() const;
};

struct Sample {
    double time_ns;
    double value;
};

struct Track {
    std::string name;
    Index process = 0;
    Role role = Role::engine;
    Index index = 0;
    Index device = 0;
    double body_ns = 0;             ///< What its thread spent in bodies, without their waits.
    double cpu_ns = 0;              ///< 0 if unknown.
    double queued_ns = 0;           ///< How long its thread waited for a CPU.
    std::vector<Sample> samples{};  ///< Of a counter.
};

/// A name and a source line, which operations share.
struct Site {
    std::string name;
    Index location = 0;
};

struct Use {
    Index variable;
    Mode mode;
    Index region = none;  ///< Its place in `Trace::region_words`. `none` for the whole variable.
};

struct Edge {
    Index from;
    Index variable;  ///< `none` for a message.
    Mode mode;       ///< How the later operation uses it.
};

struct Op {
    std::uint64_t id = 0;
    double push_ns = 0;
    double ready_ns = 0;
    double held_ns = 0;  ///< Since when `hold` kept it from starting.
    double start_ns = 0;
    double return_ns = 0;
    /// From here to `end_ns` it went on without a worker: on a GPU, or towards its `Completion`.
    double tail_ns = 0;
    double end_ns = 0;
    double body_ns = 0;  ///< Without the waits and other operations inside the body. With all stretches of a coroutine.
    float memory_wait_ns = 0;
    float help_ns = 0;  ///< What other workers spent meanwhile in its loops and forks.
    float loop_ns = 0;  ///< What its own thread spent in them.
    float copy_ns = 0;  ///< The part of `body_ns` that went into copies.
    Index site = 0;
    Index track = 0;
    Index pusher = none;
    Index parent = none;
    Index stream = none;  ///< The track of its device work.
    Index held_resource = none;
    Index error = none;
    Range uses{};
    Range resources{};
    Hold hold = Hold::none;
    Status status = Status::ok;
    bool on_core = true;  ///< Not on the blocking lane or a GPU.
    bool on_lane = false;
    std::uint8_t device = 0;

    [[nodiscard]] bool has_loop() const { return help_ns > 0 || loop_ns > 0; }
    /// What it adds to a path.
    [[nodiscard]] double cost_ns() const { return body_ns + end_ns - tail_ns; }
};

/// A wait, a throttled push, a wait for memory, a copy, help with a loop, or a later stretch of a coroutine.
/// One of the kind `awaits` reaches from a `co_await` to the stretch that follows it, and is on no thread.
struct Span {
    Event kind = Event::wait;
    bool in_body = false;
    Index track = 0;
    double start_ns = 0;
    double end_ns = 0;
    double paused_ns = 0;  ///< Of a wait: for how long before its end nothing of `op` ran.
    Index variable = none;
    Index releaser = none;  ///< The operation whose end ended the wait.
    Index text = none;      ///< The buffer of a copy.
    Index op = none;        ///< The operation that it holds up, or whose work it is.
    double size_bytes = 0;
    std::uint8_t source = 0;  ///< Both are devices, or the disk.
    std::uint8_t target = 0;
};

/// A wait inside a body, for the engine or for memory.
struct Pause {
    Index op;
    Index awaited;  ///< The operation whose end ended it, if the trace tells.
    double start_ns;
    double end_ns;
};

struct CountedResource {
    std::string name;
    Index units = 1;
};

struct BufferInfo {
    std::uint64_t size_bytes = 0;  ///< The largest that it had. 0 also for a variable that is no buffer.
    bool on_file = false;
    bool outlives_pushes = true;  ///< It still had a handle at the last push.
};

/// A variable on memory of the user's.
struct Wrap {
    Index process;
    Index variable;
    Index region;
};

/// Only in format 1. From the operation `id` on, `variable` has the history of `source`.
struct Split {
    Index process;
    std::uint64_t id;
    Index variable;
    Index source;
};

/// A body takes a core, or leaves it.
struct Switch {
    double time_ns;
    Index process;
    int change;
};

struct Trace {
    std::vector<Process> processes;
    std::vector<Track> tracks;
    std::vector<Site> sites;
    std::vector<std::string> locations{""};
    std::vector<std::string> variables;
    std::vector<BufferInfo> buffers;  ///< By variable, up to the last buffer.
    std::vector<std::string> texts;
    std::vector<CountedResource> resources;
    std::vector<Op> ops;
    std::vector<Use> uses;
    std::vector<std::uint64_t> region_words;
    std::vector<Wrap> wraps;
    std::vector<Index> claims;
    std::vector<Span> spans;
    std::vector<Split> splits;
    std::vector<Switch> switches;
    std::vector<std::string> warnings;
    bool complete = true;

    // Filled by `link`.
    std::vector<Edge> edges;
    std::vector<Range> edges_into;
    std::vector<Pause> pauses;  ///< By operation, and then in the order of time.
    std::size_t messages = 0;
    double start_ns = 0;  ///< The first push,
    double end_ns = 0;    ///< and the last end.

    [[nodiscard]] const std::string& name_of(Index op) const { return sites[ops[op].site].name; }
    [[nodiscard]] const std::string& location_of(Index op) const { return locations[sites[ops[op].site].location]; }
    [[nodiscard]] Index process_of(const Op& op) const { return tracks[op.track].process; }
    [[nodiscard]] std::span<const Edge> predecessors(Index op) const { return edges_into[op].of(edges); }
    /// The last pause of the operation that had ended by then, or `none`.
    [[nodiscard]] Index last_pause(Index op, double time_ns) const;
    /// Its part of the machine, if all processes are on one.
    [[nodiscard]] int cpus_for(const Process& process) const {
        return process.machine_cpus / static_cast<int>(processes.size());
    }
    /// Of several, the one with the most cores speaks for all.
    [[nodiscard]] const Process& main_process() const {
        return *std::ranges::max_element(processes, {}, &Process::cores);
    }
    [[nodiscard]] double makespan_ns() const { return end_ns - start_ns; }
};

inline constexpr std::uint64_t max_trace_bytes = std::uint64_t{4} << 30;
inline constexpr std::size_t max_ops = 20'000'000;
/// Accesses, edges, or anything else that a trace lists.
inline constexpr std::size_t max_entries = 100'000'000;

/// Adds the process in a file, gzipped or not; "-" is stdin. A file that stops early gives a warning.
/// @throws std::invalid_argument  if it is no trace, has a newer format, or is past a limit.
void read_trace(const std::string& path, Trace& trace);

/// For the process that was added last, whose operations start at `first_op`.
void measure_sleep(Trace& trace, std::size_t first_op, std::vector<Look> looks);

/// Whether the file starts as a trace does, of any version.
bool is_trace(const std::string& path);

/// Puts the processes on one clock and works out the dependencies. Afterwards the operations are in the order in which
/// they started, so that every edge leads to a higher index, and the spans and switches are in the order of time.
/// @throws std::invalid_argument  if the processes do not belong together.
void link(Trace& trace);

}  // namespace rwflow::report
