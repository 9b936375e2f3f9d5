// Captured operations that follow each other on the CPU, launched as one record in the graph.
//
// Note [Inside a launch]
// The record reads or writes every variable of the compiled run, and is an observer: it is never skipped, and changes
// no version and no poison. So from its start to its end the variables are the compiled run's, whose operations change
// them one by one, as pushed ones would. It also orders the launches, so there is one set of counters for them all.
//
// Each bundle has a record of its own, its token, which is in no graph and only passes through the executor's
// queues. A token stands for "one bundle is ready": whoever gets it runs the one with the longest path ahead.
//
// Note [Launches and Completions]
// The record starts only after all that any of its operations follows. If that includes a `Completion` or a host guard
// whose end needs another of its operations, the record would wait for ever, where pushes would not. So a record is
// pushed only if the engine has neither pending, or if all that it follows are such records, which follow neither.
//
// Note [Compiled loops]
// A loop over a replay that is one compiled run is one record too, which stays open from its first launch to its last.
// Whoever ends a launch calls the test and begins the next. Launches that are timed go through tokens, and the others
// through the plan's `Crew`.
#pragma once

#include <memory>
#include <vector>

#include "engine/capture/crew.hpp"
#include "engine/capture/sequence.hpp"

namespace rwflow::detail {

class CompiledRun {
public:
    /// Whether the operation can be in one.
    static bool takes(const Captured& operation) noexcept;

    CompiledRun(std::shared_ptr<Sequence> sequence, Span span);
    CompiledRun(const CompiledRun&) = delete;
    CompiledRun& operator=(const CompiledRun&) = delete;
    ~CompiledRun();

    /// Whether this launch must push the operations one by one. See Note [Launches and Completions].
    [[nodiscard]] bool may_follow_completion() const;
    static void push(const std::shared_ptr<CompiledRun>& compiled, std::uint64_t launch, const Group& group);
    static void push(const std::shared_ptr<CompiledRun>& compiled, std::uint64_t launch, Repetition loop,
                     const Group& group);
    static Operation* run(Operation& record, Runner& runner) noexcept;

    // For a `Crew`.

    void call_bundle(Dag::Node index, std::uint64_t launch, Runner& runner) noexcept;
    /// After each launch of a loop. Returns whether the next can follow at once, with the same plan and untimed.
    [[nodiscard]] bool end_turn(Runner& runner) noexcept;
    /// Otherwise this begins the loop's next launch, or ends its record. Returns as `run` does.
    [[nodiscard]] Operation* go_on(Runner& runner) noexcept;

    void count(ReplayStatistics& statistics) const noexcept;

private:
    using Node = Dag::Node;
    struct Step;
    struct Bundle;
    struct Plan;

    void list_accesses();
    void plan();
    [[nodiscard]] Crew* crew() noexcept;
    void take_record(Operation& record, std::uint64_t launch, Runner& runner) noexcept;
    Operation* start(Runner& runner) noexcept;
    Operation* run_bundle(Node index, Runner& runner) noexcept;
    void run_steps(std::span<const Step> steps, Frame& frame) noexcept;
    void run_with_care(Node node, Frame& frame) noexcept;
    void apply(Node node, const Outcome& outcome) noexcept;
    void apply(const Captured& operation, std::span<const Use> uses, Node place, const Outcome& outcome) noexcept;
    Operation* offer(Operation* tokens, Runner& runner) noexcept;
    Node take_best() noexcept;
    Operation* finish(Runner& runner) noexcept;
    void end_record(Runner& runner) noexcept;
    void review(Clock::time_point now) noexcept;
    void plan_again() noexcept;

    // compiled_loop.cpp
    static Operation* run_loop(Operation& record, Runner& runner) noexcept;
    [[nodiscard]] bool test(Runner& runner) noexcept;

    [[nodiscard]] const Captured& captured(Node node) const noexcept { return sequence_->operations[first_ + node]; }

    const std::shared_ptr<Sequence> sequence_;
    Core& core_;
    const std::size_t first_;
    const Lists<Use> uses_;
    const Dag dag_;
    std::deque<Region> regions_;  // Of `accesses_`.
    std::vector<Access> accesses_;
    std::vector<std::uint32_t> writers_;        // Of each of `accesses_`.
    std::atomic<std::size_t> bundle_count_{0};  // Relaxed: only for statistics.

    // Changed by whoever starts or finishes a launch, when no bundle runs.
    std::unique_ptr<Plan> plan_;
    Operation* record_ = nullptr;
    const Repetition* loop_ = nullptr;
    int launches_to_measure_;
    std::vector<float> costs_ns_;  // While it measures, each is changed by whoever runs that operation.

    // The same, but changed at each launch of a loop, whose other workers therefore do not read these.
    alignas(2 * cache_line_bytes) std::uint64_t launch_ = 0;
    std::uint64_t turns_ = 0;  // The launches that the record has ended so far.
    bool again_ = false;
    int drifted_ = 0;
    Clock::time_point started_at_;
    Clock::time_point next_planning_;
};

}  // namespace rwflow::detail
