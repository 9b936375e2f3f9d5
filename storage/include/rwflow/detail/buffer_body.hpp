// The closure that `Storage` pushes: it turns accesses into views, and calls the user's body with them.
#pragma once

#include <array>
#include <rwflow/buffer.hpp>
#include <rwflow/view.hpp>
#include <tuple>
#include <vector>

namespace rwflow::detail {

/// How one argument of a push is kept in the closure, and what the body gets for it.
template <class Argument>
struct Passing;

template <>
struct Passing<Access> {
    static constexpr bool fixed = true;
    static std::size_t count(const Access& /*access*/) noexcept { return 1; }
    static void list(const Access& access, BufferArgument*& out) noexcept { *out++ = {.bare = access}; }
    static std::tuple<> pass(BufferTask& /*task*/, std::span<BufferUse> /*uses*/) noexcept { return {}; }
};

struct PassingOne {
    static constexpr bool fixed = true;
    static std::size_t count(const BufferArgument& /*access*/) noexcept { return 1; }
    static void list(const BufferArgument& access, BufferArgument*& out) noexcept { *out++ = access; }
};

template <class T>
struct Passing<ViewAccess<T>> : PassingOne {
    static std::tuple<View<T>> pass(BufferTask& task, std::span<BufferUse> uses) noexcept {
        return {Views::view<T>(bytes_of(task, uses[0]))};
    }
};

template <class T>
struct Passing<OutputAccess<T>> : PassingOne {
    static std::tuple<Output<T>> pass(BufferTask& task, std::span<BufferUse> uses) noexcept {
        return {Views::output<T>(task, uses[0])};
    }
};

template <class T>
struct Passing<std::vector<ViewAccess<T>>> {
    static constexpr bool fixed = false;
    static std::size_t count(const std::vector<ViewAccess<T>>& accesses) noexcept { return accesses.size(); }
    static void list(const std::vector<ViewAccess<T>>& accesses, BufferArgument*& out) noexcept {
        out = std::copy(accesses.begin(), accesses.end(), out);
    }
    static std::tuple<std::vector<View<T>>> pass(BufferTask& task, std::span<BufferUse> uses) {
        std::vector<View<T>> views;
        views.reserve(uses.size());
        for (const BufferUse& use : uses) {
            views.push_back(Views::view<T>(bytes_of(task, use)));
        }
        return {std::move(views)};
    }
};

template <class Argument>
concept PushArgument = requires {
    Passing<Argument>::fixed;
};

/// One `T` for each access: on the stack or in the closure, unless an argument is a list.
template <class T, class... Arguments>
auto one_per_access(const Arguments&... arguments) {
    if constexpr ((Passing<Arguments>::fixed && ...)) {
        return std::array<T, sizeof...(Arguments)>{};
    } else {
        return std::vector<T>((Passing<Arguments>::count(arguments) + ...));
    }
}

template <class Body, class... Arguments>
class BufferBody {
public:
    template <class Source>
    BufferBody(Source&& body, const Arguments&... arguments)
        : uses_{one_per_access<BufferUse>(arguments...)},
          counts_{static_cast<std::uint32_t>(Passing<Arguments>::count(arguments))...},
          body_(std::forward<Source>(body)) {}

    BufferTask& task() noexcept {
        task_.uses = uses_;  // The closure may have moved.
        return task_;
    }

    // The engine looks for these three.
    bool rwflow_admit(Operation& operation) noexcept { return admit_task(task(), operation); }
    void rwflow_issued(bool succeeded) noexcept { note_task_issued(task(), succeeded); }
    void rwflow_finish(bool succeeded) noexcept { finish_task(task(), succeeded); }

    /// `done` is the `Completion` of an asynchronous operation.
    template <class... Done>
    void operator()(Context& context, Done... done) {
        BufferTask& running = task_.stand_in != nullptr ? *task_.stand_in : task();
        start_task(running);
        std::apply(
            [&](auto&&... views) {
                if constexpr (std::is_invocable_v<Body&, Done..., decltype(views)...>) {
                    static_cast<void>(body_(std::move(done)..., std::forward<decltype(views)>(views)...));
                } else {
                    static_assert(std::is_invocable_v<Body&, Context&, Done..., decltype(views)...>,
                                  "a body takes one view for each buffer that it declares, in order: "
                                  "View<const T> for read, Output<T> for produce, and otherwise View<T>");
                    static_cast<void>(body_(context, std::move(done)..., std::forward<decltype(views)>(views)...));
                }
            },
            views(running, std::index_sequence_for<Arguments...>{}));
    }

private:
    template <std::size_t... Index>
    auto views(BufferTask& running, std::index_sequence<Index...> /*indexes*/) {
        std::array<std::size_t, sizeof...(Index) + 1> starts{};
        ((starts[Index + 1] = starts[Index] + counts_[Index]), ...);
        return std::tuple_cat(
            Passing<Arguments>::pass(running, running.uses.subspan(starts[Index], counts_[Index]))...);
    }

    BufferTask task_;
    decltype(one_per_access<BufferUse>(std::declval<Arguments>()...)) uses_;
    std::array<std::uint32_t, sizeof...(Arguments)> counts_;
    Body body_;
};

}  // namespace rwflow::detail
