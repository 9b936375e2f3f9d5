// What a linked trace shows. docs/reference/report.md explains each figure.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "tools/commands/report/trace.hpp"
#include "tools/commands/report/traffic.hpp"

namespace rwflow::report {

/// The name with each number replaced by '#': "gemm 3,4" and "gemm 5,6" are of one kind.
std::string pattern_of(const std::string& name);

struct Kind {
    std::string name{};
    std::size_t ops = 0;
    double cost_ns = 0;
    double critical_ns = 0;
    Index longest = 0;
};

struct Kinds {
    std::vector<Kind> list;  ///< The costliest first.
    std::vector<Index> of_site;
};

struct PathVariable {
    Index variable = none;
    std::size_t edges = 0;
    /// The cost of the operations that it links into the path, by how they use it.
    std::array<double, 4> by_mode_ns{};
    double cost_ns = 0;
};

/// The longest chain of dependencies, by the operations' costs.
struct CriticalPath {
    std::vector<Index> ops;  ///< In the order of their starts.
    double cost_ns = 0;
    std::vector<PathVariable> variables;  ///< The costliest first.
};

CriticalPath find_critical_path(const Trace& trace);
Kinds find_kinds(const Trace& trace, const CriticalPath& path);

/// A host thread that pushes.
struct Pusher {
    Index track = none;
    std::vector<Index> ops;    ///< In the order of their pushes.
    std::vector<Index> waits;  ///< Its waits and throttled pushes.
    /// For each push, the time since the last one that the thread spent neither waiting nor running operations.
    std::vector<double> gaps_ns;
    double own_ns = 0;
    /// The part of that for which it had no CPU.
    double preempted_share = 0;
};

std::vector<Pusher> find_pushers(const Trace& trace);

enum class Cause : std::uint8_t {
    dependencies,
    pushing,    ///< The pushing thread's own work.
    waiting,    ///< It was in a wait, and so did not push work that could have run.
    throttled,  ///< The same, by back-pressure.
    guard,      ///< It held a host guard, which kept a writer from starting.
    overhead,   ///< Pushing an operation, and handing it to a worker.
    resource,
    budget,
    data,     ///< Copies between the host, the devices and the disk.
    blocked,  ///< More bodies could have started, and would only have queued for a lock or the disk.
    no_cpu,   ///< A thread that had work was waiting for a CPU.
};

/// Where the time of the cores went. Each figure is core time over the number of cores, so all sum to the makespan.
struct Losses {
    double busy_ns = 0;
    double full_ns = 0;  ///< How long no core was idle.
    std::array<double, 11> idle_ns{};
    /// The part for `Cause::resource`: by counted resource, and for the blocking lane and the GPUs.
    std::vector<double> resources_ns;
    double lane_ns = 0;
    double gpu_ns = 0;
    /// The operation that made the costliest guard.
    Index guard = none;
    /// How long the run waited, with a core idle, for what the forecast does not simulate: memory, a guard, the lane, a
    /// GPU.
    double fixed_ns = 0;
    /// Time inside bodies over `busy_ns` of all cores: above 1 if workers took turns.
    double crowding = 1;
    /// Two parts of `busy_ns`: bodies slept where that cost time, and bodies of the blocking lane used a CPU.
    double asleep_ns = 0;
    double lane_busy_ns = 0;
    /// What `asleep_ns` and `Cause::blocked` were mostly spent on.
    ThreadState asleep_on = ThreadState::asleep;
    ThreadState queued_at = ThreadState::asleep;
    /// What the budget or back-pressure seemed to cost, and has gone to the limit behind them.
    double masked_ns = 0;

    [[nodiscard]] bool sleeps_on_lock() const {
        return asleep_on == ThreadState::interpreter || asleep_on == ThreadState::lock;
    }
    [[nodiscard]] double& operator[](Cause cause) { return idle_ns.at(static_cast<std::size_t>(cause)); }
    [[nodiscard]] double operator[](Cause cause) const { return idle_ns.at(static_cast<std::size_t>(cause)); }
};

/// For each counted resource, how long a unit was held on average.
std::vector<double> find_resource_use_ns(const Trace& trace);

Losses find_losses(const Trace& trace, const CriticalPath& path, const std::vector<Pusher>& pushers);

struct Prediction {
    int cores = 0;  ///< For each process. 0 stands for any number.
    double speedup = 1;
};

/// For 1, 2, 4 and 8 times the cores of the run, for those of its machine, and last for any number.
std::vector<Prediction> forecast(const Trace& trace, const CriticalPath& path, const std::vector<Pusher>& pushers,
                                 const Losses& losses);

/// How long the run would take with no budget and no back-pressure; and if asked, without the copies inside bodies.
double unlimited_makespan_ns(const Trace& trace, const std::vector<Pusher>& pushers, const Losses& losses,
                             bool with_copies = true);

struct Analysis {
    explicit Analysis(const Trace& trace);

    CriticalPath path;
    Kinds kinds;
    std::vector<Pusher> pushers;
    Losses losses;
    std::vector<PlaceTraffic> traffic;
    std::vector<Prediction> predictions;
    int cores = 0;  ///< Of all processes.
    double work_ns = 0;
    double median_cost_ns = 0;
    /// The part of the workers' time in bodies for which they had no CPU, though they were granted one.
    double preempted_share = 0;
    double peak_bytes = 0;
    double budget_bytes = 0;  ///< 0: none. Both are of the device that came closest to its budget, or else held most.

    [[nodiscard]] double parallelism() const { return path.cost_ns > 0 ? work_ns / path.cost_ns : 1; }
};

/// Both correct `analysis.losses`: see Note [Hidden limits]. The second needs the predictions, and takes back the sleep
/// that kept no other operation from starting.
void find_hidden_limits(const Trace& trace, Analysis& analysis);
void excuse_harmless_sleep(const Trace& trace, Analysis& analysis);

/// 0 if there are none.
double median(std::vector<double> values);

}  // namespace rwflow::report
