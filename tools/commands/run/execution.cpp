#include "tools/commands/run/execution.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <numeric>
#include <utility>

#include "tools/cli/progress.hpp"
#include "tools/commands/run/checksums.hpp"
#include "tools/commands/run/lifetimes.hpp"

namespace rwflow::workloads {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>{Clock::now() - start}.count(); }

/// What one worker has done. Only that worker writes it, so it has a cache line to itself.
struct alignas(64) Tally {
    double busy_seconds = 0;
    double touching_seconds = 0;
    /// Relaxed: the progress bar may see it late, and reads nothing else.
    std::atomic<double> planned_seconds{0};
};

class Run {
public:
    Run(Engine& engine, const Plan& plan, std::function<void(Index)> work = {})
        : engine_{engine},
          plan_{plan},
          work_{std::move(work)},
          checksums_{plan},
          op_seconds_(plan.ops.size()),
          tallies_(static_cast<std::size_t>(engine.workers())),
          planned_seconds_{std::accumulate(plan.seconds.begin(), plan.seconds.end(), 0.0)} {}

    /// Calls `push_all`, and waits for what that has pushed.
    template <class PushAll>
    Execution time(PushAll push_all) {
        const Clock::time_point start = Clock::now();
        push_and_wait(engine_, push_all, progress_, [this] { show_progress(); });
        return result(seconds_since(start));
    }

    void push_on(const std::vector<Var>& variables, const std::vector<Index>& ranking, const ResourceList& resources) {
        PushOptions options{.priority = static_cast<int>(ranking.size()), .resources = resources};
        std::vector<Access> accesses;
        for (const Index op : ranking) {
            accesses.clear();
            for (const Index variable : plan_.ops[op].reads) {
                accesses.push_back(read(variables[variable]));
            }
            for (const Index variable : plan_.ops[op].writes) {
                accesses.push_back(overwrite(variables[variable]));  // With a `read`, it counts as `write` (rule 3).
            }
            options.name = plan_.ops[op].name;
            engine_.push([this, op](Context& context) { perform_with(op, context.worker(), work_); }, accesses,
                         options);
            --options.priority;
            show_progress();  // The serial executor works inside `push`.
        }
    }

    void push_on(Storage& storage, std::vector<Buffer<std::byte>> buffers, const std::vector<Index>& ranking) {
        const std::vector<Lifetime> lifetimes = lifetimes_of(plan_);
        std::vector<int> priorities(plan_.ops.size());
        for (std::size_t rank = 0; rank < ranking.size(); ++rank) {
            priorities[ranking[rank]] = static_cast<int>(ranking.size() - rank);
        }
        for (Index op = 0; op < plan_.ops.size(); ++op) {
            const PlannedOp& planned = plan_.ops[op];
            for (const Index variable : planned.reads) {
                if (lifetimes[variable].lower == op) {
                    const auto fill = [variable](View<std::byte> bytes) { Checksums::fill_input(variable, bytes); };
                    const std::string name = "input of " + planned.name;
                    storage.push({.name = name, .priority = priorities[op]}, fill, overwrite(buffers[variable]));
                }
            }
            push(storage, buffers, op, priorities[op]);
            for (const std::vector<Index>* variables : {&planned.reads, &planned.writes}) {
                for (const Index variable : *variables) {
                    if (lifetimes[variable].upper == op + 1) {
                        buffers[variable] = {};
                    }
                }
            }
            show_progress();
        }
    }

    void push_on(Storage& storage, const std::vector<Buffer<double>>& tiles, const TileWork& work,
                 const ResourceList& resources) {
        std::vector<decltype(read(tiles[0]))> reads;
        for (Index op = 0; op < plan_.ops.size(); ++op) {
            const PlannedOp& planned = plan_.ops[op];
            reads.clear();
            for (const Index tile : planned.reads) {
                if (!planned.writes_to(tile)) {
                    reads.push_back(read(tiles[tile]));
                }
            }
            const auto body = [this, op, &work](Context& context, const std::vector<View<const double>>& inputs,
                                                View<double> target) {
                perform_with(op, context.worker(), [&](Index) { work(op, inputs, target); });
            };
            storage.push({.name = planned.name, .resources = resources}, body, reads, write(tiles[planned.writes[0]]));
            show_progress();
        }
    }

private:
    void push(Storage& storage, const std::vector<Buffer<std::byte>>& buffers, Index op, int priority) {
        const PlannedOp& planned = plan_.ops[op];
        std::vector<decltype(read(buffers[0]))> reads;
        std::vector<decltype(write(buffers[0]))> writes;
        std::vector<decltype(overwrite(buffers[0]))> overwrites;
        for (const Index variable : planned.reads) {
            if (planned.writes_to(variable)) {
                writes.push_back(write(buffers[variable]));
            } else {
                reads.push_back(read(buffers[variable]));
            }
        }
        for (const Index variable : planned.writes) {
            if (!planned.reads_from(variable)) {
                overwrites.push_back(overwrite(buffers[variable]));
            }
        }
        const auto body = [this, op](Context& context, std::vector<View<const std::byte>> only_read,
                                     std::vector<View<std::byte>> changed, std::vector<View<std::byte>> created) {
            perform(op, context.worker(), Operands{std::move(only_read), std::move(changed), std::move(created)});
        };
        storage.push({.name = planned.name, .priority = priority}, body, reads, writes, overwrites);
    }

    [[nodiscard]] Execution result(double makespan_seconds) const {
        Execution execution{makespan_seconds, op_seconds_, {}, checksums_.difference_from_serial()};
        for (const Tally& tally : tallies_) {
            execution.busy_seconds.push_back(tally.busy_seconds);
            execution.touching_seconds += tally.touching_seconds;
        }
        return execution;
    }

    template <class Work>
    void perform_with(Index op, int worker, const Work& work) {
        const Clock::time_point start = Clock::now();
        checksums_.begin(op);
        work(op);
        checksums_.end(op);
        count(op, worker, seconds_since(start), 0);
    }

    void perform(Index op, int worker, const Operands& operands) {
        const Clock::time_point start = Clock::now();
        checksums_.begin(op, operands);
        const Clock::time_point work_start = Clock::now();
        work_(op);
        const double work_seconds = seconds_since(work_start);
        checksums_.end(op, operands);
        const double seconds = seconds_since(start);
        count(op, worker, seconds, seconds - work_seconds);
    }

    void count(Index op, int worker, double seconds, double touching_seconds) {
        op_seconds_[op] = seconds;
        Tally& tally = tallies_.at(static_cast<std::size_t>(worker));
        tally.touching_seconds += touching_seconds;
        tally.busy_seconds += seconds;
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
    std::function<void(Index)> work_;
    Checksums checksums_;
    std::vector<double> op_seconds_;
    std::vector<Tally> tallies_;
    double planned_seconds_;
    cli::Progress progress_{"running"};
};

}  // namespace

void push_and_wait(Engine& engine, const std::function<void()>& push_all, const cli::Progress& progress,
                   const std::function<void()>& show) {
    try {
        push_all();
    } catch (...) {
        engine.wait_all();  // What has been pushed still uses the caller's data.
        throw;
    }
    while (progress.visible() && !engine.wait_all_for(cli::Progress::interval)) {
        show();
    }
    engine.wait_all();
}

Options options_for(const Plan& plan, Options options) {
    options.max_pending_ops += plan.ops.size() + plan.sizes_bytes.size();  // Each input takes one to fill it.
    return options;
}

Execution execute(Engine& engine, const Plan& plan, const std::vector<Index>& ranking,
                  const std::function<void(Index op)>& work, const ResourceList& resources) {
    std::vector<Var> variables;
    variables.reserve(plan.variables.size());
    for (const std::string& name : plan.variables) {
        variables.push_back(engine.var(name));
    }
    Run run{engine, plan, work};
    return run.time([&] { run.push_on(variables, ranking, resources); });
}

Execution execute(Engine& engine, Storage& storage, const Plan& plan, const std::vector<Index>& ranking,
                  const std::function<void(Index op)>& work) {
    std::vector<Buffer<std::byte>> buffers;
    buffers.reserve(plan.variables.size());
    for (Index variable = 0; variable < plan.variables.size(); ++variable) {
        buffers.push_back(storage.buffer<std::byte>(plan.sizes_bytes[variable], plan.variables[variable]));
    }
    Run run{engine, plan, work};
    return run.time([&] { run.push_on(storage, std::move(buffers), ranking); });
}

Execution execute_on_tiles(Engine& engine, Storage& storage, const Plan& plan, const std::vector<Buffer<double>>& tiles,
                           const TileWork& work, const ResourceList& resources) {
    Run run{engine, plan};
    return run.time([&] { run.push_on(storage, tiles, work, resources); });
}

}  // namespace rwflow::workloads
