// What `reduce` returns: for each kind of target, how a partial result starts and how it is folded.
#pragma once

#include <functional>
#include <memory>
#include <rwflow/detail/object_body.hpp>
#include <rwflow/detail/reducing.hpp>
#include <rwflow/grid.hpp>
#include <stdexcept>

namespace rwflow::detail {

template <class Combine>
inline constexpr bool is_plus = false;
template <class Operand>
inline constexpr bool is_plus<std::plus<Operand>> = true;

// The result is complete before it is assigned, since `combine` may return a reference to an operand.
template <class T, class Combine>
void fold_into(T& target, T& partial, Combine& combine) {
    if constexpr (std::is_invocable_r_v<T, Combine&, T&&, T&&>) {
        T result = static_cast<T>(std::invoke(combine, std::move(target), std::move(partial)));
        target = std::move(result);
    } else {
        static_assert(std::is_invocable_r_v<T, Combine&, T&, T&>,
                      "combine takes the target's value and a partial result, and returns the new value");
        T result = static_cast<T>(std::invoke(combine, target, partial));
        target = std::move(result);
    }
}

/// A container claims to be copyable even if its elements are not.
template <class T>
concept Copyable = std::is_copy_constructible_v<T> &&(!std::ranges::range<T> || !requires { typename T::value_type; } ||
                                                      std::is_copy_constructible_v<typename T::value_type>);

/// The ways to make the first value of a partial result.
template <class T>
struct StartEmpty {
    T operator()() const { return T{}; }
};
template <class T>
struct StartAsCopy {
    T operator()() const { return identity; }
    [[nodiscard]] std::size_t held_bytes() const noexcept {
        if constexpr (requires { ObjectSize<T>::bytes(identity); }) {
            return ObjectSize<T>::bytes(identity);
        } else {
            return 0;
        }
    }

    T identity;
};
template <class T>
struct StartByMove {
    T operator()() const {
        if (!*identity) {
            throw std::logic_error{
                "cannot start another partial result from an identity that cannot be copied. "
                "Give reduce a function that returns the identity."};
        }
        return *std::exchange(*identity, std::nullopt);
    }

    std::shared_ptr<std::optional<T>> identity;
};

template <class T, class Identity>
auto start_from(Identity identity) {
    if constexpr (!std::is_same_v<Identity, T> && std::is_invocable_r_v<T, const Identity&>) {
        return identity;
    } else {
        static_assert(std::is_constructible_v<T, Identity>,
                      "the identity is a value of the target's type, or a function that returns one");
        if constexpr (Copyable<T>) {
            return StartAsCopy<T>{static_cast<T>(std::move(identity))};
        } else {
            return StartByMove<T>{std::make_shared<std::optional<T>>(std::in_place, std::move(identity))};
        }
    }
}

template <class T, class Combine, class Start>
struct ObjectReduction {
    struct Kept {
        Ticket ticket;
        [[no_unique_address]] Start start;
    };
    struct Folder {
        void operator()(T& value) {
            PartialValue& partial = *tickets.home.slot();
            fold_into(value, partial.get<T>(), combine);
            partial.clear();
        }

        Tickets tickets;
        Combine combine;
    };
    using Fold = BufferBody<Folder, ObjectAccess<T>>;

    void describe(OpenReduction& open) const noexcept {
        open.target = target;
        if constexpr (std::is_same_v<Start, StartAsCopy<T>>) {
            open.held_bytes = start.held_bytes();
        }
    }
    void make_fold(std::optional<Fold>& fold, Tickets tickets) const {
        fold.emplace(Folder{std::move(tickets), combine}, target);
    }
    [[nodiscard]] Kept keep(const OpenReduction& open) const { return {Ticket::share(*open.home), start}; }
    static auto pass(Passed /*passed*/, const Kept& kept) {
        T& partial = kept.ticket.slot()->template start<T>(kept.start);
        if constexpr (std::is_trivially_copyable_v<T> && std::is_copy_assignable_v<T> && Copyable<T> &&
                      sizeof(T) <= 64) {
            return std::tuple{Staged<T>{partial, partial}};
        } else {
            return std::tuple<T&>{partial};
        }
    }

    ObjectAccess<T> target;
    Combine combine;
    Start start;
};

/// How the elements that an access names lie in a partial result, which is a buffer without gaps. `Layout` is what the
/// body's closure keeps for `view`.
template <class Target>
struct Packing;

template <class T>
struct Packing<ViewAccess<T>> {
    using Element = T;
    using Layout = NothingKept;

    static std::size_t size_bytes(const ViewAccess<T>& target) noexcept { return target.slice.size_bytes; }
    static Layout layout(const ViewAccess<T>& /*target*/) noexcept { return {}; }
    static View<T> view(std::span<std::byte> bytes, Layout /*layout*/) noexcept { return Views::view<T>(bytes); }
    /// Calls `visit(first, count)` for the runs of adjacent elements of the target, in the order of the partial result.
    template <class Visit>
    static void for_each_run(View<T> target, const Visit& visit) {
        visit(target.data(), target.size());
    }
};

template <class T, std::size_t Rank, GridLayout Order>
struct Packing<GridAccess<T, Rank, Order>> {
    using Target = GridAccess<T, Rank, Order>;
    using Element = T;
    using Layout = std::array<BoxAxis, Rank>;

    static std::size_t size_bytes(const Target& target) {
        return size_in_bytes(static_cast<std::size_t>(layout(target)[0].stride) * target.axes[0].extent, sizeof(T));
    }
    static Layout layout(const Target& target) noexcept {
        Layout axes = target.axes;
        std::ptrdiff_t stride = 1;
        for (std::size_t d = Rank; d-- > 0; stride *= static_cast<std::ptrdiff_t>(axes[d].extent)) {
            axes[d].stride = stride;
        }
        return axes;
    }
    static GridView<T, Rank, Order> view(std::span<std::byte> bytes, const Layout& axes) noexcept {
        return Grids::view<T, Order>(bytes, axes);
    }
    template <class Visit>
    static void for_each_run(const GridView<T, Rank, Order>& target, const Visit& visit) {
        visit_from<0>(target.data(), target, visit);
    }

private:
    template <std::size_t Axis, class Visit>
    static void visit_from(T* first, const GridView<T, Rank, Order>& target, const Visit& visit) {
        if constexpr (Axis == Rank) {
            visit(first, 1);
        } else if (Axis + 1 == Rank && target.stride(Axis) == 1) {
            visit(first, target.extent(Axis));
        } else {
            for (std::size_t index = 0; index < target.extent(Axis); ++index) {
                visit_from<Axis + 1>(first + static_cast<std::ptrdiff_t>(index) * target.stride(Axis), target, visit);
            }
        }
    }
};

template <class Target, class Combine>
struct ElementReduction {
    using Pack = Packing<Target>;
    using T = typename Pack::Element;

    struct Kept {
        T identity;
        bool fills;
        [[no_unique_address]] typename Pack::Layout layout;
    };
    struct Folder {
        template <class TargetView>
        void operator()(const TargetView& view, View<const T> partial) {
            if (partial.empty()) {  // An empty box has no address.
                return;
            }
            const T* next = partial.data();
            Pack::for_each_run(view, [&](T* first, std::size_t count) {
                const T* const run = std::exchange(next, next + count);
                for (std::size_t index = 0; index < count; ++index) {
                    T element = run[index];
                    fold_into(first[index], element, combine);
                }
            });
        }

        Tickets tickets;
        Combine combine;
    };
    using Fold = BufferBody<Folder, Target, ViewAccess<const T>>;

    void describe(OpenReduction& open) const {
        open.target = static_cast<const BufferArgument&>(target);
        open.identity = std::as_bytes(std::span<const T, 1>{std::addressof(identity), 1});
        open.partial_bytes = Pack::size_bytes(target);
    }
    void make_fold(std::optional<Fold>& fold, Tickets tickets) const {
        fold.emplace(Folder{std::move(tickets), combine}, target, ViewAccess<const T>{});
    }
    [[nodiscard]] Kept keep(const OpenReduction& open) const {
        return {identity, open.body_fills, Pack::layout(target)};
    }
    static auto pass(Passed passed, const Kept& kept) noexcept {
        const std::span<std::byte> bytes = passed.bytes();
        if (kept.fills) {
            std::uninitialized_fill_n(Views::view<T>(bytes).data(), bytes.size() / sizeof(T), kept.identity);
        }
        return std::tuple{Pack::view(bytes, kept.layout)};
    }

    Target target;
    Combine combine;
    T identity;
};

}  // namespace rwflow::detail
