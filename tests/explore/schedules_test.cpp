// The seeded executor's orders, recording and replay, and the search as a function.
#include <algorithm>
#include <random>
#include <rwflow/explore.hpp>
#include <set>

#include "engine/base/fold.hpp"
#include "engine/determinism/session.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::test {
namespace {

using detail::SchedulePlan;

std::string order_of_twelve(Options options) {
    options.stall_interval = 1h;  // Or a long preemption would release what is held back.
    std::string order;
    Engine engine{options};
    const std::array variables{engine.var(), engine.var(), engine.var(), engine.var()};
    for (std::size_t step = 0; step < 12; ++step) {
        const auto body = [&, step] { order += static_cast<char>('a' + step); };
        const Var& variable = variables.at(step % 4);
        engine.push(body, {step % 3 == 0 ? write(variable) : read(variable)}, {.name = step % 2 == 0 ? "even" : "odd"});
        if (step == 7) {
            engine.wait(variables[2]);
            order += '|';
        }
    }
    engine.wait_all();
    return order;
}

std::string recorded(SchedulePlan plan, const std::function<void()>& program) {
    std::string text;
    const detail::ScheduleSession::Scope scope{
        std::make_shared<detail::ScheduleSession>(std::move(plan), [&](std::string_view lines) {
            text += lines;
            return std::string{};
        })};
    program();
    return text;
}

SchedulePlan replay_of(const std::string& text) {
    return {.kind = SchedulePlan::Kind::script, .script = std::make_shared<detail::Script>(detail::parse_script(text))};
}

std::string events_of(const std::string& text) { return detail::format_script(detail::parse_script(text)); }

// Bodies that push and wait, commutes, failures, waits of the host, and Completions that another thread settles.
void mixed_program(unsigned seed) {
    std::vector<std::thread> finishers(60);
    {
        Engine engine{Options{.workers = 3, .stall_interval = 1h}};
        const std::array variables{engine.var("a"), engine.var("b"), engine.var("c"), engine.var("d")};
        std::minstd_rand random{seed};
        const auto any = [&]() -> const Var& { return variables.at(random() % variables.size()); };
        const auto parent = [&] {
            const Var own = engine.var("own");  // A number would depend on how bodies overlap.
            engine.push(nothing, {write(own)});
            engine.push([&] { engine.push(nothing); }, {read(own)});
            engine.wait(write(own));
        };
        for (std::thread& finisher : finishers) {
            const auto hand_over = [&](Completion done) {
                finisher = std::thread{[done = std::move(done)]() mutable { done.finish(); }};
            };
            if (seed % 2 == 0) {
                std::this_thread::sleep_for(20us);  // Only for variety: the workers then keep up with the pushes.
            }
            switch (random() % 8) {
                case 0:
                    engine.push(parent, {read(any())});
                    break;
                case 1:
                    engine.push_async(hand_over, {write(any())});
                    break;
                case 2:
                    engine.push(nothing, {commute(any())});
                    break;
                case 3:
                    caught([&] { engine.wait(any()); });
                    break;
                case 4:
                    engine.push(random() % 4 == 0 ? std::function<void()>{throws("planned")} : nothing,
                                {overwrite(any())});
                    break;
                default:
                    engine.push(nothing, {read(any()), write(any())});
            }
        }
        caught([&] { engine.wait_all(); });
    }
    for (std::thread& finisher : finishers) {
        finisher.joinable() ? finisher.join() : void();
    }
}

}  // namespace

TEST_CASE("a seed's order is the same on every machine") {
    std::string orders;
    for (std::uint64_t seed = 0; seed < 11; ++seed) {
        const std::string order = order_of_twelve({.schedule = Schedule::seeded, .seed = seed});
        CHECK(order == order_of_twelve({.workers = 7,
                                        .schedule = Schedule::seeded,
                                        .seed = seed,
                                        .pinning = Pinning::core,
                                        .blocking_threads = 1,
                                        .gpu_streams = 2}));
        orders += order + ' ';
    }
    CHECK(orders ==
          "adefhbcg|klji cg|dlkfbjaihe fdhcg|lkbjaie cg|kaidhefbjl aecg|ikdlfbjh cg|aiedhlfbjk cbg|aiedlkhfj "
          "acg|idlhbkefj faebdhcg|iklj cg|aefbjkdhil dhcaeg|lkifbj ");
}

TEST_CASE("slow bodies do not change the order, under back-pressure or in the destructor") {
    const std::uint64_t seed = GENERATE(3, 7);
    const auto order_with = [&](std::chrono::milliseconds pause) {
        std::vector<int> order;
        std::string log;
        {
            Engine engine{Options{.schedule = Schedule::seeded,
                                  .seed = seed,
                                  .max_pending_ops = 3000,
                                  .log = [&](LogLevel, std::string_view text) { log += text; }}};
            for (int step = 0; step < 5000; ++step) {
                engine.push([&, step] {
                    order.push_back(step);
                    std::this_thread::sleep_for(order.size() % 2500 == 10 ? pause : 0ms);
                });
            }
            CHECK(engine.reproducible());
        }
        CHECK(log.empty());
        return order;
    };
    CHECK((order_with(0ms) == order_with(110ms)));
}

TEST_CASE("an operation is held back past waits and back-pressure that do not need it") {
    Engine engine{Options{.schedule = Schedule::seeded, .seed = 1, .max_pending_ops = 64, .stall_interval = 1h}};
    const Var held = engine.var(), busy = engine.var();
    engine.push(nothing, {write(held)});
    for (int step = 1; step <= 3000; ++step) {
        engine.push(nothing, {write(busy)});
        if (step % 1000 == 0) {
            engine.wait(busy);
        }
    }
    CHECK(busy.version() == 3000);
    CHECK(held.version() == 0);
}

TEST_CASE("a body that keeps pushing itself does not starve what stops it") {
    bool stop = false;
    std::function<void()> again;
    Engine engine{Options{.schedule = Schedule::seeded, .seed = GENERATE(range(0U, 8U)), .stall_interval = 1h}};
    int rounds = 0;
    again = [&] { ++rounds < 100'000 && !stop ? engine.push(again) : void(); };
    engine.push([&] { stop = true; });
    engine.push(again);
    engine.wait_all();
    CHECK(rounds < 1000);
}

TEST_CASE("a recorded run replays event for event") {
    const unsigned seed = GENERATE(range(1U, 17U));
    const auto kind = GENERATE(SchedulePlan::Kind::threaded, SchedulePlan::Kind::seed);
    CAPTURE(seed, kind);
    const std::string first = recorded({kind, seed}, [&] { mixed_program(seed); });
    const std::string second = recorded(replay_of(first), [&] { mixed_program(seed); });
    CHECK(detail::parse_script(first).events.size() > 60);
    CHECK(events_of(first) == events_of(second));
    CHECK_FALSE(contains(second, "diverged"));
}

TEST_CASE("a replay may number the variables that bodies make in another order") {
    const auto program = [](bool overlapping) {
        std::atomic<int> stage{0};
        Engine engine{Options{.workers = 2}};
        const auto reach = [&](int wanted) { spin_until([&] { return !overlapping || stage >= wanted; }); };
        engine.push([&] {
            ++stage;
            reach(2);
            engine.push(nothing, {write(engine.var())}, {.name = "late"});
        });
        reach(1);
        engine.push([&] {
            engine.push(nothing, {write(engine.var())}, {.name = "early"});
            ++stage;
        });
        engine.wait_all();
    };
    const auto declared_by_late = [](const std::string& text) {
        const auto events = detail::parse_script(text).events;
        const auto late = std::ranges::find(events, "late", &detail::ScheduleEvent::name);
        return late != events.end() ? late->detail : "";
    };
    const std::string first = recorded({SchedulePlan::Kind::threaded}, [&] { program(true); });
    const std::string second = recorded(replay_of(first), [&] { program(false); });
    CHECK(declared_by_late(first) == "write variable #2");
    CHECK(declared_by_late(second) == "write variable #1");
    CHECK_FALSE(contains(second, "diverged"));
}

TEST_CASE("recording does not change a seed's order, and long chains of pushes keep short names") {
    for (std::uint64_t seed = 0; seed < 8; ++seed) {
        std::string order;
        recorded({SchedulePlan::Kind::seed, seed}, [&] { order = order_of_twelve({}); });
        CHECK(order == order_of_twelve({.schedule = Schedule::seeded, .seed = seed}));
    }
    const std::string text = recorded({SchedulePlan::Kind::serial}, [] {
        int left = 500;
        std::function<void()> again;
        Engine engine;
        again = [&] { --left > 0 ? engine.push(again) : void(); };
        engine.push(again);
    });
    std::set<std::string> ids;
    for (const detail::ScheduleEvent& event : detail::parse_script(text).events) {
        CHECK(event.id.size() <= 48);
        ids.insert(event.id);
    }
    CHECK(ids.size() == 501);
}

TEST_CASE("explore names the pair from inside a test") {
    bool declared = false;
    const auto program = [&] {
        int x = 0, y = 0;
        Engine engine{Options{.workers = 4}};
        const Var a = engine.var("a"), b = engine.var("b");
        engine.push([&] { x = 1; }, {overwrite(a)}, {.name = "set"});
        engine.push([&] { y = x; }, {declared ? read(a) : read(b)}, {.name = "get"});
        engine.wait_all();
        return y == 1 ? std::string{"one"} : throw std::runtime_error{"too early"};
    };
    const Exploration found = explore(program);
    REQUIRE(found.pair.size() == 2);
    CHECK(found.verdict == Exploration::Verdict::schedule_matters);
    CHECK((found.pair[0].name == "set" && found.pair[0].declared == "overwrite \"a\""));
    CHECK((found.pair[1].name == "get" && found.pair[1].declared == "read \"b\""));
    CHECK(contains(found.report, "throws \"too early\""));
    CHECK(contains(found.report, "rwflow::run_under(\"swap:1,2\", program)"));
    CHECK_THROWS_AS(run_under(found.schedule, program), std::runtime_error);
    CHECK(run_under("serial", program) == "one");
    CHECK_FALSE(Engine{Options{.workers = 1}}.reproducible());

    declared = true;
    const Exploration fixed = explore(program);
    CHECK((fixed.deterministic() && fixed.runs == 64 && fixed.warnings.empty()));
    CHECK_THROWS_AS(explore(program, {.runs = 0}), std::invalid_argument);
    CHECK_THROWS_AS(run_under("random", program), std::invalid_argument);
}

TEST_CASE("explore notices a function that it cannot judge") {
    int calls = 0;
    CHECK(explore([] { return std::string{}; }).verdict == Exploration::Verdict::no_engine);
    CHECK(explore([&] { return std::to_string(Engine{}.workers() + ++calls); }).verdict ==
          Exploration::Verdict::unrepeatable);
}

TEST_CASE("explore warns of a program that waits outside the engine") {
    const auto program = [] {
        std::promise<void> ran;
        Engine engine{Options{.stall_interval = 1ms, .log = [](LogLevel, std::string_view) {}}};
        engine.push([&] { ran.set_value(); });
        ran.get_future().get();
        return std::string{};
    };
    const Exploration found = explore(program, {.runs = 2});
    CHECK(found.deterministic());
    CHECK(contains(found.report, "stalls outside the engine"));
}

// The model knows which pairs the remaining accesses leave unordered.
TEST_CASE("a dropped access in a random program is found, and the pair is one that races") {
    constexpr std::size_t count = 60;
    constexpr std::size_t cells = 8;
    int races = 0;
    for (unsigned seed = 1; seed <= 40; ++seed) {
        std::minstd_rand random{seed};
        std::vector<std::array<std::size_t, 2>> steps(count);  // Reads the first cell, and writes the second.
        std::ranges::generate(steps, [&] { return std::array<std::size_t, 2>{random() % cells, random() % cells}; });
        const std::size_t faulty = random() % count;
        const auto conflict = [&](std::size_t one, std::size_t other, bool as_declared) {
            const auto reads = [&](std::size_t reader, std::size_t writer) {
                return steps[reader][0] == steps[writer][1] && !(as_declared && reader == faulty);
            };
            return steps[one][1] == steps[other][1] || reads(one, other) || reads(other, one);
        };
        std::vector<std::uint64_t> after(count);
        std::set<std::pair<std::string, std::string>> racing;
        for (std::size_t later = 0; later < count; ++later) {
            for (std::size_t earlier = 0; earlier < later; ++earlier) {
                after[later] |= conflict(earlier, later, true) ? after[earlier] | std::uint64_t{1} << earlier : 0;
            }
            for (std::size_t earlier = 0; earlier < later; ++earlier) {
                if (conflict(earlier, later, false) && (after[later] >> earlier & 1U) == 0) {
                    racing.emplace(std::to_string(earlier), std::to_string(later));
                }
            }
        }
        const Exploration found = explore(
            [&] {
                std::array<std::uint64_t, cells> values{};
                Engine engine{Options{.max_pending_ops = 100}};
                std::array<Var, cells> variables;
                std::ranges::generate(variables, [&] { return engine.var(); });
                for (std::size_t index = 0; index < count; ++index) {
                    const std::size_t from = steps[index][0], to = steps[index][1];
                    engine.push([&, from, to, index] { values[to] = detail::fold(values[to] + index, values[from]); },
                                {read(variables[index == faulty ? to : from]), write(variables[to])},
                                {.name = std::to_string(index)});
                }
                engine.wait_all();
                std::string result;
                for (const std::uint64_t value : values) {
                    result += std::to_string(value) + ' ';
                }
                return result;
            },
            {.runs = racing.empty() ? 8 : 64});
        INFO("seed " << seed << '\n' << found.report);
        REQUIRE(found.pair.size() == (racing.empty() ? 0 : 2));
        CHECK(found.deterministic() == racing.empty());
        CHECK((racing.empty() || racing.contains({found.pair[0].name, found.pair[1].name})));
        races += racing.empty() ? 0 : 1;
    }
    CHECK(races > 10);
}

TEST_CASE("under any seed, bodies that wait hold only a few threads") {
    Engine engine{Options{.schedule = Schedule::seeded, .seed = GENERATE(range(std::uint64_t{0}, std::uint64_t{8}))}};
    const Var setting = engine.var();
    int waiting = 0, most = 0;
    engine.push(nothing, {write(setting)});
    for (int count = 0; count < 300; ++count) {
        engine.push([&] {
            most = std::max(most, ++waiting);
            engine.wait(setting);
            --waiting;
        });
    }
    engine.wait_all();
    CHECK(most <= 40);
}

TEST_CASE("another thread's pushes do not keep a seed's work held back") {
    Engine engine{Options{.schedule = Schedule::seeded, .seed = 1, .stall_interval = 1h}};
    std::atomic<bool> ran{false};
    engine.push([&] { ran = true; });
    std::jthread{[&] {
        for (int count = 0; count < 2000 && !ran; ++count) {
            engine.push(nothing);
        }
    }}.join();
    CHECK(ran);
}

}  // namespace rwflow::test
