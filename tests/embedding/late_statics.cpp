// A program whose static data is younger than its engines. It ends with work pending, as its argument says.
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <rwflow/rwflow.hpp>
#include <string_view>
#include <thread>

namespace {

constexpr int pushes = 100;
constinit std::atomic<int> runs{0};
constinit std::atomic<bool> exiting{false};
constinit int expected_runs = pushes;

rwflow::Engine engine{rwflow::Options{.workers = 2}};

// Stands for data that the operations use.
struct Data {
    ~Data() {
        if (runs != expected_runs) {
            _exit(1);
        }
    }
};

// The work cannot start before `exit` has, whose first step is to destroy `starter`.
void push_for_exit(rwflow::Engine& to) {
    struct Starter {
        ~Starter() { exiting = true; }
    };
    thread_local const Starter starter;
    const rwflow::Var var = to.var();
    const auto count = [] {
        while (!exiting) {
            std::this_thread::yield();
        }
        std::this_thread::sleep_for(std::chrono::microseconds{500});
        ++runs;
    };
    for (int i = 0; i < pushes; ++i) {
        to.push(count, {write(var)});
    }
}

}  // namespace

int main(int count, char** arguments) {
    const std::string_view way = count == 2 ? arguments[1] : "";
    if (way == "other-thread") {
        static const Data data;
        std::thread{[] {
            rwflow::Engine local;
            push_for_exit(local);
            std::exit(0);
        }}.join();
    }
    rwflow::Engine local{rwflow::Options{.workers = 1}};
    rwflow::Engine seeded{
        rwflow::Options{.schedule = rwflow::Schedule::seeded, .seed = 1, .stall_interval = std::chrono::hours{1}}};
    static const Data data;
    if (way == "static") {
        push_for_exit(engine);
        return 0;
    }
    if (way == "local") {
        push_for_exit(local);
        seeded.push([&] { seeded.push([] { ++runs; }); });
        ++expected_runs;
        std::exit(0);
    }
    if (way == "open-completion") {  // The closure is the only owner, so nobody can settle it.
        engine.push_async([kept = rwflow::Completion{}](rwflow::Completion done) mutable { kept = std::move(done); });
        expected_runs = 0;
        return 0;
    }
    if (way == "signal") {  // The handler may have interrupted a push, so the exit runs nothing.
        expected_runs = 0;
        seeded.push([] { ++runs; });
        static_cast<void>(std::signal(SIGUSR1, [](int) { std::exit(0); }));
        static_cast<void>(std::raise(SIGUSR1));
    }
    return 2;
}
