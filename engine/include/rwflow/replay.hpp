// Work that repeats: capture its pushes once, and launch them many times (docs/reference/replay.md).
//
//     rwflow::Replay step = rwflow::capture(engine, [&] {
//         engine.push([&] { y = f(x); }, {rwflow::read(a), rwflow::overwrite(b)});
//         engine.push([&] { x += y; }, {rwflow::read(b), rwflow::write(a)});
//     });
//     for (int i = 0; i < 1000; ++i) step.launch();
//     step.repeat(1000);  // The same again, as one loop.
//     engine.wait(a);
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <rwflow/engine.hpp>
#include <string_view>
#include <utility>

namespace rwflow {

class Storage;

namespace detail {

class ReplayState;

/// What a loop and the test of its condition tell each other.
struct LoopTurn {
    std::uint64_t launches = 1;  // Since the last test.
    bool again = false;
};

/// The predicate for a flag.
struct IsSet {
    bool operator()(bool flag) const noexcept { return flag; }
    template <class Flags>
    bool operator()(const Flags& flags) const noexcept {
        bool all = true;
        for (const bool flag : flags) {
            all = all && flag;
        }
        return all;
    }
};

/// The untyped half of a loop.
struct LoopCall {
    /// Pushes one operation, whose first access reads the condition. It sets `again` unless that holds. May be null.
    std::function<void(const std::shared_ptr<LoopTurn>& turn)> push_test;
    const Variable* counter;  // Of the launches, in the condition's storage. Null without `push_test`.
    std::uint64_t max_launches;
    const Group& group;
    SourceLocation location;
    bool is_flag = false;  // The predicate is `IsSet`, so a GPU can test it.
};

/// @throws std::invalid_argument
[[noreturn, gnu::cold]] RWFLOW_API void refuse_empty_condition();

}  // namespace detail

/// The settings of `capture`. Fields are only ever appended.
struct ReplayOptions {
    /// Shown in messages about a launch as a whole. It is copied.
    std::string_view name{};
    /// How many independent branches have temporaries of their own, and so can run at once.
    /// 0: one for each worker, or on a GPU for each stream. 1 takes the least memory.
    int branches = 0;
    /// False: no operation is recorded as a CUDA graph, whatever is declared of it.
    bool cuda_graphs = true;
    /// Declares `PushOptions::same_work` for every operation of the capture.
    bool same_work = false;
};

/// What has become of a capture.
struct ReplayStatistics {
    /// Those that were captured, and the launches so far, those of loops included.
    std::size_t operations = 0;
    std::uint64_t launches = 0;
    /// The operations that run from a compiled plan, the edges kept and removed among them, and how many bundles
    /// they are fused into at present. A worker runs a bundle from start to end.
    std::size_t compiled_operations = 0;
    std::size_t edges = 0;
    std::size_t redundant_edges = 0;
    std::size_t bundles = 0;
    /// The operations that are launched inside CUDA graphs.
    std::size_t cuda_graph_operations = 0;
    /// The buffers that live only within a launch. For those that have a place in the replay's block: the most that
    /// they hold at once in push order, and the size of the block. Under a budget there is no block.
    std::size_t temporaries = 0;
    std::size_t peak_live_bytes = 0;
    std::size_t planned_bytes = 0;
};

/// A captured sequence of operations. It owns their bodies, and keeps their variables and buffers alive.
///
/// Copies refer to the same replay. Any thread may use it, and drop it at any time, also after the engine is gone:
/// the bodies are destroyed once the last copy is gone and the last launch has ended.
class RWFLOW_API Replay {
public:
    /// Refers to no replay. `launch` refuses it with `std::invalid_argument`.
    Replay() noexcept = default;

    /// Has the result of pushing the operations again, into `group` if there is one. Does not wait for them.
    /// Launches from several threads take turns. It may be called inside an operation.
    /// @throws std::logic_error  inside a capture, or once the engine has been shut down.
    void launch(const Group& group = {}) const;

    /// For `max_launches`: no limit.
    static constexpr std::uint64_t unlimited = UINT64_MAX;

    /// Launches `count` times, or until a launch leaves poison in what it writes, as after a failure or a cancellation.
    /// Later pushes and waits come after the whole loop. If the replay is compiled as a whole, the call returns at
    /// once. Otherwise it waits for the end of the loop (docs/reference/replay.md).
    /// @throws std::logic_error  as `launch`.
    void repeat(std::uint64_t count, const Group& group = {}, detail::Caller caller = detail::here()) const;

    /// As `repeat`, but also ends after the first launch for which `predicate` is true of `condition`, an `Object<T>`
    /// or a `Buffer<T>`. The predicate gets what a body gets for `read(condition)`. Returns an `Object<std::uint64_t>`
    /// with the number of launches. It is poisoned if the loop has failed.
    /// @throws std::invalid_argument  for an empty condition, and for an `unlimited` loop that does not write it.
    template <class Condition, class Predicate, class Store = Storage>
    requires(!std::is_arithmetic_v<Predicate>) auto repeat_until(const Condition& condition, Predicate predicate,
                                                                 std::uint64_t max_launches = unlimited,
                                                                 const Group& group = {},
                                                                 detail::Caller caller = detail::here()) const {
        if constexpr (requires { condition.size() == 0U; }) {
            condition.size() == 0U ? detail::refuse_empty_condition() : void();
        }
        !condition ? detail::refuse_empty_condition() : void();
        Store storage = Store::of(condition);
        auto launches = storage.object(std::uint64_t{0}, "launches");
        const auto push_test = [&](const std::shared_ptr<detail::LoopTurn>& turn) {
            storage.push(
                [turn, holds = std::move(predicate)](const auto& value, std::uint64_t& count) mutable {
                    count += turn->launches;
                    turn->again = !holds(value);
                },
                read(condition), write(launches));
        };
        const detail::LoopCall call{push_test, read(launches).buffer, max_launches,
                                    group,     caller.location,       std::is_same_v<Predicate, detail::IsSet>};
        run_loop(call);  // nvcc 13 garbles the list if it is the argument.
        return launches;
    }
    /// The same, until an `Object<bool>` or every element of a `Buffer<bool>` is true. If the replay is one CUDA graph
    /// that writes a buffer of one element, the GPU runs the loop by itself.
    template <template <class> class Flag>
    auto repeat_until(const Flag<bool>& done, std::uint64_t max_launches = unlimited, const Group& group = {},
                      detail::Caller caller = detail::here()) const {
        return repeat_until(done, detail::IsSet{}, max_launches, group, caller);
    }

    /// As of now: the bundles and the CUDA graphs settle over the first launches.
    [[nodiscard]] ReplayStatistics statistics() const;

    /// False if it refers to no replay.
    explicit operator bool() const noexcept { return state_ != nullptr; }

private:
    friend struct detail::Internals;
    void run_loop(const detail::LoopCall& call) const;

    std::shared_ptr<detail::ReplayState> state_;
};

/// Calls `pushes` once. What that pushes to `engine` on this thread, also through a `Storage` or an array operator,
/// does not run, but is kept in the result. Each launch calls each body once, and never twice at a time,
/// unless `same_work` lets it be recorded. If `pushes` throws, what it has pushed is dropped.
///
/// @throws std::logic_error  from a call in `pushes` that cannot be repeated, such as a wait, a launch, a push to
///                           another engine or a wrap that could dangle; and if `pushes` rebinds a handle that it has
///                           used, as in `w = w * 2`.
[[nodiscard]] RWFLOW_API Replay capture(Engine& engine, const std::function<void()>& pushes,
                                        const ReplayOptions& options = {}, detail::Caller caller = detail::here());

}  // namespace rwflow
