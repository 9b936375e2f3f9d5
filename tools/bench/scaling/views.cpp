// The part `views`: what the other slices of a buffer add to the cost of a push.
#include <algorithm>
#include <numeric>
#include <rwflow/storage.hpp>

#include "tools/bench/scaling/cases.hpp"

namespace rwflow::bench {
namespace {

/// Many slices are so many times as many as few.
constexpr int many_over_few = 100;
/// The pushes of a pass, where the slices are not themselves what is timed.
constexpr int timed_pushes = 1024;

void increment(View<int> cell) { ++cell[0]; }

/// A buffer of counters, with an engine of its own.
class Counters {
public:
    Counters(const Setting& setting, int count) : engine{options_for(setting)}, count_{count} { renew(); }

    /// Starts again on a new buffer.
    void renew() {
        whole = storage.buffer<int>(count_);
        storage.push([](View<int> out) { std::ranges::fill(out, 0); }, overwrite(whole));
        engine.wait_all();
    }
    /// Makes a slice of each counter, increments it and drops the slice.
    void increment_each() {
        for (int index = 0; index < count_; ++index) {
            storage.push(increment, write(whole.slice(index, 1)));
        }
    }
    void require_sum(int expected) {
        const HostGuard<int> counts = storage.host_read(whole);
        require_serial_result(std::accumulate(counts.begin(), counts.end(), 0) == expected);
    }

    Engine engine;
    Storage storage{engine};
    Buffer<int> whole;

private:
    static Options options_for(const Setting& setting) {
        Options options{.workers = setting.workers};
        options.max_pending_ops += setting.ops;
        return options;
    }

    int count_;
};

/// `many` slices of one buffer, against as many that are spread over a hundred buffers.
Pair short_lived(const Setting& setting, int few, int many) {
    const auto pass_ns = [](Counters& counters, int count) {
        counters.renew();
        const double time_ns = elapsed_ns([&] {
            counters.increment_each();
            counters.engine.wait_all();
        });
        counters.require_sum(count);
        return time_ns;
    };
    Counters small{setting, few};
    Counters large{setting, many};
    return alternate(
        many, [&] { return many_over_few * mean_ns(many_over_few, [&] { return pass_ns(small, few); }); },
        [&] { return pass_ns(large, many); });
}

/// Reads of a whole buffer that has had `many` slices, against reads of one that has had none.
Pair dropped(const Setting& setting, int many) {
    const auto pass_ns = [](Counters& counters, int expected) {
        std::vector<int> seen(timed_pushes, -1);
        const double time_ns = elapsed_ns([&] {
            for (int& copy : seen) {
                counters.storage.push([&copy](View<const int> in) { copy = in[0]; }, read(counters.whole));
            }
            counters.engine.wait_all();
        });
        require_serial_result(std::ranges::count(seen, expected) == timed_pushes);
        return time_ns;
    };
    Counters untouched{setting, many};
    Counters sliced{setting, many};
    sliced.increment_each();
    sliced.require_sum(many);
    return alternate(
        timed_pushes, [&] { return pass_ns(untouched, 0); }, [&] { return pass_ns(sliced, 1); });
}

/// Writers of `pending` slices wait at a gate. The timed pushes go to slices that lie between them.
class BesidePending {
public:
    /// The pending slices are spread evenly over `places`.
    BesidePending(const Setting& setting, int pending, int places)
        : counters_{setting, 2 * places},
          gate_{counters_.engine.var()},
          held_{hold(counters_.engine, gate_)},
          pushed_{pending} {
        constexpr int targets = 64;
        for (std::size_t target = 0; target < targets; ++target) {
            firsts_.push_back(2 * (target * places / targets) + 1);
            kept_.push_back(counters_.whole.slice(firsts_.back(), 1));
        }
        for (std::size_t slice = 0; slice < static_cast<std::size_t>(pending); ++slice) {
            counters_.storage.push(increment, read(gate_),
                                   write(counters_.whole.slice(2 * (slice * places / pending), 1)));
        }
    }

    double pass_ns(bool new_slices) {
        pushed_ += timed_pushes;
        return elapsed_ns([&] {
            for (std::size_t push = 0; push < timed_pushes; ++push) {
                const std::size_t target = push % kept_.size();
                if (new_slices) {
                    counters_.storage.push(increment, write(counters_.whole.slice(firsts_[target], 1)));
                } else {
                    counters_.storage.push(increment, write(kept_[target]));
                }
            }
            for (const Buffer<int>& slice : kept_) {
                counters_.storage.wait(slice);
            }
        });
    }

    void finish() {
        held_.finish();
        counters_.require_sum(pushed_);
    }

private:
    Counters counters_;
    Var gate_;
    Completion held_;
    int pushed_;
    std::vector<std::size_t> firsts_;
    std::vector<Buffer<int>> kept_;
};

Pair beside_pending(const Setting& setting, int few, int many, bool new_slices) {
    BesidePending sparse{setting, few, many};
    BesidePending dense{setting, many, many};
    const Pair pair = alternate(
        timed_pushes, [&] { return sparse.pass_ns(new_slices); }, [&] { return dense.pass_ns(new_slices); });
    sparse.finish();
    dense.finish();
    return pair;
}

}  // namespace

std::string views(const Setting& setting) {
    const int few = std::max(1, setting.ops / 3 / many_over_few);
    const int many = many_over_few * few;
    if (setting.name == "short-lived") {
        return short_lived(setting, few, many).slowdown();
    }
    if (setting.name == "dropped") {
        return dropped(setting, many).slowdown();
    }
    return beside_pending(setting, few, many, setting.name == "pending-new").slowdown();
}

}  // namespace rwflow::bench
