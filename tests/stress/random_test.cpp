// Random programs on the engine equal the serial model in values, versions and errors.
#include <condition_variable>
#include <deque>
#include <functional>

#include "engine/exec/frame.hpp"
#include "tests/stress/random_program.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::test {
namespace {

constexpr int push_count = 10'000;
constexpr int pusher_count = 3;

// Stands for a device or a network: finishes asynchronous operations on a thread of its own, newest first.
class Finisher {
public:
    void add(Completion done, std::function<void()> work) {
        const std::lock_guard guard{mutex_};
        jobs_.emplace_back(std::move(done), std::move(work));
        changed_.notify_one();
    }

private:
    void serve(const std::stop_token& stop) {
        std::unique_lock lock{mutex_};
        while (changed_.wait(lock, stop, [&] { return !jobs_.empty(); })) {
            auto [done, work] = std::move(jobs_.back());
            jobs_.pop_back();
            lock.unlock();
            std::exception_ptr error;
            try {
                work();
            } catch (...) {
                error = std::current_exception();
            }
            error ? done.fail(std::exchange(error, nullptr)) : done.finish();
            lock.lock();
        }
    }

    std::mutex mutex_;
    std::condition_variable_any changed_;
    std::deque<std::pair<Completion, std::function<void()>>> jobs_;
    std::jthread thread_{[this](const std::stop_token& stop) { serve(stop); }};
};

class Run {
public:
    Run(const Options& options, std::size_t steps) : ran_(steps + 1), place_(steps + 1), engine_{options} {
        std::generate(vars_.begin(), vars_.end(), [&] { return engine_.var(); });
    }

    void push(const Step& step) {
        std::vector<Access> accesses;
        for (const auto& [variable, mode] : step.accesses) {
            accesses.emplace_back(vars_[variable], mode);
        }
        const auto work = [this, &step] {
            if (step.fails) {
                throw step.id;  // NOLINT(misc-throw-by-value-catch-by-reference)
            }
            step.compute(values_);
            ++ran_[step.id];
        };
        // A skipped operation's closure is destroyed too, so this finds the place of every push.
        auto guard = on_destruction([this, &step] { place_[step.id] = detail::Frame::current->operation.seq; });
        const std::string name = std::to_string(step.id);
        const PushOptions options{.name = name,
                                  .priority = step.priority,
                                  .resources = {step.limited ? pair_ : Resource{}},
                                  .lane = step.blocking ? Lane::blocking : Lane::compute,
                                  .always = step.always};
        if (step.async) {
            engine_.push_async(
                [this, work, guard = std::move(guard)](Completion done) { finisher_.add(std::move(done), work); },
                accesses, options);
        } else {
            engine_.push([work, guard = std::move(guard)] { work(); }, accesses, options);
        }
    }
    int wait(int variable) {
        const auto error = caught([&] { engine_.wait(vars_[variable]); });
        return error ? std::stoi(std::string{error->operation()}) : 0;
    }
    void clear_error(int variable) { engine_.clear_error(vars_[variable]); }
    void finish() {
        final_error_ = caught([&] { engine_.wait_all(); });
    }

    [[nodiscard]] std::uint64_t value(int variable) const { return values_[variable]; }
    [[nodiscard]] std::uint64_t place(const Step& step) const { return place_[step.id]; }

    void compare_with(Model& model) {
        REQUIRE(final_error_);
        CHECK(final_error_->operation() == std::to_string(model.id_of_cause[*model.unseen.begin()]));
        CHECK(final_error_->others() == model.unseen.size() - 1);
        std::vector<std::uint64_t> versions;
        std::vector<int> blamed, model_blamed, model_ran(ran_.size());
        for (int variable = 0; variable < variable_count; ++variable) {
            versions.push_back(vars_[variable].version());
            blamed.push_back(wait(variable));
            model_blamed.push_back(model.wait(variable));
        }
        for (const int id : model.ran) {
            model_ran[id] = 1;
        }
        CHECK(values_ == model.values);
        CHECK(versions == model.versions);
        CHECK(blamed == model_blamed);
        CHECK((ran_ == model_ran));
        // The program would prove little if nearly all of it ran, or nearly none.
        CHECK(model.skipped > push_count / 100);
        CHECK(model.ran.size() > push_count / 20);
    }

private:
    std::vector<std::uint64_t> values_ = std::vector<std::uint64_t>(variable_count);
    std::vector<int> ran_;
    std::vector<std::uint64_t> place_;
    std::optional<OpError> final_error_;
    Finisher finisher_;
    Engine engine_;
    std::vector<Var> vars_{variable_count};
    Resource pair_ = engine_.resource(2);
};

std::vector<Options> configurations() {
    std::vector<Options> all{{.schedule = Schedule::serial}, {.schedule = Schedule::seeded, .seed = 7}};
    for (int workers = 1; workers <= 16; ++workers) {
        all.push_back({.workers = workers, .max_pending_ops = workers % 3 == 0 ? 100U : 8192U});
    }
    return all;
}

void on_each_pusher(const std::function<void(int)>& work) {
    std::vector<std::jthread> pushers;
    pushers.reserve(pusher_count);
    for (int pusher = 0; pusher < pusher_count; ++pusher) {
        pushers.emplace_back(work, pusher);
    }
}

}  // namespace

// Catch2's --rng-seed gives other programs.
TEST_CASE("pushers that take turns, with waits and clear_error", "[turns]") {
    const std::size_t index = GENERATE(range(std::size_t{0}, configurations().size()));
    const std::uint64_t seed = 100 * std::uint64_t{random_seed()} + index;
    CAPTURE(index, seed);
    const auto program = make_program(seed, push_count, true);
    Run run{configurations()[index], program.size()};
    Model model;
    std::mutex turn;
    std::size_t next = 0;
    int wrong_waits = 0;
    on_each_pusher([&](int) {
        for (bool more = true; more; std::this_thread::yield()) {
            const std::lock_guard guard{turn};
            for (const std::size_t end = std::min(next + 300, program.size()); next < end; ++next) {
                const Step& step = program[next];
                const int variable = step.kind == Step::push ? 0 : step.accesses[0].first;
                if (step.kind == Step::push) {
                    run.push(step), model.push(step);
                } else if (step.kind == Step::clear_error) {
                    run.clear_error(variable), model.clear_error(variable);
                } else if (run.wait(variable) != model.wait(variable) ||
                           run.value(variable) != model.values[variable]) {
                    ++wrong_waits;
                }
            }
            more = next < program.size();
        }
    });
    run.finish();
    CHECK(wrong_waits == 0);
    run.compare_with(model);
}

TEST_CASE("pushers that race, against the order in which their pushes took effect", "[races]") {
    const std::size_t index = GENERATE(range(std::size_t{0}, configurations().size()));
    const std::uint64_t seed = 100 * std::uint64_t{random_seed()} + 50 + index;
    CAPTURE(index, seed);
    const auto program = make_program(seed, push_count, false);
    Run run{configurations()[index], program.size()};
    on_each_pusher([&](int pusher) {
        for (std::size_t at = pusher; at < program.size(); at += pusher_count) {
            run.push(program[at]);
        }
    });
    run.finish();

    std::map<std::uint64_t, const Step*> in_effect;
    int overtaken = 0;
    for (std::size_t at = 0; at < program.size(); ++at) {
        in_effect.emplace(run.place(program[at]), &program[at]);
        overtaken += at >= pusher_count && run.place(program[at]) < run.place(program[at - pusher_count]) ? 1 : 0;
    }
    CHECK(overtaken == 0);
    Model model;
    for (const auto& [place, step] : in_effect) {
        model.push(*step);
    }
    run.compare_with(model);
}

}  // namespace rwflow::test
