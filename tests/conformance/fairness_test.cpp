// Who goes first: slow work starves nothing, and priorities hold behind resources and commutes.
#include <array>
#include <random>

#include "tests/conformance/spread_engine.hpp"

namespace rwflow::test {
namespace {

// By the count of operations alone, the oldest work would get its turn after 256.
constexpr int slow_bodies_at_most = 120;

}  // namespace

TEST_CASE("slow work that renews itself gives way after a time, not after a count", "[fairness][cpu]") {
    const PushOptions renewed =
        GENERATE(PushOptions{}, PushOptions{.priority = 3}, PushOptions{.priority = 3, .lane = Lane::blocking});
    const bool behind_a_resource = GENERATE(false, true);
    const int late_pushes = renewed.priority == 0 ? 30 : 1;
    std::atomic<int> rounds{0}, late_left{late_pushes};
    std::function<void()> again;
    Engine engine{Options{.workers = behind_a_resource ? 3 : 1, .blocking_threads = behind_a_resource ? 3 : 1}};
    const Resource one = behind_a_resource ? engine.resource(1) : Resource{};
    again = [&] {
        if (late_left != 0 && ++rounds < 2 * slow_bodies_at_most) {
            engine.push(again, {}, {.priority = renewed.priority, .resources = {one}, .lane = renewed.lane});
            std::this_thread::sleep_for(5ms);
        }
    };
    engine.push(again, {}, {.resources = {one}, .lane = renewed.lane});
    spin_until([&] { return rounds > 1; });
    const int before = rounds;
    for (int index = 0; index < late_pushes; ++index) {
        engine.push([&] { --late_left; }, {}, {.resources = {one}, .lane = renewed.lane});
    }
    while (late_left != 0) {  // A wait would make the workers look.
        std::this_thread::sleep_for(1ms);
    }
    engine.wait_all();
    CHECK(rounds - before < slow_bodies_at_most);
}

TEST_CASE("a long chain of slow operations gives way to a new push", "[fairness][cpu]") {
    std::atomic<int> rounds{0};
    std::atomic<bool> served{false};
    Engine engine{Options{.workers = 1}};
    const Var chain = engine.var();
    for (int index = 0; index < 2 * slow_bodies_at_most; ++index) {
        engine.push([&] { served ? void() : (++rounds, std::this_thread::sleep_for(5ms)); }, {write(chain)});
    }
    spin_until([&] { return rounds > 1; });
    const int before = rounds;
    engine.push([&] { served = true; });
    while (!served) {
        std::this_thread::sleep_for(1ms);
    }
    engine.wait_all();
    CHECK(rounds - before < slow_bodies_at_most);
}

TEST_CASE("slow operations that were pushed from outside keep the order of their priorities", "[fairness][cpu]") {
    Engine engine{Options{.workers = 1}};
    std::vector<int> order;
    const Var start = engine.var();
    Gate gate{engine, {write(start)}};
    for (int priority = 0; priority < 8; ++priority) {
        engine.push([&, priority] { order.push_back(priority), std::this_thread::sleep_for(30ms); }, {read(start)},
                    {.priority = priority});
    }
    gate.open();
    engine.wait_all();
    // The worker may start one while the others are still being handed to it.
    CHECK(std::is_sorted(order.rbegin(), order.rend() - 1));
}

TEST_CASE("a claim goes to the highest priority that waits for it, and then to the earliest push", "[fairness][cpu]") {
    const Schedule schedule = GENERATE(Schedule::threaded, Schedule::serial);
    const bool commutes = GENERATE(false, true), on_pairs = GENERATE(false, true);
    Engine engine{Options{.workers = 1, .schedule = schedule}};
    const Resource first = commutes ? Resource{} : engine.resource(1);
    const Resource second = on_pairs ? engine.resource(1) : Resource{};
    const Var sum = engine.var();
    const std::vector accesses = commutes ? std::vector{commute(sum)} : std::vector<Access>{};
    const auto let_all_try = [&] {
        const Var last = engine.var();
        engine.push(nothing, {write(last)}, {.priority = -100});
        engine.wait(last);
    };
    Gate holds_first{engine, accesses, {.resources = {first}}};
    Gate holds_second{engine, {}, {.resources = {second}}};
    let_all_try();
    std::vector<std::pair<int, int>> order;
    for (int index = 0; index < 40; ++index) {
        const int priority = index * 7 % 5 - 2;
        engine.push([&, priority, index] { order.emplace_back(-priority, index); }, accesses,
                    {.priority = priority, .resources = {first, second}});
        let_all_try();
    }
    holds_first.open();
    holds_second.open();
    engine.wait_all();
    CHECK(order.size() == 40);
    CHECK(std::ranges::is_sorted(order));
}

TEST_CASE("operations on random sets of claims, with priorities, all run and exclude each other", "[fairness][cpu]") {
    ON_EVERY_EXECUTOR(options);
    constexpr std::size_t claims = 5;
    constexpr int count = 1500;
    std::array<Crowd, claims> crowds;
    std::atomic<int> ran{0};
    Engine engine{options};
    std::array<Var, claims> vars;
    std::ranges::generate(vars, [&] { return engine.var(); });
    std::vector<Access> all(claims);
    std::ranges::transform(vars, all.begin(), [](const Var& var) { return commute(var); });
    Gate gate{engine, all};
    std::mt19937 random{random_seed()};
    for (int index = 0; index < count; ++index) {
        const unsigned set = 1 + random() % ((1U << claims) - 1);
        std::vector<Access> accesses;
        for (std::size_t claim = 0; claim < claims; ++claim) {
            (set >> claim & 1) != 0 ? accesses.push_back(all[claim]) : void();
        }
        const auto body = [&, set] {
            for (std::size_t claim = 0; claim < claims; ++claim) {
                (set >> claim & 1) != 0 ? crowds[claim].visit() : void();
            }
            ++ran;
        };
        engine.push(body, accesses, {.priority = static_cast<int>(random() % 7) - 3});
    }
    static_cast<void>(engine.wait_all_for(10ms));
    gate.open();
    engine.wait_all();
    CHECK(ran == count);
    CHECK(std::ranges::all_of(crowds, [](const Crowd& crowd) { return crowd.most == 1; }));
}

}  // namespace rwflow::test
