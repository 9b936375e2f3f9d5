#include "engine/capture/crew.hpp"

#include <algorithm>

#include "engine/capture/compiled_run.hpp"
#include "engine/capture/seating.hpp"
#include "engine/capture/tuning.hpp"

namespace rwflow::detail {

struct Crew::Bundle {
    Node index = 0;
    std::uint32_t predecessors = 0;
    double cost_ns = 0;
    Seat* seat = nullptr;
    std::vector<Bundle*> successors;
    alignas(2 * cache_line_bytes) std::atomic<std::uint32_t> met{0};  // Predecessors that have ended.
};

struct Crew::Seat {
    enum class State : std::uint8_t { closed, queued, running };

    Operation record{};
    Crew* crew = nullptr;
    std::vector<Bundle*> bundles;
    alignas(2 * cache_line_bytes) std::atomic<State> state{State::closed};  // Rarely changed, and read by all.
    alignas(2 * cache_line_bytes) std::atomic<Cursor> next{};
};

Crew::Crew(CompiledRun& run, Core& core, const Fusion& fusion, const Lists<Use>& uses, std::span<const float> costs_ns,
           std::span<const int> priorities)
    : run_{run}, core_{core}, bundles_(fusion.bundles.size()) {
    static constexpr CompoundType seat_type{{}, &Crew::run};
    std::vector<double> bundle_ns(bundles_.size());
    for (Node index = 0; index < bundles_.size(); ++index) {
        for (const Node node : fusion.bundles[index]) {
            bundle_ns[index] += costs_ns[node];
        }
    }
    const std::vector<std::size_t> seat_of = choose_seats(fusion, uses, bundle_ns, core.workers());
    seats_ = std::vector<Seat>(std::ranges::max(seat_of) + 1);
    for (Seat& seat : seats_) {
        seat.crew = this;
        seat.record.body = &seat_type;
        seat.record.flags = attended;
        seat.record.seq = 1;  // Unlike its `origin`, so that it counts as nested: it renews itself.
        ::new (seat.record.closure()) Seat*(&seat);
    }
    for (const Node index : order_by_priority(fusion.order, seat_of, bundle_ns, priorities)) {
        Bundle& bundle = bundles_[index];
        bundle.index = index;
        bundle.cost_ns = std::max(bundle_ns[index], tuning::seat_slice_ns / tuning::seat_slice_bundles);
        bundle.seat = &seats_[seat_of[index]];
        bundle.seat->bundles.push_back(&bundle);
        for (const Node from : fusion.order.predecessors(index)) {
            bundles_[from].successors.push_back(&bundle);
            ++bundle.predecessors;
        }
    }
    last_bundles_ = static_cast<std::uint32_t>(
        std::ranges::count_if(bundles_, [](const Bundle& bundle) { return bundle.successors.empty(); }));
}

Crew::~Crew() = default;

// It sets all that a loop changes, since in a forked child the last may have stopped anywhere.
// Relaxed: opening a seat publishes it.
Operation* Crew::start(std::uint64_t launch, Runner& runner) noexcept {
    const auto low = static_cast<std::uint32_t>(launch);
    for (Bundle& bundle : bundles_) {
        bundle.met.store(bundle.predecessors * low, std::memory_order_relaxed);
    }
    for (Seat& seat : seats_) {
        seat.state.store(Seat::State::closed, std::memory_order_relaxed);
        seat.next.store({low, 0}, std::memory_order_relaxed);
    }
    launch_.store(launch, std::memory_order_relaxed);
    over_.store(false, std::memory_order_relaxed);
    ended_.store(last_bundles_ * low, std::memory_order_relaxed);
    open_seats_.store(1, std::memory_order_relaxed);
    seats_[0].state.store(Seat::State::queued, std::memory_order_relaxed);
    for (Seat& seat : seats_) {
        open(seat, runner);
    }
    return &seats_[0].record;
}

// The caller has a seat that is open, so the count is not 0.
void Crew::open(Seat& seat, Runner& runner) noexcept {
    if (auto state = seat.state.load();
        state == Seat::State::closed && seat.state.compare_exchange_strong(state, Seat::State::queued)) [[unlikely]] {
        ++open_seats_;
        core_.executor().submit(std::array{&seat.record}, &runner, Executor::Source::released);
    }
}

Operation* Crew::run(Operation& record, Runner& runner) noexcept {
    Seat& seat = **std::launder(static_cast<Seat**>(record.closure()));
    return seat.crew->serve(seat, runner);
}

// Once the seat is queued again or no longer counted, this thread must not touch the crew.
Operation* Crew::serve(Seat& seat, Runner& runner) noexcept {
    seat.state = Seat::State::running;
    for (double spent_ns = 0; spent_ns < tuning::seat_slice_ns;) {
        const Bundle* bundle = await_bundle(seat, spent_ns);
        if (bundle == nullptr) {
            seat.state = Seat::State::closed;
            if (--open_seats_ != 0) {
                return nullptr;
            }
            RWFLOW_ASSERT(over_);
            return run_.go_on(runner);
        }
        run_bundle(*bundle, runner);
        spent_ns += bundle->cost_ns;
    }
    seat.state = Seat::State::queued;
    runner.stamper.expire();
    return core_.executor().let_others_pass(runner, seat.record);
}

bool Crew::is_ready(const Seat& seat, Cursor next) const noexcept {
    const Bundle& bundle = *seat.bundles[next.index];
    return bundle.predecessors != 0 ? bundle.met == bundle.predecessors * (next.launch + 1)
                                    : static_cast<std::uint32_t>(launch_) == next.launch;
}

// Null if that bundle is not ready, or another thread has it.
const Crew::Bundle* Crew::take(Seat& seat, Cursor next) noexcept {
    const Cursor after =
        next.index + 1 < seat.bundles.size() ? Cursor{next.launch, next.index + 1} : Cursor{next.launch + 1, 0};
    Cursor expected = next;
    return is_ready(seat, next) && seat.next.compare_exchange_strong(expected, after) ? seat.bundles[next.index]
                                                                                      : nullptr;
}

// Returns null if the seat should close. Reading the cursor of a running seat takes its cache line, so that is rare.
const Crew::Bundle* Crew::await_bundle(Seat& own, double& spent_ns) noexcept {
    if (const Bundle* bundle = take(own, own.next)) {
        return bundle;
    }
    Spinner spinner{tuning::search_time};
    const Clock::time_point began = spinner.now();
    Clock::time_point look_at = began + tuning::seat_patience;
    Seat* late = nullptr;  // Its next bundle was ready at the last look.
    Cursor late_next{};
    const Bundle* found = nullptr;
    for (bool last = false; found == nullptr && !last && !over_;) {
        last = !spinner.spin();
        found = take(own, own.next);
        const bool looks = spinner.now() >= look_at;
        if (found == nullptr && looks) {
            look_at = spinner.now() + tuning::seat_patience;
            found = late != nullptr ? take(*std::exchange(late, nullptr), late_next) : nullptr;
        }
        for (auto other = seats_.begin(); found == nullptr && other != seats_.end(); ++other) {
            if (last || other->state != Seat::State::running) {
                found = take(*other, other->next);
            } else if (looks && late == nullptr) {
                late_next = other->next;
                late = is_ready(*other, late_next) ? &*other : nullptr;
                // Moving a bundle's data costs about as much as running it.
                const std::chrono::duration<double, std::nano> cost{other->bundles[late_next.index]->cost_ns};
                look_at += late != nullptr ? std::chrono::duration_cast<Clock::duration>(cost) : Clock::duration{};
            }
        }
    }
    spent_ns += std::chrono::duration<double, std::nano>{spinner.now() - began}.count();
    return found;
}

void Crew::run_bundle(const Bundle& bundle, Runner& runner) noexcept {
    const std::uint64_t launch = launch_;
    const std::uint32_t launches = static_cast<std::uint32_t>(launch) + 1;
    run_.call_bundle(bundle.index, launch, runner);
    for (Bundle* successor : bundle.successors) {
        if (++successor->met == successor->predecessors * launches) {
            open(*successor->seat, runner);
        }
    }
    if (!bundle.successors.empty() || ++ended_ != last_bundles_ * launches) {
        return;
    }
    if (!run_.end_turn(runner)) {
        over_ = true;
        return;
    }
    launch_ = launch + 1;
    for (Seat& seat : seats_) {
        if (seat.state == Seat::State::closed && seat.bundles[0]->predecessors == 0) {
            open(seat, runner);
        }
    }
}

}  // namespace rwflow::detail
