// Small programs with one planted bug each. Usage: planted NAME bug|fixed. test_explore.py says who is to blame.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <map>
#include <mutex>
#include <numeric>
#include <random>
#include <rwflow/rwflow.hpp>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace rwflow;  // NOLINT(google-build-using-namespace)
using Accesses = std::vector<Access>;

struct Program {
    bool bug;
    Engine engine{Options{.stall_interval = std::chrono::seconds{20}}};  // A busy machine must not count as a stall.
    Var a = engine.var("a"), b = engine.var("b"), c = engine.var("c");
    long x = 0, y = 0, z = 0;

    /// `kept`, and in the corrected twin also `forgotten`.
    [[nodiscard]] Accesses but_for(Access forgotten, Accesses kept = {}) const {
        if (!bug) {
            kept.push_back(forgotten);
        }
        return kept;
    }
    void print() {
        engine.wait_all();
        std::cout << x << ' ' << y << ' ' << z << '\n';
    }

    void missing_read() {
        engine.push([&] { x = 1; }, {write(a)}, {.name = "produce"});
        engine.push([&] { y = x + 1; }, but_for(read(a), {write(b)}), {.name = "consume"});
        print();
    }
    void missing_write() {
        engine.push([&] { x = 1, y = 2; }, but_for(write(b), {write(a)}), {.name = "both"});
        engine.push([&] { z = y; }, {read(b), write(c)}, {.name = "copy"});
        print();
    }
    void write_declared_as_read() {
        engine.push([&] { x = 3; }, {write(a)}, {.name = "load"});
        engine.push([&] { x *= 2; }, {bug ? read(a) : write(a)}, {.name = "scale"});
        engine.push([&] { y = x; }, {read(a), write(b)}, {.name = "sum"});
        print();
    }
    void wrong_variable() {
        engine.push([&] { x = 1; }, {write(a)}, {.name = "left"});
        engine.push([&] { y = 2; }, {write(b)}, {.name = "right"});
        engine.push([&] { z = y; }, {read(bug ? a : b), write(c)}, {.name = "pick"});
        print();
    }
    void two_writers() {
        engine.push([&] { x = 1; }, {write(a)}, {.name = "default"});
        engine.push([&] { x = 2; }, {write(bug ? b : a)}, {.name = "override"});
        print();
    }
    void false_commute() {
        engine.push([&] { x += 1; }, {bug ? commute(a) : write(a)}, {.name = "add"});
        engine.push([&] { x *= 2; }, {bug ? commute(a) : write(a)}, {.name = "double"});
        print();
    }
    void host_read() {
        engine.push([&] { x = 1; }, {write(a)}, {.name = "compute"});
        if (!bug) {
            engine.wait(a);
        }
        y = x;
        print();
    }
    void wait_for_the_wrong_one() {
        engine.push([&] { x = 1; }, {write(a)}, {.name = "loss"});
        engine.push([&] { y = 2; }, {write(b)}, {.name = "accuracy"});
        engine.wait(bug ? b : a);
        z = x;
        print();
    }
    void host_write() {
        engine.push([&] { x = 1; }, {write(a)}, {.name = "fill"});
        engine.push([&] { y = x; }, {read(a), write(b)}, {.name = "send"});
        engine.wait(bug ? read(a) : write(a));
        x = 5;
        print();
    }
    void reuse_too_early() {
        for (long batch = 1; batch <= 3; ++batch) {
            engine.push([&, batch] { x = batch; }, {overwrite(batch == 3 && bug ? c : a)},
                        {.name = "refill " + std::to_string(batch)});
            engine.push([&] { y = 10 * y + x; }, {read(batch == 3 && bug ? c : a), write(b)},
                        {.name = "drain " + std::to_string(batch)});
            if (batch == 2) {
                engine.wait(a);
            }
        }
        print();
    }
    void loop_variable() {
        engine.push([&] { x = 7; }, {write(a)});
        long step = 1;
        engine.push([&, copy = step] { y = bug ? step : copy; }, {write(b)}, {.name = "capture"});
        step = 2;
        print();
    }

    // The second lies further behind the first than back-pressure lets a pusher run, and all between need the first.
    void far_apart() {
        engine.push([&] { x = 1; }, {write(a)}, {.name = "first"});
        for (int step = 0; step < 9998; ++step) {
            engine.push([&] { ++y; }, {read(a), write(b)}, {.name = "between"});
        }
        engine.push([&] { z = x; }, but_for(read(a), {write(c)}), {.name = "last"});
        print();
    }
    void forgotten_input() {
        std::vector<long> parts(9999);
        std::vector<Var> variables;
        Accesses inputs{write(a)};
        variables.reserve(parts.size());
        for (std::size_t index = 0; index < parts.size(); ++index) {
            const Var& part = variables.emplace_back(engine.var());
            engine.push([&, index] { parts[index] = 1; }, {write(part)}, {.name = "part " + std::to_string(index)});
            if (!bug || index != 6180) {
                inputs.push_back(read(part));
            }
        }
        engine.push([&] { x = std::accumulate(parts.begin(), parts.end(), 0L); }, inputs, {.name = "total"});
        print();
    }
    // One cell of a stencil, which has long paths into it and out of it, forgets a neighbour.
    void stencil() {
        constexpr std::size_t size = 100;
        std::vector<unsigned long> cells((size + 1) * size, 1);
        std::vector<Var> variables(cells.size());
        std::ranges::generate(variables, [&] { return engine.var(); });
        for (std::size_t at = size; at < cells.size(); ++at) {
            const std::size_t above = at - size;
            const std::size_t beside = above - above % size + (above + 1) % size;
            const Accesses rest{read(variables[above]), write(variables[at])};
            Accesses all = rest;
            all.push_back(read(variables[beside]));
            engine.push([&, at, above, beside] { cells[at] = 3 * cells[above] + cells[beside] + at; },
                        bug && at == 5437 ? rest : all, {.name = "cell " + std::to_string(at)});
        }
        engine.wait_all();
        std::cout << std::accumulate(cells.begin(), cells.end(), 0UL) << '\n';
    }

    void nested_push() {
        engine.push([&] { engine.push([&] { x = 1; }, {write(a)}, {.name = "child"}); }, {write(c)});
        engine.wait(c);
        engine.push([&] { y = x; }, but_for(read(a), {write(b)}), {.name = "uncle"});
        print();
    }
    void after_nested_wait() {
        const auto parent = [&] {
            engine.push([&] { z = 1; }, {write(c)}, {.name = "child"});
            engine.wait(c);
            x = z;
        };
        engine.push(parent, {write(a)}, {.name = "parent"});
        engine.push([&] { y = x; }, but_for(read(a), {write(b)}), {.name = "reader"});
        print();
    }
    void asynchronous() {
        std::thread device;
        const auto start = [&](Completion done) {
            device = std::thread{[&, done = std::move(done)]() mutable { x = 1, done.finish(); }};
        };
        engine.push_async(start, {write(a)}, {.name = "download"});
        engine.push([&] { y = x; }, {read(a), write(b)}, {.name = "decode"});
        engine.wait(a);
        engine.push([&] { z = y; }, but_for(read(b), {write(c)}), {.name = "show"});
        print();
        device.join();
    }
    void slow_completion() {
        std::thread device;
        const auto start = [&](Completion done) {
            device = std::thread{[&, done = std::move(done)]() mutable { usleep(3000), x = 1, done.finish(); }};
        };
        engine.push_async(start, {write(a)}, {.name = "download"});
        engine.push([&] { y = x; }, but_for(read(a), {write(b)}), {.name = "decode"});
        print();
        device.join();
    }
    void second_engine() {
        engine.push([&] { z = 1; }, {write(c)}, {.name = "warm up"});
        Engine other;
        const Var own = other.var("own");
        other.push([&] { x = 1; }, {write(own)}, {.name = "there"});
        other.push([&] { y = x; }, but_for(read(own)), {.name = "also there"});
        other.wait_all();
        print();
    }
    void wrong_slice() {
        Storage storage{engine, {.budget_bytes = 1 << 20}};
        std::vector<long> memory(8);
        const Buffer<long> whole = storage.wrap(std::span{memory}, "whole");
        const Buffer<long> sum = storage.buffer<long>(1, "sum");
        const auto add = [&](View<const long>, View<long> out) { out[0] = memory[4] + memory[7]; };
        storage.push(
            {.name = "fill"}, [](View<long> out) { std::ranges::fill(out, 2); }, write(whole.slice(4, 4)));
        storage.push({.name = "add"}, add, read(whole.slice(0, bug ? 4 : 8)), overwrite(sum));
        std::cout << storage.host_read(sum)[0] << '\n';
    }

    // Each wrap is a variable of its own, as a slice of a NumPy array is.
    void wrong_wrap() {
        Storage storage{engine};
        std::vector<long> memory(8);
        const auto part = [&](std::size_t first, std::size_t count) {
            return storage.wrap(std::span{memory}.subspan(first, count), "part");
        };
        const Buffer<long> back = part(4, 4), front = part(0, bug ? 4 : 8);
        storage.push(
            {.name = "fill"}, [](View<long> out) { std::ranges::fill(out, 2); }, write(back));
        storage.push(
            {.name = "add"}, [&](View<const long>) { x = memory[7]; }, read(front));
        print();
    }

    // Threads that only load data, at a pace that differs in each run, while the host pushes.
    void with_loaders(std::size_t count, bool loaders_wait) {
        std::vector<long> rows(count);
        std::vector<std::jthread> loaders;
        loaders.reserve(count);
        for (long& row : rows) {
            const std::string name = "load " + std::to_string(loaders.size());
            loaders.emplace_back([&, name, own = engine.var("row")] {
                for (int step = 0; step < 3; ++step) {
                    dawdle();
                    engine.push([&] { ++row; }, {write(own)}, {.name = name});
                    loaders_wait ? engine.wait(own) : void();
                }
            });
        }
        dawdle();
        engine.push([&] { x = 1; }, {write(a)}, {.name = "produce"});
        dawdle();
        engine.push([&] { y = x + 1; }, but_for(read(a), {write(b)}), {.name = "consume"});
        loaders.clear();
        engine.wait_all();
        z = std::accumulate(rows.begin(), rows.end(), 0L);
        print();
    }
    static void dawdle() { usleep(std::random_device{}() % 300); }
    void loader_thread() { with_loaders(1, false); }
    void loaders_that_wait() { with_loaders(2, true); }
    void race_with_loader() {
        std::jthread loader{[&] { dawdle(), engine.push([&] { x = 1; }, {write(a)}, {.name = "load"}); }};
        dawdle();
        engine.push([&] { z = 1; }, {write(c)}, {.name = "prepare"});
        loader.join();
        engine.push([&] { y = x; }, but_for(read(a), {write(b)}), {.name = "use"});
        print();
    }

    /// version1-slices.schedule is of this program. It prints the order of its operations.
    void slices() {
        Storage storage{engine};
        const Buffer<char> named = storage.buffer<char>(40, "named");
        const Buffer<char> unnamed = storage.buffer<char>(40);
        const auto push = [&](const char* name, const auto&... accesses) {
            storage.push(
                {.name = name}, [name](auto...) { std::cout << name << ' '; }, accesses...);
        };
        push("fill", overwrite(named), overwrite(unnamed));
        push("left", write(named.slice(0, 20)), write(unnamed.slice(0, 20)));
        push("right", write(named.slice(20, 20)), write(unnamed.slice(20, 20)));
        push("both", read(named), write(named.slice(10, 5)));
        push("all", read(unnamed));
        engine.wait_all();
    }

    void exit_status() {
        engine.push([&] { x = 1; }, {write(a)}, {.name = "open"});
        engine.push([&] { x == 1 ? void() : std::_Exit(3); }, but_for(read(a)), {.name = "check"});
        engine.wait_all();
    }
    void crash() {
        engine.push([&] { x = 1; }, {write(a)}, {.name = "allocate"});
        engine.push([&] { x == 1 ? void() : std::abort(); }, but_for(read(a)), {.name = "use"});
        engine.wait_all();
    }
    void hang() {
        engine.push([&] { x = 1; }, {write(a)}, {.name = "signal"});
        engine.push([&] { x == 1 ? 0 : pause(); }, but_for(read(a)), {.name = "await"});
        engine.wait_all();
    }

    void odd_names() {
        engine.push([&] { x = 1; }, {write(a)}, {.name = "<a href=\"x\">&amp;]]>\\ é\xef\xbf\xbf"});
        engine.push([&] { y = x; }, but_for(read(a)), {.name = "line\nend\x1b[2J\xff"});
        print();
    }
    // Prints the order in which three chains ran, which differs from one threaded run to the next.
    void order() {
        std::mutex mutex;
        for (int step = 0; step < (bug ? 31 : 30); ++step) {
            const auto body = [&, step] {
                const std::lock_guard guard{mutex};
                std::cout << step << ' ';
            };
            engine.push(body, {write(step % 3 == 0 ? a : step % 3 == 1 ? b : c)}, {.name = "step"});
        }
        engine.wait_all();
    }
};

}  // namespace

int main(int argc, char** argv) try {
#define PROGRAM(name) \
    { #name, &Program::name }
    const std::map<std::string, void (Program::*)()> programs{PROGRAM(missing_read),
                                                              PROGRAM(missing_write),
                                                              PROGRAM(write_declared_as_read),
                                                              PROGRAM(wrong_variable),
                                                              PROGRAM(two_writers),
                                                              PROGRAM(false_commute),
                                                              PROGRAM(host_read),
                                                              PROGRAM(wait_for_the_wrong_one),
                                                              PROGRAM(host_write),
                                                              PROGRAM(reuse_too_early),
                                                              PROGRAM(loop_variable),
                                                              PROGRAM(far_apart),
                                                              PROGRAM(forgotten_input),
                                                              PROGRAM(stencil),
                                                              PROGRAM(nested_push),
                                                              PROGRAM(after_nested_wait),
                                                              PROGRAM(asynchronous),
                                                              PROGRAM(slow_completion),
                                                              PROGRAM(second_engine),
                                                              PROGRAM(wrong_slice),
                                                              PROGRAM(wrong_wrap),
                                                              PROGRAM(loader_thread),
                                                              PROGRAM(loaders_that_wait),
                                                              PROGRAM(race_with_loader),
                                                              PROGRAM(slices),
                                                              PROGRAM(exit_status),
                                                              PROGRAM(crash),
                                                              PROGRAM(hang),
                                                              PROGRAM(odd_names),
                                                              PROGRAM(order)};
    const std::vector<std::string> words{argv, argv + argc};
    Program program{words.at(2) == "bug"};
    (program.*programs.at(words.at(1)))();
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
}
