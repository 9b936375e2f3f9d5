// A program with a static engine, which ends with work pending in the way that its argument names.
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <latch>
#include <rwflow/rwflow.hpp>
#include <stdexcept>
#include <string>
#include <string_view>

#include "tests/embedding/process.hpp"

namespace {

constexpr int pushes = 1000;
constinit std::atomic<int> runs{0};
constinit std::atomic<int> started_workers{0};
constinit std::atomic<bool> exiting{false};
constinit int expected_runs = 1;

// Made first, and so destroyed after the engine.
struct Judge {
    ~Judge() {
        {
            rwflow::Engine late{rwflow::Options{.workers = 1}};
            rwflow::Storage memory{late};
            memory.push([](auto) { ++runs; }, overwrite(memory.buffer<int>(1)));
        }
        outlives = {};
        if (runs != expected_runs + 1) {
            std::fprintf(stderr, "%d operations have run, not %d\n", runs.load(), expected_runs + 1);
            _exit(1);
        }
    }
    rwflow::Buffer<int> outlives;
} judge;

rwflow::Engine engine{rwflow::Options{.workers = 2, .on_worker_start = [](int) { ++started_workers; }}};
rwflow::Storage storage{engine};

// It uses the engine before `main`. Its destructor is the first to run at exit, and lets the pending work start, so
// the exit must give up waiting for that work.
struct User {
    User() {
        judge.outlives = storage.buffer<int>(1);
        storage.push([](auto value) { value[0] = ++runs; }, overwrite(judge.outlives));
        storage.wait(judge.outlives);
    }
    ~User() { exiting = true; }
} user;

void spin_until(const auto& condition) {
    while (!condition()) {
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
}

void sleep_for_good() { std::this_thread::sleep_for(std::chrono::hours{1}); }

void push_chain() {
    expected_runs += pushes;
    storage.push([](auto) { spin_until([] { return exiting.load(); }); }, write(judge.outlives));
    for (int i = 0; i < pushes; ++i) {
        storage.push([](auto value) { value[0] = ++runs; }, write(judge.outlives));
    }
}

// Allocates and pushes for as long as the process lives.
void keep_busy(rwflow::Storage& memory) {
    std::this_thread::sleep_for(std::chrono::microseconds{500});
    memory.push([&memory](auto) { keep_busy(memory); }, overwrite(memory.buffer<int>(100)));
}

// Leaves an error that no waiter has seen.
void fail_unseen(rwflow::Engine& in, const char* message) {
    const rwflow::Var var = in.var();
    in.push([message] { throw std::runtime_error{message}; }, {write(var)});
    spin_until([&] { return var.version() == 1; });
}

[[noreturn]] void exit_with_unseen_errors() {
    rwflow::Engine local{rwflow::Options{.workers = 1, .log = [](rwflow::LogLevel, std::string_view) { _exit(3); }}};
    fail_unseen(local, "[of a local engine]");
    fail_unseen(engine, "[of a static engine]");
    local.push_async([](rwflow::Completion) { sleep_for_good(); });
    const bool exited = rwflow::test::holds_in_child([&]() -> bool {
        fail_unseen(local, "[of the child]");
        std::exit(0);
    });
    std::exit(exited ? 0 : 1);
}

bool logs_each_unseen_error_once() {
    std::FILE* file = std::tmpfile();
    const bool exited = rwflow::test::holds_in_child([&]() -> bool {
        dup2(fileno(file), STDERR_FILENO);
        exit_with_unseen_errors();
    });
    std::string log(4096, ' ');
    log.resize(std::max<ssize_t>(pread(fileno(file), log.data(), log.size(), 0), 0));
    std::fclose(file);
    std::fputs(log.c_str(), stdout);
    const auto once = [&](const char* text) {
        return log.find(text) < log.size() && log.find(text) == log.rfind(text);
    };
    return exited && once("[of a local engine]") && once("[of a static engine]") && once("[of the child]") &&
           log.find("forked") == std::string::npos;
}

}  // namespace

int main(int count, char** arguments) {
    const std::string_view way = count == 2 ? arguments[1] : "";
    spin_until([] { return started_workers == 2; });
    if (way == "return") {
        push_chain();
        return 0;
    }
    if (way == "exit") {  // This engine is never destroyed, and its workers go on.
        rwflow::Engine local{rwflow::Options{.workers = 2}};
        rwflow::Storage memory{local};
        keep_busy(memory);
        local.push_async([](rwflow::Completion) { sleep_for_good(); });
        push_chain();
        std::exit(0);
    }
    if (way == "exit-in-body") {
        std::latch pushed{1};
        engine.push([&] { pushed.wait(), std::exit(0); }, {}, {.name = "fatal"});
        pushed.count_down();
        sleep_for_good();
    }
    if (way == "exit-in-child") {
        push_chain();
        const bool exited = rwflow::test::holds_in_child([]() -> bool {
            expected_runs = 2;  // Nothing that was pending, and this.
            engine.push([] { ++runs; });
            std::exit(0);
        });
        return exited ? 0 : 1;
    }
    if (way == "unseen-errors") {
        return logs_each_unseen_error_once() ? 0 : 1;
    }
    return 2;
}
