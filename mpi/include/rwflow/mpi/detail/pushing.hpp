// What the templates of `Communicator` are made of.
#pragma once

#include <algorithm>
#include <cstring>
#include <rwflow/mpi/distributed.hpp>

namespace rwflow::detail::net {

struct Watch;
RWFLOW_API void note_success(Watch& watch) noexcept;
RWFLOW_API Access flag_of(const Watch& watch) noexcept;
struct RWFLOW_API EndWatch {
    void operator()(Watch* watch) const noexcept;
};
using WatchPtr = std::unique_ptr<Watch, EndWatch>;

/// A body that tells its watch when it has returned.
template <class Body>
struct Watched {
    template <class... Arguments>
    auto operator()(Arguments&&... arguments)
        -> decltype(static_cast<void>(std::declval<Body&>()(std::forward<Arguments>(arguments)...))) {
        static_assert(!rwflow::detail::ReturnsTask<Body&, Arguments...>,
                      "a body on distributed buffers cannot be a coroutine");
        static_cast<void>(body(std::forward<Arguments>(arguments)...));
        note_success(*watch);
    }

    Body body;
    WatchPtr watch;
};

// For each argument of a push: its distributed buffers, and what the rank that runs it gives to its `Storage`.

template <PushArgument Local>
void list_uses(std::vector<SpreadUse>& /*uses*/, const Local& /*access*/) noexcept {}
template <class T>
void list_uses(std::vector<SpreadUse>& uses, const SpreadAccess<T>& access) {
    uses.push_back(access);
}
template <class T>
void list_uses(std::vector<SpreadUse>& uses, const std::vector<SpreadAccess<T>>& accesses) {
    uses.insert(uses.end(), accesses.begin(), accesses.end());
}

template <PushArgument Local>
const Local& localise(const Local& access) noexcept {
    return access;
}
template <class T>
ViewAccess<T> localise(const SpreadAccess<T>& access) noexcept {
    return {Buffers::argument(access.spread->local, access.mode, access.location)};
}
template <class T>
std::vector<ViewAccess<T>> localise(const std::vector<SpreadAccess<T>>& accesses) {
    std::vector<ViewAccess<T>> local;
    local.reserve(accesses.size());
    for (const SpreadAccess<T>& access : accesses) {
        local.push_back(localise(access));
    }
    return local;
}

template <class Argument>
concept RankArgument = requires(const Argument& argument) {
    localise(argument);
};

/// An all-reduce, without its type.
struct Reducer {
    enum class Number : std::uint8_t { unsigned_integer, signed_integer, real };

    void (*combine)(std::byte* into, const std::byte* from, std::size_t count, int how) noexcept;
    std::size_t element_bytes;
    Number number;
    int how;  // A `Reduction`.
};

template <class T>
void combine(std::byte* into, const std::byte* from, std::size_t count, int how) noexcept {
    // Integers wrap round.
    using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
    const auto each = [&](auto operation) {
        T* left = reinterpret_cast<T*>(into);
        std::transform(left, left + count, reinterpret_cast<const T*>(from), left, operation);
    };
    // With `b != b`, a NaN on any rank gives NaN.
    if (how == 0) {
        each([](T a, T b) { return static_cast<T>(static_cast<Wide>(a) + static_cast<Wide>(b)); });
    } else if (how == 1) {
        each([](T a, T b) { return static_cast<T>(static_cast<Wide>(a) * static_cast<Wide>(b)); });
    } else if (how == 2) {
        each([](T a, T b) { return b < a || b != b ? b : a; });  // NOLINT(misc-redundant-expression)
    } else {
        each([](T a, T b) { return b > a || b != b ? b : a; });  // NOLINT(misc-redundant-expression)
    }
}

template <class T>
constexpr Reducer reducer(int how) noexcept {
    using Number = Reducer::Number;
    const Number integer = std::is_signed_v<T> ? Number::signed_integer : Number::unsigned_integer;
    return {&combine<T>, sizeof(T), std::is_integral_v<T> ? integer : Number::real, how};
}

}  // namespace rwflow::detail::net
