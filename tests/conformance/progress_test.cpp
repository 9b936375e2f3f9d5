// Ready work runs: no wake-up is lost, and no dependency is made up.
#include <sys/syscall.h>
#include <unistd.h>

#include <condition_variable>
#include <ctime>

#include "engine/base/tuning.hpp"
#include "tests/support/executors.hpp"

namespace {

/// Holds up one thread at its `countdown`th look at the clock, for as long as a preemption could.
struct Trap {
    static inline thread_local Trap* armed = nullptr;

    int countdown = 0;
    std::atomic<bool> sprung{false};
    std::atomic<bool> released{false};
};

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
    if (Trap::armed != nullptr && --Trap::armed->countdown == 0) {
        Trap& trap = *std::exchange(Trap::armed, nullptr);
        trap.sprung = true;
        rwflow::test::spin_until([&] { return trap.released.load(); });
    }
    return static_cast<int>(syscall(SYS_clock_gettime, clock, time));
}

namespace rwflow::test {
namespace {

constexpr auto patience = 15s;

// Nothing tells when a worker sleeps. If one is still awake, the test only proves less.
void let_workers_fall_asleep() { std::this_thread::sleep_for(50 * detail::tuning::search_time); }

/// Operations that can only end well if they all run at once.
class Meeting {
public:
    explicit Meeting(int size) : missing_{size} {}

    void attend() {
        std::unique_lock lock{mutex_};
        --missing_;
        changed_.notify_all();
        failed_ |= !changed_.wait_for(lock, patience, [&] { return missing_ == 0 || failed_; });
    }
    [[nodiscard]] bool took_place() const { return missing_ == 0 && !failed_; }

private:
    std::mutex mutex_;
    std::condition_variable changed_;
    int missing_;
    bool failed_ = false;
};

}  // namespace

TEST_CASE("rule 5: sleeping workers are woken, wherever the work comes from", "[progress]") {
    const std::string_view source = GENERATE("outside", "a body", "a predecessor");
    const int priority = GENERATE(0, 5, -5);
    INFO(source << ", priority " << priority);
    Meeting meeting{4};
    Engine engine{Options{.workers = 4}};
    const Var a = engine.var();
    const auto push_all = [&] {
        for (int count = 0; count < 4; ++count) {
            engine.push([&] { meeting.attend(); }, {read(a)}, {.priority = priority});
        }
    };
    if (source == "outside") {
        let_workers_fall_asleep();
        push_all();
    } else if (source == "a body") {
        engine.push([&] { let_workers_fall_asleep(), push_all(); });
    } else {  // They are queued together, so each worker that finds one must wake the next.
        engine.push([&] { push_all(), let_workers_fall_asleep(); }, {write(a)});
    }
    engine.wait_all();
    CHECK(meeting.took_place());
}

// The pusher sees a searcher, and wakes nobody. The searcher then finds that its time is up.
TEST_CASE("rule 5: a push just before the worker falls asleep is not lost", "[progress]") {
    Trap trap{GENERATE(1, 2, 3, 4)};
    std::promise<void> ran;
    Engine engine{Options{.workers = 1}};
    engine.push([&] { Trap::armed = &trap; });
    const auto limit = std::chrono::steady_clock::now() + 500ms;  // It may fall asleep with fewer looks.
    spin_until([&] { return trap.sprung || std::chrono::steady_clock::now() > limit; });
    engine.push([&] { ran.set_value(); });
    std::this_thread::sleep_for(2 * detail::tuning::search_time);
    trap.released = true;
    CHECK(ran.get_future().wait_for(patience) == std::future_status::ready);
    engine.push(nothing);  // Wakes it, if the check has failed.
}

TEST_CASE("rule 1: an operation does not wait for a stranger that has its predecessor's record", "[progress]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var blocked = engine.var(), a = engine.var();
    Gate gate{engine, {write(blocked)}};  // Older than the writer of `a`, so its age does not show that it has ended.
    engine.push(nothing, {write(a)});
    engine.wait(a);
    for (int count = 0; count < 2000; ++count) {
        engine.push(nothing, {read(blocked)});
    }
    engine.push(nothing, {write(a)});
    CHECK(engine.wait_for(a, patience));
}

TEST_CASE("rule 4: a successor starts only when the closure before it is destroyed", "[progress]") {
    Engine engine{Options{.workers = 2}};
    const Var a = engine.var();
    std::promise<void> successor_ran;
    bool overtaken = false;
    Gate gate{engine, {write(a)}};
    const auto linger = [&] { overtaken = successor_ran.get_future().wait_for(50ms) == std::future_status::ready; };
    engine.push([guard = on_destruction(linger)] {}, {write(a)});
    engine.push([&] { successor_ran.set_value(); }, {write(a)});
    gate.open();
    engine.wait_all();
    engine.shutdown(patience);
    CHECK_FALSE(overtaken);
}

}  // namespace rwflow::test
