// The engine's lock-free protocols, from their real headers, in every interleaving. Each is also run with faults
// put in, which must be found. `protocols_test --traces` prints those counterexamples.
#include "tests/models/primitives.hpp"
// Only now:
#include <iostream>
#include <optional>

#include "engine/base/doorbell.hpp"
#include "engine/base/striped_lock.hpp"
#include "engine/run/idle.hpp"
#include "engine/run/inbox.hpp"
#include "engine/run/loop_gate.hpp"
#include "engine/run/priority_queues.hpp"
#include "engine/run/work_queue.hpp"

// The library's is not linked. No scenario has a path between queued operations.
bool rwflow::detail::leads_to(const Operation& /*from*/, const Operation& /*to*/) noexcept { return false; }

namespace rwflow::model {
namespace {

using detail::Operation;
using End = detail::WorkQueue::End;

/// A mistake in how the scenario, which stands for the engine's .cpp files, calls the headers.
enum class Slip : std::uint8_t {
    none,
    early_retire,
    no_look_before_sleep,
    no_look_after_search,
    no_wake_at_stop,
    no_wait_for_helpers,
    out_of_order,
    stale_read
};

/// The records of a scenario. `contents` stands for the plain fields of each, and `results` for what it writes.
template <std::size_t Count>
struct Operations {
    std::array<Operation, Count> records;
    std::array<Plain, Count> contents;
    std::array<Plain, Count> results;
    std::array<int, Count> runs{};

    [[nodiscard]] std::size_t index_of(const Operation& record) const { return &record - records.data(); }
    Operation& fill(std::size_t index) {
        contents[index].write();
        return records[index];
    }
    void run(const Operation& record) {
        contents[index_of(record)].read();
        results[index_of(record)].write();
        expect(++runs[index_of(record)] == 1, "an operation runs twice");
    }
};

// Threads 1 and 2 end the operations 0 and 1. Meanwhile thread 0 pushes 2, which follows both, and then recycles
// the record of 0 if it may. Operation 1 has so many successors that the new one goes into a chunk.
class HandOver final : public Scenario {
public:
    static constexpr int threads = 3;

    explicit HandOver(Slip slip) : slip_{slip} {
        for (const std::size_t index : {0, 1}) {
            all_.records[index].links.store(0);
            all_.records[index].seq = index + 1;
        }
        Operation& crowded = all_.records[1];
        crowded.more_successors = crowded.last_chunk = &chunk_;
        while (crowded.linked < crowded.successors.size()) {
            crowded.add_successor(bystander_);
        }
    }

    void run(int thread) override { thread == 0 ? push() : end(thread - 1); }
    void check(bool all_returned) override { expect(all_returned && all_.runs[2] == 1, "an operation is lost"); }

private:
    // As `Graph::follow`, `Graph::link` and `Records::refill`.
    void push() {
        Operation& pushed = all_.fill(2);
        std::array<bool, 2> follows{};
        for (const std::size_t index : {0, 1}) {
            follows[index] = detail::Ref{&all_.records[index], index + 1}.pending();
        }
        const auto count = static_cast<std::uint32_t>(std::ranges::count(follows, true));
        pushed.links.store(0, std::memory_order_relaxed);
        pushed.unmet.store(count, std::memory_order_relaxed);
        std::uint32_t ended = 0;
        for (const std::size_t index : {0, 1}) {
            if (follows[index]) {
                links_[index].write();
                ended += all_.records[index].add_successor(pushed) ? 0 : 1;
            }
        }
        if (ended == count || (ended != 0 && pushed.meet_dependencies(ended))) {
            run_successor();
        }
        if (all_.records[0].recyclable()) {
            links_[0].write();
            all_.fill(0).seq = 4;
            all_.records[0].links.store(0, std::memory_order_relaxed);
            expect(!detail::Ref{all_.records.data(), 1}.pending(), "a recycled record is taken for its former self");
        }
    }

    // As `Released::close`.
    void end(std::size_t index) {
        Operation& operation = all_.records[index];
        all_.run(operation);
        const std::uint32_t count = operation.close();
        if (slip_ == Slip::early_retire) {
            operation.retire();
        }
        operation.for_each_successor(count, [&](std::span<Operation* const> successors) {
            all_.contents[index].read();
            for (Operation* successor : successors) {
                if (successor != &bystander_) {
                    links_[index].read();
                    successor->meet_dependencies() ? run_successor() : void();
                }
            }
        });
        if (slip_ != Slip::early_retire) {
            operation.retire();
        }
    }

    void run_successor() {
        expect(all_.runs[0] + all_.runs[1] == 2, "an operation runs early");
        all_.results[0].read();
        all_.results[1].read();
        all_.run(all_.records[2]);
    }

    Operations<3> all_;
    Operation bystander_;
    std::array<Plain, 2> links_;  // Where each keeps the new successor.
    detail::SuccessorChunk chunk_{};
    const Slip slip_;
};

// Two operations are queued. At once, the owner pops, another thread pushes a third, and a thief steals.
template <End Pushed, End Stolen>
class Queue final : public Scenario {
public:
    static constexpr int threads = 3;

    explicit Queue(Slip /*slip*/) { queue_.push(std::array{all_.records.data(), &all_.records[1]}, End::back); }

    void run(int thread) override {
        if (thread == 0) {
            queue_.push(std::array{&all_.fill(2)}, Pushed);
        } else if (thread == 1) {
            steal(Stolen);
        } else if (const Operation* popped = queue_.pop()) {
            all_.run(*popped);
        }
    }
    void check(bool all_returned) override {
        expect(all_returned, "the lock is never free");
        while (const Operation* left = all_returned ? queue_.pop() : nullptr) {
            ++all_.runs[all_.index_of(*left)];
        }
        expect(all_.runs == std::array{1, 1, 1}, "an operation is lost");
    }

private:
    void steal(End end) {
        std::array<Operation*, 2> room{};
        for (const Operation* stolen : queue_.steal(room, end)) {
            all_.run(*stolen);
        }
    }

    Operations<3> all_;
    detail::WorkQueue queue_;
};

// A worker offers an operation. At once a thief takes it, a substitute looks for a dependency, which moves it, and a
// searcher takes its last look.
class Offer final : public Scenario {
public:
    static constexpr int threads = 3;

    explicit Offer(Slip /*slip*/) { queue_.reserve(2); }

    void run(int thread) override {
        if (thread == 0) {
            queue_.push(std::array{&all_.fill(0)}, End::back);
            expect(!queue_.surely_empty() || taking_.load(), "an operation is lost");
        } else if (thread == 1) {
            taking_.store(true);
            if (const Operation* taken = queue_.take_offer()) {
                all_.run(*taken);
            }
        } else {
            queue_.take_dependency(all_.records[1]);
        }
    }
    void check(bool all_returned) override {
        all_.runs[0] += all_returned && queue_.pop() != nullptr ? 1 : 0;
        expect(all_.runs[0] == 1, "an operation is lost");
    }

private:
    Operations<2> all_;
    Atomic<bool> taking_{false};
    detail::WorkQueue queue_;
};

// An inbox of one slot is full. Two workers take from it, while the pusher posts again if it can.
class Posting final : public Scenario {
public:
    static constexpr int threads = 3;

    explicit Posting(Slip /*slip*/) {
        inbox_.set_capacity(1);
        posted_ += inbox_.post(all_.records[0]) ? 1 : 0;
    }

    void run(int thread) override {
        if (thread == 0) {
            posted_ += inbox_.post(all_.fill(1)) ? 1 : 0;
        } else if (const Operation* taken = take()) {
            all_.run(*taken);
        }
    }
    void check(bool /*all_returned*/) override {
        while (const Operation* left = take()) {
            ++all_.runs[all_.index_of(*left)];
        }
        expect(all_.runs == std::array{1, posted_ - 1}, "an operation is lost");
    }

private:
    const Operation* take() {
        std::array<Operation*, 1> room{};
        return inbox_.take(room).empty() ? nullptr : room[0];
    }

    Operations<2> all_;
    detail::Inbox inbox_;
    int posted_ = 0;
};

// Two threads wake each other, twice. Each signal is destroyed the moment it has been seen, and the next takes its
// place, so a late `futex_wake` hits that one.
class Signals final : public Scenario {
public:
    static constexpr int threads = 2;

    explicit Signals(Slip /*slip*/) {}

    void run(int thread) override {
        for (int round = 0; round < 2; ++round) {
            if (thread == 0) {
                message_.write();
                signals_[1]->raise();
            }
            expect(signals_[thread]->sleep(), "a sleep ends early");
            signals_[thread].emplace();
            message_.write();
            if (thread == 1) {
                signals_[0]->raise();
            }
        }
    }
    void check(bool all_returned) override { expect(all_returned, "a wake-up is lost"); }

private:
    std::array<std::optional<detail::Signal>, 2> signals_{std::optional<detail::Signal>{std::in_place},
                                                          std::optional<detail::Signal>{std::in_place}};
    Plain message_;
};

/// Its operations go to the front, and so under its lock.
struct LockedQueue : detail::WorkQueue {};
/// An inbox with the lock of its shard. It has been used before.
struct ShardInbox {
    void reserve(std::size_t count) {
        inbox.set_capacity(count);
        std::array<Operation*, 1> room{};
        if (Operation earlier; inbox.post(earlier)) {
            inbox.take(room);
        }
    }
    [[nodiscard]] bool surely_empty() const { return inbox.surely_empty(lock); }

    detail::Inbox inbox;
    detail::SpinLock lock;
};

/// Two heaps. Operations go to the second, and workers look from the first.
struct TwoHeaps : detail::PriorityQueues {
    TwoHeaps() : PriorityQueues{2} {}
};

void submit(ShardInbox& shard, std::span<Operation* const> ready) {
    const std::lock_guard guard{shard.lock};
    expect(shard.inbox.post(*ready[0]), "the inbox is full");
}
Operation* take(ShardInbox& shard) {
    std::array<Operation*, 1> room{};
    return shard.inbox.take(room).empty() ? nullptr : room[0];
}
void submit(LockedQueue& queue, std::span<Operation* const> ready) { queue.push(ready, End::front); }
void submit(detail::WorkQueue& queue, std::span<Operation* const> ready) { queue.push(ready, End::back); }
void submit(TwoHeaps& queue, std::span<Operation* const> ready) {
    for (Operation* operation : ready) {
        operation->priority = 1;
        queue.push(1, *operation);
    }
}
Operation* take(detail::WorkQueue& queue) {
    std::array<Operation*, 1> room{};
    return queue.steal(room, End::front).empty() ? nullptr : room[0];
}
Operation* take(TwoHeaps& queue) {
    const auto top = queue.top(0);
    return top.priority > 0 ? queue.pop(top) : nullptr;
}

// Thread 0 submits one operation for each worker, with one `notify`. A worker that has found one is busy for ever,
// so each must be woken. Workers beyond `Cap` doze.
template <class AnyQueue, int Workers, bool OneAsleep = false, int Cap = Workers>
class Sleeping final : public Scenario {
public:
    static constexpr int threads = 1 + Workers;

    explicit Sleeping(Slip slip) : slip_{slip} { queue_.reserve(Workers); }

    void run(int thread) override {
        if (thread != 0) {
            search(thread);
            return;
        }
        std::array<Operation*, Workers> ready{};
        for (std::size_t index = 0; index < ready.size(); ++index) {
            ready[index] = &all_.fill(index);
        }
        submit(queue_, ready);
        idle_.notify();
    }
    void check(bool all_returned) override { expect(all_returned, "a wake-up is lost"); }
    [[nodiscard]] bool last_starts_alone() const override { return OneAsleep; }

private:
    // As `ThreadedExecutor::search`, with time for one look before each sleep.
    void search(int slot) {
        bool within_cap = idle_.start_searching();
        const Operation* found = nullptr;
        while ((found = take(queue_)) == nullptr) {
            detail::Idle::Sleeper sleeper{.slot = slot, .signal = {}, .dozing = !within_cap};
            within_cap = idle_.sleep(
                sleeper, [&] { return slip_ != Slip::no_look_before_sleep && !queue_.surely_empty(); },
                [&] { return sleeper.signal.raised(); });
        }
        idle_.stop_searching([&] { return slip_ != Slip::no_look_after_search && !queue_.surely_empty(); });
        all_.run(*found);
    }

    Operations<Workers> all_;
    AnyQueue queue_;
    detail::Idle idle_{Workers, Cap};
    const Slip slip_;
};

// As `ThreadedExecutor::stop`, with two workers: the flag is relaxed, and the lock of `wake_if` shows it.
class Stopping final : public Scenario {
public:
    static constexpr int threads = 3;

    explicit Stopping(Slip slip) : slip_{slip} {}

    void run(int thread) override {
        const auto should_leave = [&] { return stopping_.load(std::memory_order_relaxed); };
        if (thread == 0) {
            stopping_.store(true, std::memory_order_relaxed);
            idle_.wake_if([&](const auto& sleeper) { return slip_ != Slip::no_wake_at_stop || sleeper.slot == 1; });
            return;
        }
        idle_.start_searching();
        while (!should_leave()) {
            detail::Idle::Sleeper sleeper{thread, false, {}};
            idle_.sleep(
                sleeper, [&] { return slip_ != Slip::no_look_before_sleep && should_leave(); }, [] { return false; });
        }
        idle_.stop_searching([] { return false; });
    }
    void check(bool all_returned) override { expect(all_returned, "a wake-up is lost"); }

private:
    Atomic<bool> stopping_{false};
    detail::Idle idle_{2};
    const Slip slip_;
};

// The heaps are empty, but have been used. Two workers forget that, while a third thread pushes.
class Forgetting final : public Scenario {
public:
    static constexpr int threads = 3;

    explicit Forgetting(Slip /*slip*/) {
        all_.records[0].priority = 1;
        heaps_.push(0, all_.records[0]);
        heaps_.pop(heaps_.top(0));
    }

    void run(int thread) override { thread == 0 ? heaps_.push(0, all_.records[0]) : heaps_.forget_if_empty(); }
    void check(bool /*all_returned*/) override { expect(heaps_.top(0).priority == 1, "an operation is lost"); }

private:
    Operations<1> all_;
    detail::PriorityQueues heaps_{1};
};

// As `OpenLoops`: a leader runs loops through one gate, and each helper tries once to take part.
template <int Helpers, int Loops>
class Helping final : public Scenario {
public:
    static constexpr int threads = 1 + Helpers;

    explicit Helping(Slip slip) : slip_{slip} {}

    void run(int thread) override { thread == 0 ? lead() : help(thread - 1); }
    void check(bool all_returned) override { expect(all_returned, "a wake-up is lost"); }

private:
    void lead() {
        for (int round = 0; round < Loops; ++round) {
            loop_.write();
            gate_.open();
            if (!gate_.shut() && !gate_.empty() && slip_ != Slip::no_wait_for_helpers) {
                gate_.sleep_until_empty();
            }
            for (Plain& result : results_) {
                result.read();
            }
        }
        loop_.write();
    }
    void help(int helper) {
        if (const auto inside = gate_.helpers_if_open(); inside && gate_.enter(*inside)) {
            loop_.read();
            results_[helper].write();
            gate_.leave();
        }
    }

    detail::LoopGate gate_;
    Plain loop_;
    std::array<Plain, Helpers> results_;
    const Slip slip_;
};

// A leader opens a loop that needs a helper, while the only other worker falls asleep.
class Calling final : public Scenario {
public:
    static constexpr int threads = 2;

    explicit Calling(Slip /*slip*/) {}

    void run(int thread) override {
        if (thread == 0) {
            gate_.open();
            idle_.notify();
            return;
        }
        idle_.start_searching();
        detail::Idle::Sleeper sleeper{thread, false, {}};
        idle_.sleep(
            sleeper, [&] { return gate_.helpers_if_open().has_value(); }, [] { return false; });
    }
    void check(bool all_returned) override { expect(all_returned, "a wake-up is lost"); }

private:
    detail::LoopGate gate_;
    detail::Idle idle_{1};
};

// As `Claims::release`: two threads each hold a stripe, read what it guards, and find that they need the other's too.
class Widening final : public Scenario {
public:
    static constexpr int threads = 2;

    explicit Widening(Slip slip) : slip_{slip} {}

    void run(int thread) override {
        const Stripes::Set other = 2U >> thread;
        Stripes::Guard guard{stripes_, 1U << thread};
        int seen = counts_[thread].load(std::memory_order_relaxed);
        if (slip_ == Slip::out_of_order) {
            stripes_.lock(other);
            stripes_.unlock(other);
        }
        if (!guard.widen(other) && slip_ != Slip::stale_read) {
            seen = counts_[thread].load(std::memory_order_relaxed);
        }
        guarded_.write();
        for (Atomic<int>& count : counts_) {
            count.store(seen + 1, std::memory_order_relaxed);
        }
    }
    void check(bool all_returned) override {
        expect(all_returned, "the lock is never free");
        expect(!all_returned || counts_[0].load() == 2, "an operation is lost");
    }

private:
    using Stripes = detail::StripedLock<2>;

    Stripes stripes_;
    std::array<Atomic<int>, 2> counts_;
    Plain guarded_;
    const Slip slip_;
};

// As `GpuWorker::work`: two threads each leave news, relaxed, and ring. The third must see both.
class Ringing final : public Scenario {
public:
    static constexpr int threads = 3;

    explicit Ringing(Slip /*slip*/) {}

    void run(int thread) override {
        if (thread < 2) {
            news_[thread].store(true, std::memory_order_relaxed);
            doorbell_.ring();
            return;
        }
        for (doorbell_.answer(); !has_all_news(); doorbell_.answer()) {
            doorbell_.sleep(detail::never);
        }
    }
    void check(bool all_returned) override { expect(all_returned, "a wake-up is lost"); }

private:
    [[nodiscard]] bool has_all_news() const {
        return news_[0].load(std::memory_order_relaxed) && news_[1].load(std::memory_order_relaxed);
    }

    std::array<Atomic<bool>, 2> news_;
    detail::Doorbell doorbell_;
};

struct Fault {
    const char* name;
    Damage damage;
    Slip slip;
    std::string_view failure;  // That it must lead to.
};

constexpr std::string_view race = "a data race";
constexpr std::string_view lost_operation = "an operation is lost";
constexpr std::string_view lost_wake_up = "a wake-up is lost";

Fault relaxed(const char* function, std::string_view failure) {
    return {"relaxed", {function, Damage::Kind::relaxed}, Slip::none, failure};
}
Fault not_seq_cst(const char* function) {
    return {"not seq_cst", {function, Damage::Kind::not_seq_cst}, Slip::none, lost_wake_up};
}
Fault split(const char* function, std::string_view failure) {
    return {"not atomic", {function, Damage::Kind::split}, Slip::none, failure};
}

struct Report {
    bool traces = false;
    bool passed = true;

    template <class Protocol>
    void check(const char* name, std::initializer_list<Fault> faults) {
        const auto run = [](Damage damage, Slip slip) {
            return explore(
                Protocol::threads, [slip] { return std::make_unique<Protocol>(slip); }, damage);
        };
        const Result sound = run({}, Slip::none);
        passed &= sound.failure.empty();
        std::cout << name << ": " << sound.states << " states, "
                  << (sound.failure.empty() ? "correct" : "FAILED: " + sound.failure) << '\n'
                  << sound.trace << std::flush;
        for (const Fault& fault : faults) {
            const Result broken = run(fault.damage, fault.slip);
            const bool found = broken.failure == fault.failure;
            passed &= found;
            std::cout << "  " << fault.damage.function << (fault.damage.function.empty() ? "" : " ") << fault.name
                      << ": " << (found ? "" : "FAILED: expected \"" + std::string{fault.failure} + "\", but ")
                      << (broken.failure.empty() ? "nothing is found" : broken.failure) << '\n'
                      << (traces || !found ? broken.trace : "") << std::flush;
        }
    }
};

void check_all(Report& report) {
    const Fault no_last_look{"no look before sleeping", {}, Slip::no_look_before_sleep, lost_wake_up};
    report.check<HandOver>("hand-over and recycling",
                           {relaxed("add_successor", race),
                            relaxed("close", race),
                            relaxed("meet_dependencies", race),
                            relaxed("ended", race),
                            relaxed("retire", race),
                            relaxed("recyclable", race),
                            split("close", lost_operation),
                            split("meet_dependencies", lost_operation),
                            {"retired before its successors are released", {}, Slip::early_retire, race}});
    report.check<Queue<End::front, End::front>>("work queue, at the front",
                                                {relaxed("try_lock", race), relaxed("unlock", race)});
    report.check<Queue<End::back, End::back>>("work queue, at the back", {split("try_lock", "the lock is never free")});
    report.check<Signals>("signal", {relaxed("raise", race), relaxed("raised", race), split("raise", lost_wake_up),
                                     split("sleep", lost_wake_up)});
    report.check<Offer>("offer",
                        {relaxed("push", race), relaxed("take_offer", race), split("take_offer", lost_operation)});
    report.check<Posting>("inbox", {relaxed("post", race), split("take", race)});
    report.check<Sleeping<detail::WorkQueue, 1>>("sleep and wake, with an offer",
                                                 {not_seq_cst("push"), not_seq_cst("surely_empty")});
    report.check<Sleeping<ShardInbox, 1>>("sleep and wake, with an inbox",
                                          {not_seq_cst("try_lock"), not_seq_cst("wait_until_free")});
    report.check<Sleeping<LockedQueue, 1>>("sleep and wake, one worker",
                                           {not_seq_cst("try_lock"), not_seq_cst("notify"), not_seq_cst("sleep"),
                                            not_seq_cst("wait_until_free"), no_last_look});
    report.check<Sleeping<TwoHeaps, 1>>("sleep and wake, with priorities", {not_seq_cst("try_lock"), no_last_look});
    report.check<Sleeping<detail::WorkQueue, 2, true>>(
        "sleep and wake, two workers of which one is asleep",
        {{"the last searcher wakes nobody", {}, Slip::no_look_after_search, lost_wake_up}});
    report.check<Sleeping<LockedQueue, 1, false, 0>>("sleep and wake, one worker that dozes", {no_last_look});
    report.check<Sleeping<detail::WorkQueue, 2, true, 0>>(
        "sleep and wake, two workers that doze",
        {{"the last searcher wakes nobody", {}, Slip::no_look_after_search, lost_wake_up}});
    report.check<Calling>("sleep and wake, with a loop", {not_seq_cst("open"), not_seq_cst("helpers_if_open")});
    report.check<Forgetting>("priorities in use",
                             {relaxed("note_use", lost_operation), relaxed("forget_if_empty", lost_operation),
                              relaxed("wait_until_free", lost_operation)});
    report.check<Helping<1, 2>>("gate, two loops", {relaxed("open", race),
                                                    relaxed("enter", race),
                                                    relaxed("leave", race),
                                                    relaxed("shut", race),
                                                    relaxed("empty", race),
                                                    relaxed("sleep_until_empty", race),
                                                    split("enter", race),
                                                    {"the leader does not wait", {}, Slip::no_wait_for_helpers, race}});
    report.check<Helping<2, 1>>("gate, two helpers", {split("sleep_until_empty", lost_wake_up)});
    report.check<Widening>("stripes", {{"waiting out of order", {}, Slip::out_of_order, "the lock is never free"},
                                       {"not reading again", {}, Slip::stale_read, lost_operation}});
    report.check<Stopping>("stopping", {no_last_look, {"only one is woken", {}, Slip::no_wake_at_stop, lost_wake_up}});
    report.check<Ringing>("doorbell",
                          {not_seq_cst("ring"), not_seq_cst("operator++"), relaxed("answer", lost_wake_up)});
}

}  // namespace
}  // namespace rwflow::model

int main(int count, char** arguments) {
    rwflow::model::Report report{count > 1 && std::string_view{arguments[1]} == "--traces"};
    rwflow::model::check_all(report);
    return report.passed ? 0 : 1;
}
