#include "tools/workloads/execution.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <numeric>

#include "engine/support/text.hpp"
#include "tools/cli/concat.hpp"
#include "tools/cli/progress.hpp"
#include "tools/workloads/checksum.hpp"

namespace rwflow::workloads {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>{Clock::now() - start}.count(); }

// Note [Comparing with serial execution]
// An operation folds the checksums of what it reads before it works, and writes its outputs' after. So if it
// starts before an input is complete, or after a later writer has replaced one, its own checksum differs.
// Checksums do not depend on the work, which the serial run therefore leaves out.
// The memory is plain: only the engine orders these reads and writes, and ThreadSanitizer checks that it does.
class Checksums {
public:
    explicit Checksums(const Plan& plan)
        : plan_{plan}, of_ops_(plan.ops.size()), of_variables_(plan.variables.size()) {}

    void read_inputs(Index op) noexcept {
        std::uint64_t checksum = fold(0, op);
        for (const Index variable : plan_.ops[op].reads) {
            checksum = fold(checksum, of_variables_[variable]);
        }
        of_ops_[op] += checksum;  // Running twice shows, too.
    }

    void write_outputs(Index op) noexcept {
        for (const Index variable : plan_.ops[op].writes) {
            of_variables_[variable] = fold(of_ops_[op], variable);
        }
    }

    [[nodiscard]] std::string difference_from_serial() const {
        Checksums serial{plan_};
        for (Index op = 0; op < plan_.ops.size(); ++op) {
            serial.read_inputs(op);
            serial.write_outputs(op);
            if (serial.of_ops_[op] != of_ops_[op]) {
                return cli::concat("operation ", detail::quote(plan_.ops[op].name), " read other data");
            }
        }
        for (Index variable = 0; variable < plan_.variables.size(); ++variable) {
            if (serial.of_variables_[variable] != of_variables_[variable]) {
                return cli::concat(detail::quote(plan_.variables[variable]), " ended with other data");
            }
        }
        return {};
    }

private:
    const Plan& plan_;
    std::vector<std::uint64_t> of_ops_;
    std::vector<std::uint64_t> of_variables_;
};

/// What one worker has done. Only that worker writes it, so it has a cache line to itself.
struct alignas(64) Tally {
    double busy_seconds = 0;
    /// Relaxed: the progress bar may see it late, and reads nothing else.
    std::atomic<double> planned_seconds{0};
};

class Run {
public:
    Run(Engine& engine, const Plan& plan, const std::function<void(Index)>& work)
        : engine_{engine},
          plan_{plan},
          work_{work},
          checksums_{plan},
          op_seconds_(plan.ops.size()),
          tallies_(static_cast<std::size_t>(engine.workers())),
          planned_seconds_{std::accumulate(plan.seconds.begin(), plan.seconds.end(), 0.0)} {
        variables_.reserve(plan.variables.size());
        for (const std::string& name : plan.variables) {
            variables_.push_back(engine.var(name));
        }
    }

    void push_all(const std::vector<Index>& ranking, const ResourceList& resources) {
        PushOptions options{.priority = static_cast<int>(ranking.size()), .resources = resources};
        std::vector<Access> accesses;
        for (const Index op : ranking) {
            accesses.clear();
            for (const Index variable : plan_.ops[op].reads) {
                accesses.push_back(read(variables_[variable]));
            }
            for (const Index variable : plan_.ops[op].writes) {
                accesses.push_back(overwrite(variables_[variable]));  // With a `read`, it counts as `write` (rule 3).
            }
            options.name = plan_.ops[op].name;
            engine_.push([this, op](Context& context) { perform(op, context.worker()); }, accesses, options);
            --options.priority;
            show_progress();  // The serial executor works inside `push`.
        }
    }

    void wait() {
        while (progress_.visible() && !engine_.wait_all_for(cli::Progress::interval)) {
            show_progress();
        }
        engine_.wait_all();
    }

    [[nodiscard]] Execution result(double makespan_seconds) const {
        Execution execution{makespan_seconds, op_seconds_, {}, checksums_.difference_from_serial()};
        for (const Tally& tally : tallies_) {
            execution.busy_seconds.push_back(tally.busy_seconds);
        }
        return execution;
    }

private:
    void perform(Index op, int worker) {
        const Clock::time_point start = Clock::now();
        checksums_.read_inputs(op);
        work_(op);
        checksums_.write_outputs(op);
        op_seconds_[op] = seconds_since(start);

        Tally& tally = tallies_.at(static_cast<std::size_t>(worker));
        tally.busy_seconds += op_seconds_[op];
        const double done_seconds = tally.planned_seconds.load(std::memory_order_relaxed) + plan_.seconds[op];
        tally.planned_seconds.store(done_seconds, std::memory_order_relaxed);
    }

    void show_progress() {
        if (progress_.due()) {
            double done_seconds = 0;
            for (const Tally& tally : tallies_) {
                done_seconds += tally.planned_seconds.load(std::memory_order_relaxed);
            }
            progress_.show(done_seconds, planned_seconds_);
        }
    }

    Engine& engine_;
    const Plan& plan_;
    const std::function<void(Index)>& work_;
    std::vector<Var> variables_;
    Checksums checksums_;
    std::vector<double> op_seconds_;
    std::vector<Tally> tallies_;
    double planned_seconds_;
    cli::Progress progress_{"running"};
};

}  // namespace

Options options_for(const Plan& plan, int workers) {
    Options options{.workers = workers};
    options.max_pending_ops += plan.ops.size();
    return options;
}

Execution execute(Engine& engine, const Plan& plan, const std::vector<Index>& ranking,
                  const std::function<void(Index op)>& work, const ResourceList& resources) {
    Run run{engine, plan, work};
    const Clock::time_point start = Clock::now();
    try {
        run.push_all(ranking, resources);
    } catch (...) {
        engine.wait_all();  // What has been pushed still uses `run`.
        throw;
    }
    run.wait();
    return run.result(seconds_since(start));
}

}  // namespace rwflow::workloads
