// Bodies that are coroutines. While one is suspended, it holds no thread.
//
//     rwflow::Task<long> fib(int n) {
//         if (n < 2) co_return n;
//         auto [a, b] = co_await rwflow::all(fib(n - 1), fib(n - 2));  // In parallel.
//         co_return a + b;
//     }
//     engine.push([&]() -> rwflow::Task<> {
//         co_await engine.ready(input);
//         result = co_await fib(30);
//     }, {rwflow::overwrite(output)});
#pragma once

#include <optional>
#include <rwflow/detail/strand.hpp>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace rwflow {

template <class T = void>
class Task;

namespace detail {

template <class T>
inline constexpr bool is_task = false;
template <class T>
inline constexpr bool is_task<Task<T>> = true;

/// Whether calling a `Function` with these arguments is possible, and gives a `Task`.
template <class Function, class... Arguments>
concept ReturnsTask = is_task<std::invoke_result_t<Function, Arguments...>>;

/// What a `Task<T>` puts into the tuple of an `all`.
template <class T>
using Slot = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

template <class T>
struct TaskResult : Strand {
    template <class Value = T>
    void return_value(Value&& value) {
        result.emplace(std::forward<Value>(value));
    }
    T&& take() noexcept { return std::move(*result); }  // NOLINT(*-unchecked-optional-access): it has no error.

    std::optional<T> result;
};
template <>
struct TaskResult<void> : Strand {
    static void return_void() noexcept {}
    static std::monostate take() noexcept { return {}; }
};

template <class Children>
class Joining;

/// The result of `all`. `Children` is a tuple or a vector of tasks.
template <class Children>
class [[nodiscard]] All {
public:
    template <class... Tasks>
    explicit All(std::in_place_t /*tag*/, Tasks&&... tasks) noexcept : children_(std::forward<Tasks>(tasks)...) {}

private:
    friend class Joining<Children>;
    Children children_;
};

template <class T>
inline constexpr bool is_all = false;
template <class Children>
inline constexpr bool is_all<All<Children>> = true;

/// Awaits a task, or the tuple or vector of an `all`, which it owns meanwhile.
template <class Children>
class Joining : Join {
public:
    explicit Joining(Children& task) noexcept : Join{Kind::call}, children_{std::move(task)} {}
    explicit Joining(All<Children>& all) noexcept : Join{Kind::fork}, children_{std::move(all.children_)} {}

    bool await_ready() {
        for_each([](const auto& task) { task.promise_ == nullptr ? refuse_empty_task() : void(); });
        for_each([this](const auto& task) {
            task.promise_->join = this;
            task.promise_->earlier = std::exchange(last, task.promise_);
            ++count;
        });
        return count == 0;
    }
    template <class Promise>
    void await_suspend(std::coroutine_handle<Promise> parent) noexcept {
        strand = &parent.promise();
        strand->awaited = this;
    }
    auto await_resume() {
        for_each([](const auto& task) {
            if (task.promise_->error != nullptr) [[unlikely]] {
                std::rethrow_exception(task.promise_->error);
            }
        });
        return results(children_);
    }

private:
    template <class Visit>
    void for_each(Visit visit) const {
        if constexpr (is_task<Children>) {
            visit(children_);
        } else if constexpr (requires { children_.begin(); }) {
            for (const auto& task : children_) {
                visit(task);
            }
        } else {
            std::apply([&](const auto&... tasks) { (visit(tasks), ...); }, children_);
        }
    }

    template <class T>
    static T results(Task<T>& task) {
        return static_cast<T>(task.promise_->take());
    }
    template <class... T>
    static auto results(std::tuple<Task<T>...>& tasks) {
        if constexpr (!(std::is_void_v<T> && ...)) {
            return std::apply([](auto&... each) { return std::tuple<Slot<T>...>{each.promise_->take()...}; }, tasks);
        }
    }
    template <class T>
    static auto results(std::vector<Task<T>>& tasks) {
        if constexpr (!std::is_void_v<T>) {
            std::vector<T> values;
            values.reserve(tasks.size());
            for (Task<T>& task : tasks) {
                values.push_back(task.promise_->take());
            }
            return values;
        }
    }

    Children children_;
};

/// The base of the engine's own awaiters.
struct EngineAwaiter {};

/// Stands in for an operand that has been refused, so that the compiler reports nothing more.
struct Unawaitable : std::suspend_never {
    static Unawaitable await_resume() noexcept { return {}; }
    template <class T>
    operator T() const;
};

template <class T>
struct TaskPromise : TaskResult<T> {
    static void* operator new(std::size_t size_bytes) {  // NOLINT(*-new-delete-*, cert-dcl54-cpp): a sized pair.
        return take_frame(size_bytes);
    }
    static void operator delete(void* frame, std::size_t size_bytes) noexcept { give_frame(frame, size_bytes); }

    Task<T> get_return_object() noexcept {
        this->handle = std::coroutine_handle<TaskPromise>::from_promise(*this);
        return Task<T>{this};
    }
    std::suspend_always initial_suspend() noexcept { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void unhandled_exception() noexcept { this->error = std::current_exception(); }

    template <class Operand>
    auto await_transform(Operand&& operand) noexcept {  // NOLINT(*-missing-std-forward): it is always moved from.
        using Plain = std::remove_reference_t<Operand>;
        if constexpr (is_task<Plain>) {
            return Joining<Plain>{operand};
        } else if constexpr (std::is_base_of_v<EngineAwaiter, Plain>) {
            return operand;
        } else if constexpr (is_all<Plain>) {
            return Joining{operand};
        } else {
            static_assert(is_all<Plain>,
                          "a Task awaits only a Task, all(...) or ready(...). For an object, a buffer or a grid, await "
                          "storage.ready(x). For anything else, use push_async, and await engine.ready(variable)");
            return Unawaitable{};
        }
    }
};

struct Tasks {
    /// The caller must run the strand, and destroy its frame.
    template <class T>
    static Strand& release(Task<T> task) {
        if (task.promise_ == nullptr) {
            refuse_empty_task();
        }
        return *std::exchange(task.promise_, nullptr);
    }
};

}  // namespace detail

/// A coroutine that gives a `T`. It starts when it is awaited, or when a body returns it.
///
/// It may await other tasks, `all`, and the `ready` of an `Engine`, a `Storage` or a `Group`. Awaiting a task gives its
/// result or throws its exception, and leaves the `Task` empty. Awaiting an empty one throws `std::logic_error`.
/// After a `co_await`, the coroutine may be on another thread.
template <class T>
class [[nodiscard]] Task {
    static_assert(!std::is_reference_v<T>, "a Task gives a value. Return a pointer, or a std::reference_wrapper");

public:
    /// For the compiler.
    using promise_type = detail::TaskPromise<T>;  // NOLINT(readability-identifier-naming)

    /// An empty task.
    Task() noexcept = default;
    Task(Task&& other) noexcept : promise_{std::exchange(other.promise_, nullptr)} {
        // Or g++ moves two tasks with one wide load, which stalls on the two stores before it: a fifth of a fork's
        // time.
        asm("" : "+r"(promise_));
    }
    Task& operator=(Task&& other) noexcept {
        Task incoming{std::move(other)};
        std::swap(promise_, incoming.promise_);
        return *this;
    }
    ~Task() {
        if (promise_ != nullptr) {
            if (promise_->join == nullptr) [[unlikely]] {
                detail::note_unrun_task();
            }
            promise_->handle.destroy();
        }
    }

    explicit operator bool() const noexcept { return promise_ != nullptr; }

private:
    template <class Children>
    friend class detail::Joining;
    friend struct detail::Tasks;
    friend promise_type;
    explicit Task(detail::TaskResult<T>* promise) noexcept : promise_{promise} {}

    detail::TaskResult<T>* promise_ = nullptr;
};

/// Awaiting this runs the tasks in parallel, as parts of the current operation, and gives a `std::tuple` of their
/// results. A `Task<>` puts a `std::monostate` there; if all are such, there is no tuple.
/// Every task runs to its end. If some have thrown, the exception of the first of them in the list is rethrown.
template <class... T>
detail::All<std::tuple<Task<T>...>> all(Task<T>&&... tasks) noexcept {
    return detail::All<std::tuple<Task<T>...>>{std::in_place, std::move(tasks)...};
}
/// The same for any number of tasks. It gives a `std::vector<T>`, or nothing for `Task<>`.
template <class T>
detail::All<std::vector<Task<T>>> all(std::vector<Task<T>>&& tasks) noexcept {
    return detail::All<std::vector<Task<T>>>{std::in_place, std::move(tasks)};
}

}  // namespace rwflow
