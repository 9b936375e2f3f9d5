#include "tools/commands/report/verdict.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "tools/cli/wording.hpp"
#include "tools/commands/report/phrases.hpp"

namespace rwflow::report {
namespace {

using cli::counted;

/// A limit is one if the run would be this much faster without it.
constexpr double least_gain = 1.25;
/// With the cores less busy than this, the largest of several small limits is named.
constexpr double least_busy = 0.7;

class Judge {
public:
    Judge(const Trace& trace, const Analysis& analysis)
        : trace_{trace}, analysis_{analysis}, losses_{analysis.losses}, process_{trace.main_process()} {}

    Verdict run() {
        verdict_.shares = {
            {Limit::nothing, "running operations", share(losses_.busy_ns - losses_.asleep_ns)},
            {Limit::critical_path, "dependencies", share(losses_[Cause::dependencies])},
            {Limit::pushing_thread, "pushing thread",
             share(losses_[Cause::pushing] + losses_[Cause::waiting] + losses_[Cause::throttled] +
                   losses_[Cause::guard])},
            {Limit::small_operations, "engine overhead", share(losses_[Cause::overhead])},
            {Limit::resource, "counted resources", share(losses_[Cause::resource])},
            {Limit::byte_budget, "byte budget", share(losses_[Cause::budget])},
            {Limit::moving_data, "moving data", share(losses_[Cause::data])},
            {Limit::blocked_bodies, "blocked bodies", share(losses_.asleep_ns + losses_[Cause::blocked])},
            {Limit::cores, "waiting for a CPU", share(losses_[Cause::no_cpu])}};
        verdict_.limit = choose();
        switch (verdict_.limit) {
            case Limit::critical_path:
                explain_critical_path();
                break;
            case Limit::pushing_thread:
                explain_pusher();
                break;
            case Limit::small_operations:
                explain_small_operations();
                break;
            case Limit::resource:
                explain_resource();
                break;
            case Limit::byte_budget:
                explain_budget();
                break;
            case Limit::moving_data:
                explain_moving_data(trace_, analysis_, verdict_);
                break;
            case Limit::blocked_bodies:
                explain_blocked_bodies(trace_, analysis_, verdict_);
                break;
            case Limit::cores:
                explain_cores();
                break;
            case Limit::nothing:
                explain_nothing();
                break;
        }
        if (share(losses_.masked_ns) > 1 - 1 / least_gain && verdict_.limit != Limit::byte_budget) {
            verdict_.evidence +=
                " The byte budget or back-pressure also held work back, but more room alone would only lengthen the "
                "queue.";
        }
        add_warnings();
        return std::move(verdict_);
    }

private:
    [[nodiscard]] double share(double time_ns) const {
        return trace_.makespan_ns() > 0 ? time_ns / trace_.makespan_ns() : 0;
    }
    [[nodiscard]] std::string idle(double time_ns) const {
        return fmt::format("{} of the time of {}", percent(share(time_ns)), counted(analysis_.cores, "core"));
    }

    /// From the CPUs of the machine that the engine did not get.
    [[nodiscard]] double unused_gain() const {
        const auto found = std::ranges::find(analysis_.predictions, trace_.cpus_for(process_), &Prediction::cores);
        return found != analysis_.predictions.end() && found->cores > 0 ? found->speedup : 1;
    }
    [[nodiscard]] double crowding() const { return losses_.crowding * (1 - process_.asleep_share); }
    [[nodiscard]] double preemption_gain() const {
        return 1 / (1 - analysis_.preempted_share * share(losses_.busy_ns));
    }

    [[nodiscard]] Limit choose() const {
        if (trace_.makespan_ns() <= 0) {
            return Limit::nothing;
        }
        // Bodies that sleep do not take turns on a CPU, and need a thread rather than a core.
        const bool mostly_asleep = 2 * losses_.asleep_ns > losses_.busy_ns;
        const double cores_gain = std::max({mostly_asleep ? 1 : unused_gain(), crowding(), preemption_gain()});
        // A thread that has no CPU hides the program's own limit, so that is blamed only if nothing else is at fault.
        const double counted_share = 1 - share(losses_[Cause::no_cpu]);
        const Share& worst =
            *std::ranges::max_element(verdict_.shares.begin() + 1, verdict_.shares.end() - 1, {}, &Share::fraction);
        // Bodies that take turns at a lock would do so on idle CPUs too.
        if (worst.limit == Limit::blocked_bodies && losses_.sleeps_on_lock() &&
            share(losses_.asleep_ns) > std::max(0.5, 1 - preempted()) * (1 - 1 / least_gain)) {
            return worst.limit;
        }
        // A lock that is not fair can starve one body, which then looks like a long path.
        if (worst.limit == Limit::critical_path && losses_[Cause::blocked] > 0 &&
            losses_.queued_at == ThreadState::lock && analysis_.parallelism() > least_gain) {
            return Limit::blocked_bodies;
        }
        const bool matters = worst.fraction > counted_share * (1 - 1 / least_gain) ||
                             share(losses_.busy_ns) < counted_share * least_busy;
        if (matters && (cores_gain < least_gain || worst.fraction / counted_share >= 1 - 1 / cores_gain)) {
            return worst.limit;
        }
        if (cores_gain >= least_gain || counted_share * least_gain < 1) {
            return Limit::cores;
        }
        // One busy core, and the machine has more that would not help.
        if (analysis_.cores < process_.machine_cpus && analysis_.parallelism() < least_gain) {
            return Limit::critical_path;
        }
        // Each worker sleeps through a chain of its own.
        if (process_.asleep_share > 0.5 && least_gain * analysis_.path.cost_ns > trace_.makespan_ns()) {
            return Limit::critical_path;
        }
        return Limit::nothing;
    }

    /// The variable that links most of the path, or those of one pattern if none stands out among them.
    [[nodiscard]] std::pair<PathVariable, std::size_t> main_variable() {
        const std::vector<PathVariable>& variables = analysis_.path.variables;
        std::map<std::string, std::pair<PathVariable, std::size_t>> groups;
        for (const PathVariable& each : variables) {
            auto& [sum, count] = groups[pattern_of(trace_.variables[each.variable])];
            sum.cost_ns += each.cost_ns;
            sum.edges += each.edges;
            std::ranges::transform(sum.by_mode_ns, each.by_mode_ns, sum.by_mode_ns.begin(), std::plus{});
            ++count;
        }
        const auto& [pattern, group] =
            *std::ranges::max_element(groups, {}, [](const auto& entry) { return entry.second.first.cost_ns; });
        const bool stands_out = 2 * variables.front().cost_ns >= group.first.cost_ns;
        verdict_.subject = stands_out ? trace_.variables[variables.front().variable] : pattern;
        return stands_out ? std::pair{variables.front(), std::size_t{1}} : group;
    }

    void advise_on_variable() {
        const auto [variable, count] = main_variable();
        const std::string name = in_quotes(verdict_.subject);
        verdict_.headline +=
            count == 1 ? ", through " + name : fmt::format(", through {} variables named {}", count, name);
        verdict_.evidence += fmt::format(" {} links {} of the path.", name,
                                         percent(variable.cost_ns / std::max(1.0, analysis_.path.cost_ns)));
        const auto mode =
            static_cast<Mode>(std::ranges::max_element(variable.by_mode_ns) - variable.by_mode_ns.begin());
        const bool handed_on = mode == Mode::write && variable.edges < 2 * count;  // Not written again and again.
        switch (handed_on ? Mode::read : mode) {
            case Mode::write:
                advise(
                    "These operations write {} in turn. Declare read where one only reads it; else split it, so that "
                    "each writes a part.",
                    name);
                break;
            case Mode::overwrite:
                advise(
                    "These operations wait only because they reuse {}, and no data flows. Give each a buffer of its "
                    "own.",
                    name);
                break;
            case Mode::commute:
                advise("The commutes of {} run one at a time. Gather into several variables, and combine those.", name);
                break;
            case Mode::read:
                advise("Data flows through {}. Produce it in parts, so that readers can start on the first.", name);
                break;
        }
    }

    void explain_critical_path() {
        const CriticalPath& path = analysis_.path;
        verdict_.headline = "Limited by the critical path";
        verdict_.evidence =
            fmt::format("{} takes {} of the run's {}. The parallelism is {:.2f}, on {}.",
                        path.ops.size() == 1 ? "One operation" : "A chain of " + counted(path.ops.size(), "operation"),
                        duration_text(path.cost_ns), duration_text(trace_.makespan_ns()), analysis_.parallelism(),
                        counted(analysis_.cores, "core"));
        if (!path.variables.empty()) {
            advise_on_variable();
        }
        const Kind& kind = *std::ranges::max_element(analysis_.kinds.list, {}, &Kind::critical_ns);
        const Op& longest = trace_.ops[kind.longest];
        const bool computes = longest.on_core && 2 * longest.body_ns > longest.cost_ns() && !longest.has_loop() &&
                              process_.asleep_share <= 0.5;
        advise("Speed up or split {}: it is {} of the path.{}", kind_text(kind),
               percent(kind.critical_ns / std::max(1.0, path.cost_ns)),
               computes ? " A parallel_for inside it can use the idle workers." : "");
        if (2 * longest.cost_ns() > path.cost_ns) {  // Then the edges matter less.
            std::ranges::reverse(verdict_.advice);
        }
        double queued_ns = 0;
        for (const Index index : path.ops) {
            const Op& op = trace_.ops[index];
            queued_ns += op.on_core && op.hold == Hold::none ? op.start_ns - op.ready_ns : 0;
        }
        if (path.cost_ns < 0.8 * trace_.makespan_ns() && share(queued_ns) > 0.1 && analysis_.cores > 1) {
            advise("Give the operations of the path a higher priority, so that they do not queue behind others.");
        }
    }

    void explain_pusher() {
        verdict_.headline = "Limited by the pushing thread";
        const double own_ns = losses_[Cause::pushing];
        if (losses_[Cause::guard] > std::max({own_ns, losses_[Cause::waiting], losses_[Cause::throttled]})) {
            verdict_.headline += ", which holds a host guard";
            verdict_.evidence = fmt::format("Writers started late after {}, which cost {}.",
                                            op_text(trace_, losses_.guard), idle(losses_[Cause::guard]));
            advise("Copy what you need from the guard, and let it go out of scope before the slow work.");
            advise("Or do that work in an operation that reads a copy of the buffer.");
        } else if (losses_[Cause::throttled] > std::max(own_ns, losses_[Cause::waiting])) {
            verdict_.headline += ", which back-pressure holds up";
            verdict_.evidence = fmt::format(
                "Work that could have run was not pushed yet, since the thread was too far ahead. That cost {}.",
                idle(losses_[Cause::throttled]));
            advise("Raise Options::max_pending_ops from {}, or max_pending_bytes.",
                   cli::grouped(process_.max_pending_ops));
            advise("Or push independent chains in turns, not one after another.");
        } else if (losses_[Cause::waiting] > own_ns) {
            explain_waits();
        } else {
            verdict_.evidence =
                fmt::format("Workers had nothing to do until the next push, which cost {}.", idle(own_ns));
            explain_gaps();
            advise("Move the work between pushes into operations. File reads go on Lane::blocking.");
            advise("Or push from several threads, or from inside operations.");
        }
    }

    void explain_gaps() {
        if (analysis_.pushers.empty()) {
            return;
        }
        const auto delay_of = [&](const Pusher& each) {
            return trace_.ops[each.ops.front()].push_ns - trace_.start_ns;
        };
        const Pusher& latest = *std::ranges::max_element(analysis_.pushers, {}, delay_of);
        const Pusher& busiest = *std::ranges::max_element(analysis_.pushers, {}, &Pusher::own_ns);
        if (delay_of(latest) > busiest.own_ns) {
            verdict_.evidence += fmt::format(" A thread made its first push {} into the run, with {}.",
                                             duration_text(delay_of(latest)), op_text(trace_, latest.ops.front()));
            return;
        }
        const auto longest = std::ranges::max_element(busiest.gaps_ns);
        const Index op = busiest.ops[static_cast<std::size_t>(longest - busiest.gaps_ns.begin())];
        verdict_.evidence +=
            fmt::format(" The thread spent {} of the run's {} between pushes. Its longest gap was {}, before {}.",
                        duration_text(busiest.own_ns), duration_text(trace_.makespan_ns()), duration_text(*longest),
                        op_text(trace_, op));
    }

    void explain_waits() {
        std::map<Index, double> by_variable_ns;
        std::size_t waits = 0;
        for (const Pusher& pusher : analysis_.pushers) {
            for (const Index index : pusher.waits) {
                const Span& span = trace_.spans[index];
                if (span.kind == Event::wait && span.end_ns <= trace_.ops[pusher.ops.back()].push_ns) {
                    by_variable_ns[span.variable] += span.end_ns - span.start_ns;
                    ++waits;
                }
            }
        }
        verdict_.headline += ", which waits too early";
        verdict_.evidence = fmt::format("It stopped in {} before it had pushed work that could have run. That cost {}.",
                                        counted(waits, "wait"), idle(losses_[Cause::waiting]));
        const auto longest =
            std::ranges::max_element(by_variable_ns, {}, [](const auto& entry) { return entry.second; });
        if (longest != by_variable_ns.end() && longest->first != none) {
            verdict_.subject = trace_.variables[longest->first];
            advise("Push the next work before you wait for {}, or use on_ready.", in_quotes(verdict_.subject));
        } else {
            advise("Remove wait_all between steps, since the variables already order them. Or push one step ahead.");
        }
    }

    void explain_small_operations() {
        const double each_ns = losses_[Cause::overhead] * analysis_.cores / static_cast<double>(trace_.ops.size());
        const Kind& kind = *std::ranges::max_element(analysis_.kinds.list, {}, [&](const Kind& each) {
            return std::pair{each.cost_ns <= 10 * analysis_.median_cost_ns * static_cast<double>(each.ops), each.ops};
        });
        verdict_.headline = "Limited by operations that are too small";
        verdict_.evidence = fmt::format(
            "The median operation takes {}. Pushing them and handing them to workers cost {}: {} for each, tracing "
            "included.",
            duration_text(analysis_.median_cost_ns), idle(losses_[Cause::overhead]), duration_text(each_ns));
        const double aim_ns =
            std::pow(10.0, std::ceil(std::log10(10 * std::max({each_ns, analysis_.median_cost_ns, 1.0}))));
        advise("Merge operations until each takes about {}. The most frequent small one is {}, with {}.",
               duration_text(aim_ns), kind_text(kind), cli::grouped(kind.ops));
        advise("For a loop over elements, push one operation with a parallel_for inside.");
    }

    void explain_resource() {
        const auto worst = std::ranges::max_element(losses_.resources_ns);
        const double worst_ns = worst != losses_.resources_ns.end() ? *worst : 0;
        if (losses_.gpu_ns > std::max(worst_ns, losses_.lane_ns)) {
            verdict_.headline = "Limited by the GPU";
            verdict_.evidence =
                fmt::format("Operations that were ready queued on the GPU, for {}.", idle(losses_.gpu_ns));
            advise("Speed up {}, or move work to the CPU or another GPU.", kind_text(analysis_.kinds.list.front()));
        } else if (losses_.lane_ns >= worst_ns) {
            verdict_.headline = "Limited by the threads of the blocking lane";
            verdict_.evidence =
                fmt::format("Operations that were ready queued for them, which cost {}.", idle(losses_.lane_ns));
            advise("Raise Options::blocking_threads from {}, or use push_async for calls that need no thread.",
                   process_.blocking_threads);
        } else {
            const auto index = static_cast<Index>(worst - losses_.resources_ns.begin());
            const CountedResource& resource = trace_.resources[index];
            verdict_.subject = resource.name;
            verdict_.headline = "Limited by the counted resource " + in_quotes(resource.name);
            verdict_.evidence = fmt::format(
                "It has {}, in use for {} of the run. {} waited for it while ready, which cost {}.",
                counted(resource.units, "unit"), percent(share(find_resource_use_ns(trace_)[index])),
                counted(std::ranges::count(trace_.ops, index, &Op::held_resource), "operation"), idle(worst_ns));
            advise("Give {} more units, if what it guards can bear them.", in_quotes(resource.name));
            advise("Or split its operations, so that only the part that needs it holds it.");
        }
    }

    void explain_budget() {
        const auto held = [](const Op& op) { return op.hold == Hold::memory || op.memory_wait_ns > 0; };
        verdict_.headline = "Limited by the byte budget";
        verdict_.evidence =
            fmt::format("{} waited for memory, which cost {}.",
                        counted(std::ranges::count_if(trace_.ops, held), "operation"), idle(losses_[Cause::budget]));
        if (analysis_.budget_bytes > 0) {
            verdict_.evidence += fmt::format(" The budget is {}, and the peak was {}.",
                                             size_text(analysis_.budget_bytes), size_text(analysis_.peak_bytes));
        }
        advise("Raise budget_bytes.");
        advise("Or drop each buffer as soon as its last use is pushed, and make the large ones smaller.");
    }

    void explain_cores() {
        const Process& process = process_;
        const int allowed = process.cpus();
        verdict_.headline = "Limited by too few granted cores";
        verdict_.evidence =
            fmt::format("The parallelism is {:.2f}, and the run had {}, busy for {} of it.", analysis_.parallelism(),
                        counted(analysis_.cores, "core"), percent(share(losses_.busy_ns)));
        if (!process.threaded) {
            verdict_.evidence += " Its executor runs every operation on one thread.";
            advise("Unset RWFLOW_SCHEDULE, or set Options::schedule to threaded.");
        } else if (process.workers < allowed) {
            verdict_.evidence +=
                fmt::format(" The engine had {} on {} CPUs.", counted(process.workers, "worker"), allowed);
            advise("Leave Options::workers at 0, and unset RWFLOW_WORKERS.");
        }
        if (crowding() >= least_gain) {
            verdict_.evidence += fmt::format(" {} workers took turns on {}.", process.workers, counted(allowed, "CPU"));
            advise("Get more CPUs: more workers than CPUs do not help.");
        }
        if (process.granted_cpus < process.machine_cpus) {
            verdict_.evidence += fmt::format(" The affinity mask allowed {} of the machine's {} CPUs.",
                                             process.granted_cpus, process.machine_cpus);
            advise("{}", process.rank >= 0 ? "Give mpirun --bind-to none, or --map-by slot:PE=N for N cores a rank."
                                           : "Widen the mask: look for taskset, numactl, a cpuset or OMP_PROC_BIND.");
        }
        if (allowed < process.granted_cpus) {
            verdict_.evidence += fmt::format(" The cgroup's quota is the time of {:g} CPUs.", process.quota_cpus);
            advise("Raise the quota: --cpus for Docker, resources.limits.cpu for Kubernetes.");
        }
        if (const double lost = preempted(); lost > 0.1) {
            verdict_.evidence +=
                fmt::format(" Threads that had work waited for a CPU for {} of the time.", percent(lost));
            advise("Stop whatever else uses these CPUs, such as the threads of BLAS or OpenMP.");
        }
        if (process.has_interpreter) {
            verdict_.evidence += " More cores help only bodies that release Python's GIL, as those in NumPy do.";
        }
        advise("Run rwflow doctor in the same way as the program.");
    }

    void explain_nothing() {
        verdict_.headline = "Limited by nothing";
        if (trace_.ops.empty()) {
            verdict_.evidence = "The trace has no operations.";
            advise("{}", trace_.complete
                             ? "If the program has several engines, look for the trace of another."
                             : "A trace lacks the last 20 ms before a crash. Pause the program before that point.");
            return;
        }
        verdict_.evidence = fmt::format("Operations ran for {}. The parallelism is {:.2f}.", idle(losses_.busy_ns),
                                        analysis_.parallelism());
        if (share(losses_.lane_busy_ns) > 1 - 1 / least_gain) {
            verdict_.evidence += fmt::format(
                " Bodies on the blocking lane used {}, as reading and writing files does where the disk keeps up.",
                idle(losses_.lane_busy_ns));
        }
        const Kind& kind = analysis_.kinds.list.front();
        advise("Speed up {}: it is {} of the work.", kind_text(kind),
               percent(kind.cost_ns / std::max(1.0, analysis_.work_ns)));
        if (const Prediction& more = analysis_.predictions.at(1); more.speedup >= least_gain) {
            advise("Or use a larger machine: {} cores would be {} as fast.", more.cores, times(more.speedup));
        }
    }

    [[nodiscard]] double preempted() const {
        return share(losses_[Cause::no_cpu]) + analysis_.preempted_share * share(losses_.busy_ns);
    }

    void add_warnings() {
        std::vector<std::string>& warnings = verdict_.warnings = trace_.warnings;
        const auto with = [&](Status status) { return std::ranges::count(trace_.ops, status, &Op::status); };
        if (const auto failed = std::ranges::find(trace_.ops, Status::failed, &Op::status);
            failed != trace_.ops.end()) {
            warnings.push_back(fmt::format("{} failed, which skipped {} more. The first was {}: {}",
                                           counted(with(Status::failed), "operation"), with(Status::skipped),
                                           op_text(trace_, static_cast<Index>(failed - trace_.ops.begin())),
                                           abridged(trace_.texts[failed->error])));
        }
        if (const auto open = std::ranges::find(trace_.ops, Status::unfinished, &Op::status);
            open != trace_.ops.end()) {
            warnings.push_back(fmt::format("{} had not ended when the trace stopped. The oldest was {}.",
                                           counted(with(Status::unfinished), "operation"),
                                           op_text(trace_, static_cast<Index>(open - trace_.ops.begin()))));
        }
        if (verdict_.limit != Limit::cores && preempted() > 0.1) {
            warnings.push_back(
                fmt::format("Threads that had work waited for a CPU for {} of the time, which stretches these figures.",
                            percent(preempted())));
        }
        const double stalled_ns = std::ranges::max_element(trace_.processes, {}, &Process::stalled_ns)->stalled_ns;
        if (share(stalled_ns) > 0.05) {
            warnings.push_back(
                fmt::format("Threads waited {} for the trace to be written, which stretches these figures.",
                            duration_text(stalled_ns)));
        }
    }

    [[nodiscard]] std::string kind_text(const Kind& kind) const {
        return named(kind.name, trace_.location_of(kind.longest));
    }

    template <class... Values>
    void advise(fmt::format_string<Values...> advice, Values&&... values) {
        verdict_.advice.push_back(fmt::format(advice, std::forward<Values>(values)...));
    }

    const Trace& trace_;
    const Analysis& analysis_;
    const Losses& losses_;
    const Process& process_;
    Verdict verdict_;
};

}  // namespace

const char* key_of(Limit limit) {
    constexpr std::array keys{"critical_path",  "pushing_thread", "small_operations",
                              "resource",       "byte_budget",    "moving_data",
                              "blocked_bodies", "cores",          "nothing"};
    return keys.at(static_cast<std::size_t>(limit));
}

Verdict judge(const Trace& trace, const Analysis& analysis) { return Judge{trace, analysis}.run(); }

}  // namespace rwflow::report
