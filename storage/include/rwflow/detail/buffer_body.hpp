// The closure that `Storage` pushes: it turns accesses into views, and calls the user's body with them.
// The operation's record has the accesses, so the closure is no larger than that body.
#pragma once

#include <array>
#include <rwflow/buffer.hpp>
#include <rwflow/view.hpp>
#include <tuple>
#include <vector>

namespace rwflow::detail {

/// The accesses [first, first + count) of the running operation, which one argument of its push has listed.
struct Passed {
    [[nodiscard]] std::span<std::byte> bytes() const noexcept {
        return known != nullptr ? known[first] : data->bytes(first);
    }

    const BodyData* data;
    std::size_t first;
    std::size_t count;
    const std::span<std::byte>* known;  // The bytes of every access, or null.
};

/// Which accesses one argument of a push stands for, and what the body gets for it. The closure has what `keep` gives,
/// and hands that to `length`, which repeats `count`, and to `pass`.
template <class Argument>
struct Passing;

struct NothingKept {};

struct PassingOne {
    static constexpr bool fixed = true;
    static NothingKept keep(const auto& /*access*/) noexcept { return {}; }
    static std::size_t length(const auto& /*kept*/) noexcept { return 1; }
    static std::size_t count(const auto& /*access*/) noexcept { return 1; }
    static void list(const auto& access, PushList& out) noexcept { out.add(access); }
};

/// For a `std::vector` of accesses.
struct PassingList {
    static constexpr bool fixed = false;
    static std::uint32_t keep(const auto& accesses) noexcept { return static_cast<std::uint32_t>(accesses.size()); }
    static std::size_t length(std::uint32_t kept) noexcept { return kept; }
    static std::size_t count(const auto& accesses) noexcept { return accesses.size(); }
    static void list(const auto& accesses, PushList& out) noexcept {
        for (const auto& access : accesses) {
            out.add(access);
        }
    }
};

template <>
struct Passing<Access> : PassingOne {
    static std::tuple<> pass(Passed /*passed*/, NothingKept /*kept*/) noexcept { return {}; }
};

template <class T>
struct Passing<ViewAccess<T>> : PassingOne {
    static std::tuple<View<T>> pass(Passed passed, NothingKept /*kept*/) noexcept {
        return {Views::view<T>(passed.bytes())};
    }
};

template <class T>
struct Passing<OutputAccess<T>> : PassingOne {
    static std::tuple<Output<T>> pass(Passed passed, NothingKept /*kept*/) noexcept {
        return {Views::output<T>(*passed.data, passed.first)};
    }
};

template <class T>
struct Passing<std::vector<ViewAccess<T>>> : PassingList {
    static std::tuple<std::vector<View<T>>> pass(Passed passed, std::uint32_t /*kept*/) {
        std::vector<View<T>> views;
        views.reserve(passed.count);
        for (std::size_t index = passed.first; index < passed.first + passed.count; ++index) {
            views.push_back(Views::view<T>(passed.data->bytes(index)));
        }
        return {std::move(views)};
    }
};

template <class Argument>
concept PushArgument = requires {
    Passing<Argument>::fixed;
};

/// One `T` for each access: on the stack, unless an argument is a list.
template <class T, class... Arguments>
using PerAccess =
    std::conditional_t<(Passing<Arguments>::fixed && ...), std::array<T, sizeof...(Arguments)>, std::vector<T>>;

template <class Argument>
using KeptFor = decltype(Passing<Argument>::keep(std::declval<const Argument&>()));

/// What a closure keeps for its arguments. Unlike a `std::tuple`, it is trivially copyable if its items are.
template <std::size_t Index, class Item>
struct KeptItem {
    Item item;
};
template <std::size_t Index>
struct KeptItem<Index, NothingKept> {
    explicit KeptItem(NothingKept /*nothing*/) noexcept {}
    static constexpr NothingKept item{};
};
template <class Indexes, class... Arguments>
struct KeptItems;
template <std::size_t... Index, class... Arguments>
struct KeptItems<std::index_sequence<Index...>, Arguments...> : KeptItem<Index, KeptFor<Arguments>>... {
    explicit KeptItems(const Arguments&... arguments)
        : KeptItem<Index, KeptFor<Arguments>>{Passing<Arguments>::keep(arguments)}... {}

    /// A tuple of all that the body gets.
    auto pass([[maybe_unused]] const BodyData& data, [[maybe_unused]] const std::span<std::byte>* known) const {
        if constexpr ((Passing<Arguments>::fixed && ...)) {
            return std::tuple_cat(
                Passing<Arguments>::pass({&data, Index, 1, known}, KeptItem<Index, KeptFor<Arguments>>::item)...);
        } else {
            std::array<std::size_t, sizeof...(Index) + 1> starts{};
            ((starts[Index + 1] =
                  starts[Index] + Passing<Arguments>::length(KeptItem<Index, KeptFor<Arguments>>::item)),
             ...);
            return std::tuple_cat(
                Passing<Arguments>::pass({&data, starts[Index], starts[Index + 1] - starts[Index], nullptr},
                                         KeptItem<Index, KeptFor<Arguments>>::item)...);
        }
    }
};

/// A `T&` that only this body uses. A body that ends when it returns gets `value` instead of `home`. The compiler then
/// knows that no view aliases it, and keeps a sum in a register.
template <class T>
struct Staged {
    T& home;
    T value;
};
template <class Item>
inline constexpr bool is_staged = false;
template <class T>
inline constexpr bool is_staged<Staged<T>> = true;

/// What the body gets for an item of `pass`. With `Lasts`, that stays valid after the call.
template <bool Lasts, class Item>
decltype(auto) unstage(Item&& item) noexcept {
    if constexpr (is_staged<Item>) {
        return (Lasts ? item.home : item.value);
    } else {
        return std::forward<Item>(item);
    }
}
template <class Item>
void write_back(const Item& item) noexcept {
    if constexpr (is_staged<Item>) {
        item.home = item.value;
    }
}

template <class... Items>
std::tuple<std::conditional_t<is_staged<Items>, decltype(unstage<true>(std::declval<Items>())), Items>...> unstaged(
    std::tuple<Items...> items);
/// The tuple of all that a body gets for those arguments.
template <class... Arguments>
using GivenFor = decltype(unstaged(std::declval<KeptItems<std::index_sequence_for<Arguments...>, Arguments...>>().pass(
    std::declval<BodyData>(), nullptr)));

/// How a body is called with `Given`, a tuple of all that follows its `Context`.
template <class Body, class Given>
struct CallOf;
template <class Body, class... Given>
struct CallOf<Body, std::tuple<Given...>> {
    static constexpr bool takes_context = !std::is_invocable_v<Body&, Given...>;
    using Result = std::conditional_t<takes_context, std::invoke_result<Body&, Context&, Given...>,
                                      std::invoke_result<Body&, Given...>>;
    static constexpr bool is_possible = requires { typename Result::type; };
    static constexpr bool returns_task = requires { requires is_task<typename Result::type>; };
};

template <class Body, class... Arguments>
class BufferBody {
    using Kept = KeptItems<std::index_sequence_for<Arguments...>, Arguments...>;
    using Given = GivenFor<Arguments...>;
    template <class... Done>
    using Call = CallOf<Body, decltype(std::tuple_cat(std::declval<std::tuple<Done...>>(), std::declval<Given>()))>;

public:
    static constexpr bool fixed = (Passing<Arguments>::fixed && ...);

    template <class Source>
    requires(!std::is_same_v<std::remove_cvref_t<Source>, BufferBody>)
        // NOLINTNEXTLINE(bugprone-forwarding-reference-overload): the constraint excludes this class.
        BufferBody(Source&& body, const Arguments&... arguments)
        : body_(std::forward<Source>(body)), kept_{arguments...} {}

    /// `done` is the `Completion` of an asynchronous operation.
    template <class... Done>
    std::conditional_t<Call<Done...>::returns_task, Task<>, void> operator()(Context& context, Done... done) {
        static_assert(Call<Done...>::is_possible,
                      "a body takes one argument for each buffer or object that it declares, in order: "
                      "View<const T> or const T& for read, Output<T> for produce, and otherwise View<T> or T&");
        if constexpr (Call<Done...>::returns_task) {
            return call_as_task<Call<>::takes_context>(context, std::make_index_sequence<std::tuple_size_v<Given>>{});
        } else {
            Known known;
            BodyData data{context, known};
            std::apply(
                [&](auto&&... views) {
                    constexpr bool lasts = sizeof...(Done) != 0;
                    if constexpr (Call<Done...>::takes_context) {
                        static_cast<void>(body_(context, std::move(done)...,
                                                unstage<lasts>(std::forward<decltype(views)>(views))...));
                    } else {
                        static_cast<void>(
                            body_(std::move(done)..., unstage<lasts>(std::forward<decltype(views)>(views))...));
                    }
                    if constexpr (!lasts) {
                        (write_back(views), ...);  // NOLINT(bugprone-use-after-move): what is staged is not moved.
                    }
                },
                kept_.pass(data, known.data()));
            data.succeed();
        }
    }

private:
    using Known = std::array<std::span<std::byte>, fixed ? sizeof...(Arguments) : 0>;

    // The frame keeps the views, and whatever they are converted to for the call, until the body's task has ended.
    template <bool TakesContext, std::size_t... Index>
    Task<> call_as_task(Context& context, std::index_sequence<Index...> /*indexes*/) {
        Known known;
        BodyData data{context, known};
        [[maybe_unused]] auto given = kept_.pass(data, known.data());
        if constexpr (TakesContext) {
            // NOLINTNEXTLINE(bugprone-use-after-move): each index moves its own element.
            co_await body_(context, unstage<true>(std::get<Index>(std::move(given)))...);
        } else {
            // NOLINTNEXTLINE(bugprone-use-after-move): likewise.
            co_await body_(unstage<true>(std::get<Index>(std::move(given)))...);
        }
        data.succeed();
    }

    Body body_;
    [[no_unique_address]] Kept kept_;
};

}  // namespace rwflow::detail
