// What the cases of the scaling driver share.
#pragma once

#include <functional>
#include <future>
#include <rwflow/engine.hpp>
#include <string>

#include "tools/bench/harness/clock.hpp"
#include "tools/bench/harness/reply.hpp"

namespace rwflow::bench {

/// Two things that are compared take turns for so long in all.
inline constexpr double least_compared_ns = 80e6;

struct Setting {
    std::string name;
    int ops;
    int workers;
};

// The parts that have a file of their own. Each returns the driver's result.
std::string backlog(const Setting& setting);
std::string footprint(const Setting& setting);
std::string piles(const Setting& setting);
std::string pushers(const Setting& setting);
std::string shards(const Setting& setting);
std::string views(const Setting& setting);

using Measure = std::string (*)(const Setting&);

/// Answers the command line `DRIVER PART CASE OPS WORKERS`.
inline std::string answer_case(const std::vector<std::string>& words,
                               std::initializer_list<std::pair<std::string_view, Measure>> parts) {
    constexpr int least_ops = 10;
    for (const auto& [name, measure] : parts) {
        if (words.size() == 5 && words[1] == name && std::stoi(words[3]) >= least_ops && std::stoi(words[4]) > 0) {
            return measure({words[2], std::stoi(words[3]), std::stoi(words[4])});
        }
    }
    refuse_arguments();
}

/// Nanoseconds for each unit of work.
struct Pair {
    double base_ns = 0;
    double varied_ns = 0;

    [[nodiscard]] std::string throughput() const { return result_of({base_ns / varied_ns, base_ns, varied_ns}); }
    /// The time of `factor` varied units, over that of one base unit.
    [[nodiscard]] std::string slowdown(double factor = 1) const {
        return result_of({factor * varied_ns / base_ns, base_ns, varied_ns});
    }
};

using TimedPass = std::function<double()>;

/// Each pass does `units` of work. They run in the order A B B A, after one of each to warm up.
inline Pair alternate(double units, const TimedPass& base, const TimedPass& varied) {
    base();
    varied();
    Pair total;
    int passes = 0;
    for (; total.base_ns + total.varied_ns < least_compared_ns; passes += 2) {
        total.base_ns += base();
        total.varied_ns += varied();
        total.varied_ns += varied();
        total.base_ns += base();
    }
    return {total.base_ns / passes / units, total.varied_ns / passes / units};
}

/// Calls `push_async(body)`, and returns the `Completion` of that operation once it has started.
template <class PushAsync>
Completion start_and_hold(const PushAsync& push_async) {
    std::promise<Completion> started;
    std::future<Completion> held = started.get_future();
    push_async([started = std::move(started)](Completion done, auto... /*views*/) mutable {
        started.set_value(std::move(done));
    });
    return held.get();
}

/// Keeps `var` from later operations until the result is finished.
inline Completion hold(Engine& engine, const Var& var) {
    return start_and_hold([&](auto body) { engine.push_async(std::move(body), {write(var)}); });
}

}  // namespace rwflow::bench
