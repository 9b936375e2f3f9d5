// The parts `piles`, `footprint` and `backlog`: what it costs when a program piles up many of one thing.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <random>
#include <rwflow/rwflow.hpp>
#include <system_error>
#include <thread>

#include "tools/bench/harness/resident.hpp"
#include "tools/bench/scaling/cases.hpp"

namespace rwflow::bench {
namespace {

using Pile = void (*)(Engine& engine, int count);

void pile_waiting_bodies(Engine& engine, int count) {
    std::atomic<int> loaded{0};
    for (int i = 0; i < count; ++i) {
        engine.push([&] {
            const Var input = engine.var();
            engine.push([] { std::this_thread::sleep_for(std::chrono::microseconds{500}); }, {write(input)},
                        {.lane = Lane::blocking});
            engine.wait(input);
            ++loaded;
        });
    }
    engine.wait_all();
    require_serial_result(loaded == count);
}

/// Any two pairs of three share one. All are pushed before the first may start, so that they pile up.
template <class Push>
void pile_pairs(Engine& engine, int count, const Push& push) {
    const Var gate = engine.var();
    std::minstd_rand random;
    int ran = 0;
    engine.push(
        [&] {
            for (int i = 0; i < count; ++i) {
                const std::size_t first = random() % 3;
                push([&ran] { ++ran; }, read(gate), first, (first + 1) % 3);
            }
        },
        {write(gate)});
    engine.wait_all();
    require_serial_result(ran == count);
}

void pile_commutes(Engine& engine, int count) {
    const std::array sums{engine.var(), engine.var(), engine.var()};
    pile_pairs(engine, count, [&](auto body, Access gate, std::size_t one, std::size_t other) {
        engine.push(body, {gate, commute(sums[one]), commute(sums[other])});
    });
}

void pile_resources(Engine& engine, int count) {
    const std::array units{engine.resource(1), engine.resource(1), engine.resource(1)};
    pile_pairs(engine, count, [&](auto body, Access gate, std::size_t one, std::size_t other) {
        engine.push(body, {gate}, {.resources = {units[one], units[other]}});
    });
}

void fail_for_no_data() { throw std::runtime_error{"no data"}; }

template <class Wait>
bool names_the_failure(const Wait& wait) {
    try {
        wait();
    } catch (const OpError& error) {
        return std::string_view{error.what()}.find("no data") != std::string_view::npos;
    }
    return false;
}

void pile_failed_groups(Engine& engine, int count) {
    std::vector<Group> groups(count);
    for (Group& group : groups) {
        group = engine.group();
        engine.push([] { fail_for_no_data(); }, {}, {.group = group});
    }
    require_serial_result(
        std::ranges::all_of(groups, [](const Group& group) { return names_the_failure([&] { group.wait(); }); }));
}

void pile_replays(Engine& engine, int count) {
    const Var total = engine.var();
    int ran = 0;
    std::vector<Replay> replays(count);
    for (Replay& replay : replays) {
        replay = capture(engine, [&] {
            engine.push([&ran] { ++ran; }, {write(total)});
            engine.push([&ran] { ++ran; }, {write(total)});
        });
        replay.launch();
    }
    engine.wait_all();
    require_serial_result(ran == 2 * count);
}

void descend_by_variables(Engine& engine, int left, void (*at_the_bottom)()) {
    if (left == 0) {
        at_the_bottom();
        return;
    }
    const Var below = engine.var();
    engine.push([=, &engine] { descend_by_variables(engine, left - 1, at_the_bottom); }, {write(below)});
    engine.wait(below);
}

void pile_nested_waits(Engine& engine, int count) {
    descend_by_variables(engine, count, [] {});
}

void pile_nested_errors(Engine& engine, int count) {
    require_serial_result(names_the_failure([&] { descend_by_variables(engine, count, fail_for_no_data); }));
}

void pile_nested_groups(Engine& engine, int count) {
    if (count != 0) {
        const Group below = engine.group();
        engine.push([=, &engine] { pile_nested_groups(engine, count - 1); }, {}, {.group = below});
        below.wait();
    }
}

struct PileCost {
    double time_ns = 0;
    double peak_bytes = 0;
};

/// In a process of its own, so that it finds no memory and no threads that another pile has left.
PileCost cost_of(Pile pile, int count, int workers) {
    void* const memory = mmap(nullptr, sizeof(PileCost), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const pid_t child = memory != MAP_FAILED ? fork() : -1;
    if (child < 0) {
        throw std::system_error{errno, std::generic_category(), "cannot start a process"};
    }
    auto* const shared = static_cast<PileCost*>(memory);
    if (child == 0) {
        [&]() noexcept {  // An exception ends the process, and prints its message.
            Engine engine{Options{.workers = workers}};
            pile(engine, 1);
            const std::size_t before_bytes = resident_bytes();
            shared->time_ns = elapsed_ns([&] { pile(engine, count); });
            shared->peak_bytes = static_cast<double>(std::max(peak_resident_bytes(), before_bytes + 1) - before_bytes);
        }();
        _exit(0);
    }
    int status = 1;
    waitpid(child, &status, 0);
    const PileCost cost = *shared;
    munmap(memory, sizeof(PileCost));
    require_serial_result(status == 0);
    return cost;
}

/// The costs of a small pile, and of one that is ten times as large.
std::pair<PileCost, PileCost> costs_of(const Setting& setting) {
    const std::array<std::tuple<std::string_view, Pile, int>, 8> all{{
        {"waiting-bodies", pile_waiting_bodies, setting.ops / 100},
        {"commutes", pile_commutes, setting.ops / 3},
        {"resources", pile_resources, setting.ops / 3},
        {"failed-groups", pile_failed_groups, setting.ops / 10},
        {"replays", pile_replays, setting.ops / 10},
        {"nested-waits", pile_nested_waits, setting.ops / 30},
        {"nested-groups", pile_nested_groups, setting.ops / 30},
        {"nested-errors", pile_nested_errors, setting.ops / 30},
    }};
    for (const auto& [name, pile, count] : all) {
        if (name == setting.name) {
            return {cost_of(pile, count, setting.workers), cost_of(pile, 10 * count, setting.workers)};
        }
    }
    refuse_arguments();
}

}  // namespace

std::string piles(const Setting& setting) {
    const auto [small, large] = costs_of(setting);
    return std::to_string(large.time_ns / small.time_ns);
}

std::string footprint(const Setting& setting) {
    const auto [small, large] = costs_of(setting);
    return std::to_string(large.peak_bytes / small.peak_bytes);
}

std::string backlog(const Setting& setting) {
    constexpr std::size_t limit_bytes = 64 << 20, input_bytes = limit_bytes / 64;
    const auto slow_until = std::chrono::steady_clock::now() + std::chrono::microseconds{setting.ops * 1000LL / 6};
    std::atomic<std::size_t> pending_bytes{0};
    std::size_t most_bytes = 0;
    Engine engine{Options{.workers = setting.workers, .max_pending_bytes = limit_bytes}};
    const Var consumer = engine.var();
    while (std::chrono::steady_clock::now() < slow_until) {
        most_bytes = std::max<std::size_t>(most_bytes, pending_bytes);
        pending_bytes += input_bytes;
        const auto consume = [&] {
            std::this_thread::sleep_until(slow_until);
            pending_bytes -= input_bytes;
        };
        engine.push(consume, {write(consumer)}, {.held_bytes = input_bytes});
    }
    engine.wait_all();
    return std::to_string(static_cast<double>(most_bytes) / limit_bytes);
}

}  // namespace rwflow::bench
