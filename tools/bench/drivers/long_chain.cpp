// The `memory` part of `rwflow bench`: runs one long chain, and prints "result " and its peak resident bytes.
//
//     DRIVER succeed|fail OPS WORKERS
#include <chrono>
#include <cstdint>
#include <rwflow/rwflow.hpp>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "tools/bench/harness/reply.hpp"
#include "tools/bench/harness/resident.hpp"

namespace rwflow::bench {
namespace {

void run_chain(bool first_fails, std::uint64_t ops, int workers) {
    std::uint64_t bodies_run = 0;
    Engine engine{Options{.workers = workers}};
    const Var link = engine.var("link");
    const auto first = [&bodies_run, first_fails] {
        // Lets the pusher get as far ahead as it may, so that the longest run of skips follows a failure.
        std::this_thread::sleep_for(std::chrono::milliseconds{20});
        ++bodies_run;
        if (first_fails) {
            throw std::runtime_error{"failing on purpose"};
        }
    };
    engine.push(first, {write(link)});
    for (std::uint64_t pushed = 1; pushed < ops; ++pushed) {
        engine.push([&bodies_run] { ++bodies_run; }, {write(link)});
    }
    bool reported = false;
    try {
        engine.wait(link);
    } catch (const OpError&) {
        reported = true;
    }
    require_serial_result(reported == first_fails && link.version() == ops && bodies_run == (first_fails ? 1 : ops));
}

std::string answer(const std::vector<std::string>& words) {
    if (words.size() != 4) {
        refuse_arguments();
    }
    run_chain(words[1] == "fail", std::stoull(words[2]), std::stoi(words[3]));
    return std::to_string(peak_resident_bytes());
}

}  // namespace
}  // namespace rwflow::bench

int main(int argc, char** argv) { return rwflow::bench::reply({argv, argv + argc}, rwflow::bench::answer); }
