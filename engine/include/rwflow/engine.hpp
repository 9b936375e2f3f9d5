// The engine: push operations, and wait for variables. The rules are in the manual (docs/reference/rules.md).
//
//     rwflow::Engine engine;
//     rwflow::Var a = engine.var("a"), b = engine.var("b");
//     engine.push([&] { x = 1; }, {rwflow::overwrite(a)});
//     engine.push([&] { y += x; }, {rwflow::read(a), rwflow::write(b)}, {.name = "add"});
//     engine.wait(b);
#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <memory>
#include <rwflow/detail/body.hpp>
#include <rwflow/options.hpp>
#include <rwflow/var.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace rwflow {
namespace detail {

/// From `replayed` on, a push never waits for room. From `on_ready` on, it is an observer.
enum class PushMode : std::uint8_t { push, try_push, replayed, on_ready, launch };

/// The place of a call. No braced list converts to it, so none that is meant for `PushOptions` can.
struct Caller {
    explicit constexpr Caller(SourceLocation place) noexcept : location{place} {}
    SourceLocation location;
};

constexpr Caller here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) noexcept {
    return Caller{SourceLocation{file, line}};
}

}  // namespace detail

/// Runs operations in parallel, with the result that running them in push order would give.
///
/// Any thread may call any member, also from inside an operation; only `shutdown` and the destructor
/// must be called from outside. A variable, group or resource of another engine is refused with
/// `std::invalid_argument`.
class RWFLOW_API Engine {
public:
    Engine();
    /// @throws std::invalid_argument  for a bad option or `RWFLOW_*` variable, which it names.
    /// @throws std::system_error      if the workers cannot be started.
    explicit Engine(const Options& options);
    Engine(const Engine&) = delete;
    Engine& operator=(const Engine&) = delete;
    /// Waits for every operation, logs the errors that nobody has seen, and joins the threads (rule 15).
    ~Engine();

    [[nodiscard]] Var var(std::string_view name = {});
    [[nodiscard]] Group group(std::string_view name = {});
    /// @throws std::invalid_argument  if `units` is below 1.
    [[nodiscard]] Resource resource(int units, std::string_view name = {});
    /// `cpu`, or a GPU as `cuda:N` (`cuda` is `cuda:0`), which the first call starts.
    /// @throws std::invalid_argument  for any other name.
    /// @throws GpuError               if that GPU cannot be used. The message says what to do.
    [[nodiscard]] Device device(std::string_view name);

    /// Runs `body()` or `body(Context&)` once the earlier operations that conflict with `accesses` have
    /// ended. Waits first if too much is pending (rule 13). What the body throws goes to the waiters.
    /// If the body returns a `Task`, the operation ends with that. If the push itself throws, it has had no effect.
    template <class Body>
    void push(Body&& body, detail::AccessList accesses, const PushOptions& options,
              detail::Caller caller = detail::here()) {
        submit(detail::refer_to<false>(std::forward<Body>(body)), accesses.span(), &options, caller, Mode::push);
    }
    template <class Body>
    void push(Body&& body, detail::AccessList accesses = {}, detail::Caller caller = detail::here()) {
        submit(detail::refer_to<false>(std::forward<Body>(body)), accesses.span(), nullptr, caller, Mode::push);
    }

    /// As `push`, for `body(Completion)` or `body(Context&, Completion)`. The operation does not end
    /// before the `Completion` is settled.
    template <class Body>
    void push_async(Body&& body, detail::AccessList accesses = {}, const PushOptions& options = {},
                    detail::Caller caller = detail::here()) {
        submit(detail::refer_to<true>(std::forward<Body>(body)), accesses.span(), &options, caller, Mode::push);
    }

    /// As `push`, but where that would wait, returns false and leaves `body` untouched.
    template <class Body>
    [[nodiscard]] bool try_push(Body&& body, detail::AccessList accesses = {}, const PushOptions& options = {},
                                detail::Caller caller = detail::here()) {
        return submit(detail::refer_to<false>(std::forward<Body>(body)), accesses.span(), &options, caller,
                      Mode::try_push);
    }

    /// Blocks until every writer of `var` pushed before this call has ended (rule 11).
    /// You may then read its data. To change the data, use `wait(write(var))`.
    ///
    /// @throws OpError   if `var` is poisoned; each time, until it is healed.
    /// @throws Deadlock  if one of those writers depends on the calling operation.
    void wait(const Var& var) { wait(read(var)); }
    /// For any access but `read`, also waits for the readers.
    void wait(Access access);

    /// As `wait`, but returns false once `timeout` has passed.
    bool wait_for(const Var& var, std::chrono::duration<double> timeout) { return wait_for(read(var), timeout); }
    bool wait_for(Access access, std::chrono::duration<double> timeout);

    /// `wait` for a coroutine: `co_await engine.ready(var)` holds no thread. The wait begins at the `co_await`.
    Task<> ready(const Var& var) { return ready(read(var)); }
    Task<> ready(Access access);

    /// Blocks until every earlier push has ended, and all that those operations push.
    ///
    /// @throws OpError   for the earliest failure that no waiter has seen. It lists the others (rule 9).
    /// @throws Deadlock  inside an operation, which would wait for itself.
    void wait_all();
    bool wait_all_for(std::chrono::duration<double> timeout);

    /// A wait that does not block: calls `callback(std::exception_ptr)` on a worker, with the `OpError`
    /// that the wait would throw, or null. It is ordered like an operation with that access, so what
    /// conflicts with it, a wait too, comes after it. It changes no version.
    template <class Callback>
    void on_ready(Access access, Callback&& callback, detail::Caller caller = detail::here()) {
        static_assert(!detail::ReturnsTask<Callback&, std::exception_ptr>,
                      "a callback cannot be a coroutine. Push a body that awaits Engine::ready");
        auto body = [call = std::forward<Callback>(callback)](Context& context) mutable { call(context.error()); };
        const Access wanted = access.mode() == AccessMode::read ? access : access.as(AccessMode::write);
        submit(detail::refer_to<false>(std::move(body)), {&wanted, 1}, nullptr, caller, Mode::on_ready);
    }
    template <class Callback>
    void on_ready(const Var& var, Callback&& callback, detail::Caller caller = detail::here()) {
        on_ready(read(var), std::forward<Callback>(callback), caller);
    }

    /// A wait for a stream of yours on `gpu`: what you put on `stream` afterwards comes after what `wait(access)`
    /// waits for. It blocks only until those operations are issued, or on the CPU have ended. Inside an
    /// operation, or under a host guard, it is `wait`.
    /// @throws OpError  as `wait`, for a failure that is known by then.
    void stream_wait(Device gpu, Stream stream, Access access, detail::Caller caller = detail::here());
    /// Pushes an operation that stands for the work before `event`, as that is recorded now. Does not wait for it.
    /// @throws GpuError  if CUDA refuses the event.
    void gate(Device gpu, Event event, detail::AccessList accesses, detail::Caller caller = detail::here());

    /// Heals `var` for later pushes and waits. Ordered like a writer, but leaves the version alone.
    /// Does not block. An error that no waiter has seen still reaches `wait_all`.
    void clear_error(const Var& var);

    /// Does the destructor's work now, except that after `timeout` it fails every unsettled
    /// `Completion` with `Abandoned`. Bodies still run to their end. Later pushes throw
    /// `std::logic_error`; waits still report errors.
    void shutdown(std::chrono::duration<double> timeout);

    /// What `wait(access)` would wait for, in words: down to the running body or the unsettled `Completion`, with
    /// names, source lines and ages. It waits for no operation, so it works while the engine is stuck.
    /// Without an argument, what `wait_all` would wait for. The text is for people, and may change.
    [[nodiscard]] std::string explain(Access access) const;
    [[nodiscard]] std::string explain(const Var& var) const { return explain(read(var)); }
    [[nodiscard]] std::string explain() const;
    /// Costs about as much as a push, and waits for no operation.
    [[nodiscard]] Counters counters() const;

    /// The number of compute workers; 1 on the serial and seeded executors.
    [[nodiscard]] int workers() const noexcept;
    /// Whether the seed alone has decided the order so far. Always false on the threaded executor (rule 5).
    [[nodiscard]] bool reproducible() const noexcept;

private:
    friend struct detail::Internals;
    using Mode = detail::PushMode;
    bool submit(detail::BodyRef body, std::span<const Access> accesses, const PushOptions* options,
                detail::Caller caller, Mode mode);

    std::shared_ptr<detail::Core> core_;
};

}  // namespace rwflow
