// The parts `pushers` and `shards`: several threads push on one engine.
//
// A case is named WHAT-THREADS or WHAT-held-THREADS. WHAT is `disjoint` or `shared` for bare variables, or `buffers`.
#include <algorithm>
#include <barrier>
#include <rwflow/storage.hpp>
#include <thread>

#include "engine/graph/internals.hpp"
#include "engine/run/core.hpp"
#include "tools/bench/harness/workload.hpp"
#include "tools/bench/scaling/cases.hpp"

namespace rwflow::bench {
namespace {

constexpr int chain_count = 256;

struct Plan {
    int workers;
    int threads;
    /// In each pass, of all threads together.
    int ops;
    /// Whether every thread pushes on all chains. Otherwise each has its own.
    bool shared;
    /// Whether the chains are held while the threads push, and only the pushes are timed. The workers then sleep, so
    /// two threads push at the same moment even on two cores.
    bool held;
    bool one_lock = false;
};

Plan plan_of(const Setting& setting) {
    const bool shared = setting.name.starts_with("shared");
    const bool held = !shared && setting.name.find("-held-") != std::string::npos;
    return {.workers = setting.workers,
            .threads = std::clamp(std::stoi(setting.name.substr(setting.name.rfind('-') + 1)), 1, chain_count),
            .ops = held ? setting.ops : 4 * setting.ops,  // Held operations are all pending at once.
            .shared = shared,
            .held = held};
}

/// Operations that count themselves, on a bare variable.
class VariableChain {
public:
    VariableChain(Engine& engine, Storage& /*storage*/) : engine_{engine}, var_{engine.var()} {}
    void push() {
        engine_.push([&count = count_] { ++count.state; }, {write(var_)});
    }
    Completion hold() { return bench::hold(engine_, var_); }
    [[nodiscard]] std::uint64_t count() const { return count_.state; }

private:
    Slot count_;
    Engine& engine_;
    Var var_;
};

/// Operations that count themselves, in a buffer.
class BufferChain {
public:
    BufferChain(Engine& /*engine*/, Storage& storage)
        : storage_{storage}, count_{storage.buffer<Slot>(1, {}, alignof(Slot))} {
        storage_.push([](View<Slot> count) { count[0] = {}; }, overwrite(count_));
    }
    void push() {
        storage_.push([](View<Slot> count) { ++count[0].state; }, write(count_));
    }
    Completion hold() {
        return start_and_hold([this](auto body) { storage_.push_async(std::move(body), write(count_)); });
    }
    [[nodiscard]] std::uint64_t count() const { return storage_.host_read(count_)[0].state; }

private:
    Storage& storage_;
    Buffer<Slot> count_;
};

/// An engine and its pushing threads, of which the caller is the first. They last for all passes, as a program's do,
/// since the engine learns which thread uses which variable.
template <class Chain>
class Pushers {
public:
    explicit Pushers(const Plan& plan) : plan_{plan}, engine_{options_for(plan)}, meeting_{plan.threads} {
        if (plan.one_lock) {
            detail::Internals::core(engine_)->shards().forbid_split();
        }
        chains_.reserve(chain_count);
        while (chains_.size() < chain_count) {
            chains_.emplace_back(engine_, storage_);
        }
        for (int thread = 1; thread < plan.threads; ++thread) {
            others_.emplace_back([this, thread] {
                for (meeting_.arrive_and_wait(); !dismissed_; meeting_.arrive_and_wait()) {
                    take_part(thread);
                }
            });
        }
    }
    Pushers(const Pushers&) = delete;
    Pushers& operator=(const Pushers&) = delete;
    ~Pushers() {
        dismissed_ = true;
        meeting_.arrive_and_wait();
    }

    double pass_ns() {
        meeting_.arrive_and_wait();
        const double time_ns = take_part(0);
        engine_.wait_all();
        pushed_ += plan_.ops;
        return time_ns;
    }

    /// Only after the last pass, since the engine would take a read of a buffer as a sign that threads share it.
    void check() const {
        std::uint64_t ran = 0;
        for (const Chain& chain : chains_) {
            ran += chain.count();
        }
        require_serial_result(ran == pushed_);
    }

private:
    static Options options_for(const Plan& plan) {
        Options options{.workers = plan.workers};
        options.max_pending_ops += plan.held ? plan.ops : 0;
        return options;
    }

    /// The time is from the start of all threads to the end of the last one's pushes, or of the operations.
    /// An exception ends the process, since the other threads would wait for ever.
    double take_part(int thread) noexcept {
        const int own_count = plan_.shared ? chain_count : chain_count / plan_.threads;
        const auto own = std::span{chains_}.subspan(plan_.shared ? 0 : thread * own_count, own_count);
        std::vector<Completion> holds(plan_.held ? own.size() : 0);
        for (std::size_t chain = 0; chain < holds.size(); ++chain) {
            holds[chain] = own[chain].hold();
        }
        meeting_.arrive_and_wait();
        const double time_ns = elapsed_ns([&] {
            for (int op = thread, chain = 0; op < plan_.ops; op += plan_.threads) {
                own[chain].push();
                chain = chain + 1 < own_count ? chain + 1 : 0;
            }
            meeting_.arrive_and_wait();
            if (thread == 0 && !plan_.held) {
                engine_.wait_all();
            }
        });
        for (Completion& held : holds) {
            held.finish();
        }
        return time_ns;
    }

    const Plan plan_;
    Engine engine_;
    Storage storage_{engine_};
    std::vector<Chain> chains_;
    std::uint64_t pushed_ = 0;
    std::barrier<> meeting_;
    bool dismissed_ = false;  // The meeting orders its accesses.
    std::vector<std::jthread> others_;
};

template <class Chain>
Pair compare_on(const Plan& base_plan, const Plan& varied_plan) {
    Pushers<Chain> base{base_plan};
    Pushers<Chain> varied{varied_plan};
    const Pair pair = alternate(
        varied_plan.ops, [&] { return base.pass_ns(); }, [&] { return varied.pass_ns(); });
    base.check();
    varied.check();
    return pair;
}

/// Of two equal engines, the one made first has been a fifth slower on buffers. So each side is made first once.
std::string compare_with(const Plan& base, const Setting& setting) {
    const auto compare = setting.name.starts_with("buffers") ? &compare_on<BufferChain> : &compare_on<VariableChain>;
    const Pair forth = compare(base, plan_of(setting));
    const Pair back = compare(plan_of(setting), base);
    return Pair{(forth.base_ns + back.varied_ns) / 2, (forth.varied_ns + back.base_ns) / 2}.throughput();
}

}  // namespace

std::string pushers(const Setting& setting) {
    Plan base = plan_of(setting);
    base.threads = 1;
    return compare_with(base, setting);
}

std::string shards(const Setting& setting) {
    Plan base = plan_of(setting);
    base.one_lock = true;
    return compare_with(base, setting);
}

}  // namespace rwflow::bench
