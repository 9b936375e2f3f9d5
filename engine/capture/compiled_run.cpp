#include "engine/capture/compiled_run.hpp"

#include <algorithm>
#include <climits>
#include <mutex>
#include <numeric>

#include "engine/capture/costs.hpp"
#include "engine/capture/fusion.hpp"
#include "engine/capture/tuning.hpp"
#include "engine/extension.hpp"

namespace rwflow::detail {
namespace {

/// The closure of a launch's record.
struct Entry {
    void operator()() const noexcept {}

    std::shared_ptr<CompiledRun> compiled;
    std::uint64_t launch;
};

/// That of a token.
struct Token {
    void operator()() const noexcept {}

    CompiledRun* compiled;
    Dag::Node bundle;
    bool alone;  // It stands for its own bundle, since no other was ready.
};

template <class Closure>
constexpr CompoundType replayed_type = [] {
    CompoundType type{BodyOf<Closure&&, false>::type, &CompiledRun::run};
    type.invoke = nullptr;
    return type;
}();

Token& token_of(Operation& record) noexcept { return *std::launder(static_cast<Token*>(record.closure())); }

void end_body(Frame& frame) noexcept {
    if (frame.scratch_mark) [[unlikely]] {
        frame.runner->scratch.rewind(*std::exchange(frame.scratch_mark, std::nullopt));
    }
}

Clock::duration time_of_reading_the_clock() noexcept {
    auto least = Clock::duration::max();
    for (int round = 0; round < 8; ++round) {
        const auto before = Clock::now();
        least = std::min(least, Clock::now() - before);
    }
    return least;
}

/// The record that a push of the operation would have had, for the core's handling of errors.
struct AsPushed {
    AsPushed(const Captured& captured, std::span<const Use> uses, const Operation& launch) noexcept {
        record.flags = has_extras | spilled_uses | (captured.options.always ? always : 0);
        record.extras = &extras;
        record.use_count = static_cast<std::uint32_t>(uses.size());
        record.many_uses = {const_cast<Use*>(uses.data()), uses.size()};
        record.seq = launch.seq;
        record.origin = launch.origin;
        record.file = captured.location.file;
        record.line = captured.location.line;
        extras.text = const_cast<char*>(captured.options.name.data());
        extras.name_bytes = captured.options.name.size();
        if (launch.groups() != nullptr) {
            extras.groups = launch.extras->groups;
            extras.joined = launch.extras->joined;
        }
    }

    Operation* get() noexcept { return &record; }

    Operation record{};
    Extras extras{};
};

}  // namespace

/// What a worker reads of an operation while nothing is wrong.
struct CompiledRun::Step {
    BodyCall body;
    std::atomic<std::uint64_t>* version;  // Of the one bare variable that it writes, if any.
    const Use* arguments;                 // Null if it names no buffer.
    std::uint32_t argument_count;
    Node node : 31;
    bool plain : 1;  // There is nothing more to do.
};

struct CompiledRun::Bundle {
    Operation token{};
    std::span<const Step> steps;
    std::vector<Node> successors;
    std::uint32_t predecessors = 0;
    std::pair<int, double> rank;  // Its highest priority, then its path.
};

struct CompiledRun::Plan {
    explicit Plan(std::size_t size) : bundles(size) { ready.reserve(size); }

    [[nodiscard]] auto by_rank() const noexcept {
        return [this](Node a, Node b) { return std::pair{bundles[a].rank, b} < std::pair{bundles[b].rank, a}; };
    }

    Fusion fusion;
    std::vector<float> costs_ns;
    std::unique_ptr<Crew> crew;  // Once a loop has needed it.
    std::vector<Step> steps;
    std::vector<Bundle> bundles;
    std::uint32_t last_bundles = 0;  // Those without a successor.
    double shortest_ns = 0;          // A launch outside these shows that the measurements are wrong.
    double longest_ns = 0;

    alignas(2 * cache_line_bytes) std::atomic<std::uint32_t> unfinished{0};  // Of the last bundles.
    alignas(2 * cache_line_bytes) SpinLock lock;
    std::vector<Node> ready;             // A heap, with as many bundles as there are tokens that are not `alone`.
    std::atomic<bool> any_ready{false};  // Relaxed: a hint.
};

bool CompiledRun::takes(const Captured& operation) noexcept {
    const PushOptions& options = operation.options;
    return !operation.type->async && options.device == Device{} && options.lane != Lane::blocking &&
           Internals::items(options.resources).empty() &&
           (operation.layer == nullptr || operation.layer->can_join(operation));
}

CompiledRun::CompiledRun(std::shared_ptr<Sequence> sequence, Span span)
    : sequence_{std::move(sequence)},
      core_{*sequence_->core},
      first_{span.first},
      uses_{sequence_->uses(span)},
      dag_{Dag::of(uses_)},
      launches_to_measure_{tuning::measured_launches},
      costs_ns_(span.size(), tuning::unmeasured_cost_ns) {
    list_accesses();
    plan();
}

// Each region once, and ranges that touch as one.
void CompiledRun::list_accesses() {
    std::vector<Use> all{uses_.all().begin(), uses_.all().end()};
    std::ranges::sort(all, {}, [](Use use) { return std::tuple{use.variable().id, use.writes(), use.bytes()}; });
    for (std::size_t next = 0; next < all.size();) {
        const Use first = all[next];
        Variable& variable = first.variable();
        Region bytes = first.bytes();
        const auto joins = [&](Use use) {
            const Region more = use.bytes();
            return &use.variable() == &variable && use.writes() == first.writes() &&
                   (more == bytes || (more.is_range() && bytes.is_range() && more.begin <= bytes.end));
        };
        std::uint32_t count = 0;
        for (; next < all.size() && joins(all[next]); ++next, ++count) {
            bytes = bytes.is_range() ? Region::range(bytes.begin, std::max(bytes.end, all[next].bytes().end)) : bytes;
        }
        const Region* part = bytes != variable.extent() ? &regions_.emplace_back(bytes) : nullptr;
        const AccessMode mode = first.writes() ? AccessMode::write : AccessMode::read;
        if (part == nullptr && !accesses_.empty() && Internals::variable(accesses_.back()) == &variable &&
            Internals::part(accesses_.back()) == nullptr) {  // The write stands for the read.
            accesses_.pop_back();
            writers_.pop_back();
        }
        accesses_.push_back(Internals::access(variable, mode, part));
        writers_.push_back(first.writes() ? count : 0);
    }
}

CompiledRun::~CompiledRun() = default;

void CompiledRun::plan() {
    bool has_priorities = false;
    for (std::size_t node = 0; node < dag_.size(); ++node) {
        has_priorities |= sequence_->operations[first_ + node].options.priority != 0;
    }
    std::vector<float> evened_ns = even_out(costs_ns_, *sequence_, first_, uses_);
    Fusion fusion = fuse(dag_, evened_ns, core_.workers(), has_priorities);
    auto made = std::make_unique<Plan>(fusion.bundles.size());
    made->steps.reserve(dag_.size());
    for (Node index = 0; index < made->bundles.size(); ++index) {
        Bundle& bundle = made->bundles[index];
        bundle.token.body = &replayed_type<Token>;
        bundle.token.flags = attended;
        ::new (bundle.token.closure()) Token{this, index, false};
        bundle.rank = {INT_MIN, fusion.path_ns[index]};
        for (const Node node : fusion.bundles[index]) {
            const Captured& operation = captured(node);
            const auto uses = uses_[node];
            const auto has_version = [](Use use) { return use.counts_version() && use.whole().type == nullptr; };
            const auto written = std::ranges::find_if(uses, has_version);
            made->steps.push_back({{operation.type->invoke, operation.closure, operation.modes},
                                   written != uses.end() ? &written->whole().version : nullptr,
                                   operation.layer != nullptr ? operation.arguments.data() : nullptr,
                                   static_cast<std::uint32_t>(operation.arguments.size()),
                                   node,
                                   std::ranges::count_if(uses, has_version) <= 1});
            bundle.rank.first = std::max(bundle.rank.first, operation.options.priority);
        }
        bundle.steps = std::span{made->steps}.last(fusion.bundles[index].size());
        for (const Node from : fusion.order.predecessors(index)) {
            made->bundles[from].successors.push_back(index);
            ++bundle.predecessors;
        }
    }
    made->last_bundles = static_cast<std::uint32_t>(
        std::ranges::count_if(made->bundles, [](const Bundle& bundle) { return bundle.successors.empty(); }));
    const double work_ns = std::accumulate(costs_ns_.begin(), costs_ns_.end(), 0.0);
    const double doubt_ns = static_cast<double>(dag_.size()) * tuning::measuring_error_ns +
                            static_cast<double>(made->bundles.size()) * tuning::hand_over_ns;
    made->shortest_ns = (work_ns - doubt_ns) / core_.workers() / tuning::drift_factor;
    made->longest_ns = (work_ns + doubt_ns) * tuning::drift_factor;
    bundle_count_.store(made->bundles.size(), std::memory_order_relaxed);
    made->fusion = std::move(fusion);
    made->costs_ns = std::move(evened_ns);
    plan_ = std::move(made);
}

// Null if there is no memory for it.
Crew* CompiledRun::crew() noexcept {
    try {
        if (plan_->crew == nullptr) {
            std::vector<int> priorities(plan_->bundles.size());
            std::ranges::transform(plan_->bundles, priorities.begin(),
                                   [](const Bundle& each) { return each.rank.first; });
            plan_->crew = std::make_unique<Crew>(*this, core_, plan_->fusion, uses_, plan_->costs_ns, priorities);
        }
        return plan_->crew.get();
    } catch (const std::bad_alloc&) {
        return nullptr;
    }
}

void CompiledRun::count(ReplayStatistics& statistics) const noexcept {
    statistics.compiled_operations += dag_.size();
    statistics.edges += dag_.edges();
    statistics.redundant_edges += dag_.redundant_edges();
    statistics.bundles += bundle_count_.load(std::memory_order_relaxed);
}

bool CompiledRun::may_follow_completion() const {
    return core_.counts.held_open.load(std::memory_order_relaxed) != 0 && core_.tracking.with_graph([&](Graph& graph) {
        return std::ranges::any_of(graph.find_awaited(accesses_), [](Ref each) {
            return each.operation->kind != Kind::body || each.operation->body != &replayed_type<Entry>;
        });
    });
}

void CompiledRun::push(const std::shared_ptr<CompiledRun>& compiled, std::uint64_t launch, const Group& group) {
    const Sequence& sequence = *compiled->sequence_;
    Entry entry{compiled, launch};
    const PushOptions options{.name = sequence.name, .group = group};
    const PushDetails details{.writers = compiled->writers_};
    sequence.core->tracking.push({&replayed_type<Entry>, &entry}, compiled->accesses_, &options, sequence.location,
                                 PushMode::launch, &details);
}

Operation* CompiledRun::run(Operation& record, Runner& runner) noexcept {
    if (record.body == &replayed_type<Entry>) {
        const Entry& entry = *std::launder(static_cast<Entry*>(record.closure()));
        entry.compiled->take_record(record, entry.launch, runner);
        return entry.compiled->start(runner);
    }
    const Token token = token_of(record);
    return token.compiled->run_bundle(token.alone ? token.bundle : token.compiled->take_best(), runner);
}

void CompiledRun::take_record(Operation& record, std::uint64_t launch, Runner& runner) noexcept {
    record.status.store(runner.stamper.next(runner.index), std::memory_order_relaxed);
    record_ = &record;
    loop_ = nullptr;
    launch_ = launch + sequence_->looped.load(std::memory_order_relaxed);
    turns_ = 0;
}

// It sets all that a launch changes, since in a forked child the last may have stopped anywhere.
// Relaxed: the executor's queues publish it.
Operation* CompiledRun::start(Runner& runner) noexcept {
    started_at_ = Clock::now();
    Plan& plan = *plan_;
    plan.unfinished.store(plan.last_bundles, std::memory_order_relaxed);
    if (plan.bundles.size() == 1 && loop_ == nullptr) {
        return run_bundle(0, runner);
    }
    plan.lock.unlock();
    plan.ready.clear();
    Operation* tokens = nullptr;
    for (Bundle& bundle : plan.bundles) {
        bundle.token.unmet.store(bundle.predecessors, std::memory_order_relaxed);
        if (bundle.predecessors == 0) {
            bundle.token.next = std::exchange(tokens, &bundle.token);
        }
    }
    RWFLOW_ASSERT(tokens != nullptr);
    return offer(tokens, runner);
}

void CompiledRun::call_bundle(Node index, std::uint64_t launch, Runner& runner) noexcept {
    Launch state{launch, &sequence_->waits};
    Frame frame{core_, *record_, &runner};
    frame.launch = &state;
    run_steps(plan_->bundles[index].steps, frame);
}

// The launch cannot end while this thread holds a token, or a dependency of a successor. Without either, it must
// not touch the compiled run.
Operation* CompiledRun::run_bundle(Node index, Runner& runner) noexcept {
    Plan& plan = *plan_;
    const Bundle& bundle = plan.bundles[index];
    call_bundle(index, launch_, runner);
    if (bundle.successors.empty()) {
        // Acquire and release: the last sees what every bundle wrote, and hands that on when it closes the record.
        return plan.unfinished.fetch_sub(1, std::memory_order_acq_rel) == 1 ? finish(runner) : nullptr;
    }
    Operation* tokens = nullptr;
    for (const Node successor : std::span{bundle.successors}) {
        if (Operation& token = plan.bundles[successor].token; token.meet_dependencies()) {
            token.next = std::exchange(tokens, &token);
        }
    }
    return tokens != nullptr ? offer(tokens, runner) : nullptr;
}

// Returns one of the tokens, for this worker to go on with.
Operation* CompiledRun::offer(Operation* tokens, Runner& runner) noexcept {
    Plan& plan = *plan_;
    if (tokens->next == nullptr && !plan.any_ready.load(std::memory_order_relaxed)) {
        token_of(*tokens).alone = true;
        return tokens;
    }
    {
        const std::lock_guard guard{plan.lock};
        for (Operation* token = tokens; token != nullptr; token = token->next) {
            token_of(*token).alone = false;
            plan.ready.push_back(token_of(*token).bundle);
            std::ranges::push_heap(plan.ready, plan.by_rank());
        }
        plan.any_ready.store(true, std::memory_order_relaxed);
    }
    std::array<Operation*, tuning::steal_batch> batch;  // NOLINT(*-member-init): only the part set is read.
    for (Operation* rest = tokens->next; rest != nullptr;) {
        std::size_t count = 0;
        for (; rest != nullptr && count < batch.size(); rest = rest->next) {
            batch[count++] = rest;
        }
        core_.executor().submit(std::span{batch}.first(count), &runner, Executor::Source::released);
    }
    return tokens;
}

CompiledRun::Node CompiledRun::take_best() noexcept {
    Plan& plan = *plan_;
    const std::lock_guard guard{plan.lock};
    std::ranges::pop_heap(plan.ready, plan.by_rank());
    const Node best = plan.ready.back();
    plan.ready.pop_back();
    plan.any_ready.store(!plan.ready.empty(), std::memory_order_relaxed);
    return best;
}

void CompiledRun::run_steps(std::span<const Step> steps, Frame& frame) noexcept {
    if (launches_to_measure_ != 0) [[unlikely]] {
        const Clock::duration reading = time_of_reading_the_clock();
        const bool first = launches_to_measure_ == tuning::measured_launches;
        auto before = Clock::now();
        for (const Step& step : steps) {
            run_with_care(step.node, frame);
            const auto after = Clock::now();
            const std::chrono::duration<float, std::nano> cost{after - std::exchange(before, after) - reading};
            float& known = costs_ns_[step.node];
            known = std::max(1.0F, first ? cost.count() : std::min(known, cost.count()));
        }
        return;
    }
    const Failures& failures = core_.failures;
    const GroupSet* groups = record_->groups();
    Outcome outcome;
    for (const Step& step : steps) {
        if (!step.plain || failures.any_poison() || (groups != nullptr && groups->first_cancelled() != nullptr))
            [[unlikely]] {
            run_with_care(step.node, frame);
            continue;
        }
        if (step.arguments != nullptr) {
            frame.launch->arguments = {step.arguments, step.argument_count};
        }
        if (core_.running.run_body(step.body, nullptr, frame, outcome) == Ran::and_threw) {
            apply(step.node, std::exchange(outcome, {}));
        }
        end_body(frame);
        if (step.version != nullptr) {
            count_writer(*step.version);
        }
    }
}

[[gnu::noinline]] void CompiledRun::run_with_care(Node node, Frame& frame) noexcept {
    const Captured& operation = captured(node);
    const auto uses = uses_[node];
    const GroupSet* groups = record_->groups();
    const bool suspect =
        core_.failures.touches_poison(uses) || (groups != nullptr && groups->first_cancelled() != nullptr);
    frame.launch->arguments = operation.arguments;
    const BodyCall body{operation.type->invoke, operation.closure, operation.modes};
    Outcome outcome;
    // The record is a temporary of the call, so that only a suspect pays for making it.
    const Ran ran = suspect ? core_.running.run_body(body, AsPushed{operation, uses, *record_}.get(), frame, outcome)
                            : core_.running.run_body(body, nullptr, frame, outcome);
    if (ran != Ran::no) {
        end_body(frame);
        frame.poison = nullptr;
    }
    if (suspect || outcome.error != nullptr) {
        apply(node, outcome);
    }
    count_writers(uses);
}

[[gnu::noinline]] void CompiledRun::apply(Node node, const Outcome& outcome) noexcept {
    apply(captured(node), uses_[node], node, outcome);
}

// The launches of a loop share one record, so each numbers its failures after those of the last and of its test.
void CompiledRun::apply(const Captured& operation, std::span<const Use> uses, Node place,
                        const Outcome& outcome) noexcept {
    const AsPushed pushed{operation, uses, *record_};
    core_.running.apply(pushed.record, outcome, nullptr, static_cast<Node>(turns_ * (dag_.size() + 1) + place));
}

Operation* CompiledRun::finish(Runner& runner) noexcept {
    launches_to_measure_ != 0 ? plan_again() : review(Clock::now());
    if (loop_ != nullptr) {
        again_ = test(runner);
        return go_on(runner);
    }
    end_record(runner);
    return nullptr;
}

// Ending the record may start the next launch, or destroy the compiled run.
void CompiledRun::end_record(Runner& runner) noexcept {
    Outcome none;
    core_.running.end_and_submit(*record_, none, &runner);
}

// After each launch that was measured.
void CompiledRun::plan_again() noexcept {
    const auto now = Clock::now();
    --launches_to_measure_;
    try {
        plan();
    } catch (const std::bad_alloc&) {
        core_.log.write(LogLevel::warning, "out of memory: a replay keeps its old plan");
    }
    next_planning_ = now + (Clock::now() - now) * tuning::planning_share * tuning::measured_launches;
    drifted_ = 0;
}

// After each other launch. It notices when the measurements have gone stale.
void CompiledRun::review(Clock::time_point now) noexcept {
    const std::chrono::duration<double, std::nano> time = now - std::exchange(started_at_, now);
    const bool fits = time.count() >= plan_->shortest_ns && time.count() <= plan_->longest_ns;
    drifted_ = fits ? 0 : std::min(drifted_ + 1, tuning::drifted_launches);
    if (drifted_ == tuning::drifted_launches && now >= next_planning_) {
        launches_to_measure_ = tuning::measured_launches;
    }
}

}  // namespace rwflow::detail
