// The work of a reduction, as its kernels get it.
//
// Note [The order of a reduction]
// The input is (outer, length, inner), and passes shorten its middle axis until that has one element. A pass cuts
// the axis into blocks of `lanes * fold_depth`. Each lane of a block takes every `lanes`th element, from first to
// last, and gives one partial result. The shape alone decides `lanes`. A thread or a vector's element takes whole
// lanes, so neither their number nor the device changes the order.
#pragma once

#include "ops/array/elements.hpp"

namespace rwflow::detail::arrays {

/// Changing either changes the last bits of users' sums.
inline constexpr std::size_t fold_depth = 64;
inline constexpr std::size_t fold_lanes = 16;

enum class Reduction : std::uint8_t { sum, mean, max, min, argmax };

/// One pass, over at least one element.
struct Fold {
    Reduction reduction = Reduction::sum;
    DType dtype = DType::float32;  // Of the first pass's input. Later ones read partial results.
    std::size_t outer = 1;
    std::size_t length = 1;
    std::size_t inner = 1;
    std::size_t whole_length = 1;
    const void* in = nullptr;
    void* out = nullptr;

    [[nodiscard]] RWFLOW_HOST_DEVICE bool first() const { return length == whole_length; }
    [[nodiscard]] RWFLOW_HOST_DEVICE bool last() const { return length <= fold_depth; }
    /// Several, where the inner axis is too short to fill a vector.
    [[nodiscard]] RWFLOW_HOST_DEVICE std::size_t lanes() const {
        return last() || inner >= fold_lanes ? 1 : fold_lanes;
    }
    /// The length that it leaves.
    [[nodiscard]] RWFLOW_HOST_DEVICE std::size_t partials() const {
        const std::size_t block = lanes() * fold_depth;
        return length / block * lanes() + (length % block < lanes() ? length % block : lanes());
    }
};

// A reducer makes an element a `Partial` with `start`, joins two with `join`, and makes the last one an `Out`.

template <class T, class F>
struct Folding {
    using Function = F;
    using Partial = T;
    using Out = T;
    template <class In>
    RWFLOW_HOST_DEVICE static Partial start(In value, std::size_t /*index*/) {
        return static_cast<T>(value);
    }
    RWFLOW_HOST_DEVICE static Partial join(Partial a, Partial b) { return F::apply(a, b); }
    RWFLOW_HOST_DEVICE static Out finish(Partial value, const Fold& fold) {
        if constexpr (std::is_floating_point_v<T>) {
            return fold.reduction == Reduction::mean ? value / static_cast<T>(fold.whole_length) : value;
        } else {
            return value;
        }
    }
};

template <class T>
struct Finding {
    using Function = void;
    struct Partial {
        T value;
        std::int32_t index;
    };
    using Out = std::int32_t;
    RWFLOW_HOST_DEVICE static Partial start(T value, std::size_t index) {
        return {value, static_cast<std::int32_t>(index)};
    }
    RWFLOW_HOST_DEVICE static Partial start(Partial partial, std::size_t /*index*/) { return partial; }
    RWFLOW_HOST_DEVICE static bool beats(T a, T b) { return !(a <= b) && !is_nan(b); }
    RWFLOW_HOST_DEVICE static Partial join(Partial a, Partial b) {
        return beats(b.value, a.value) || (b.index < a.index && !beats(a.value, b.value)) ? b : a;
    }
    RWFLOW_HOST_DEVICE static Out finish(Partial partial, const Fold& /*fold*/) { return partial.index; }
};

/// Calls `visit(Reducer{}, In{})` with the pass's reducer and the type that it reads.
template <class Visit>
RWFLOW_HOST_DEVICE auto with_reducer(const Fold& fold, Visit&& visit) {
    return with_type(fold.dtype, [&](auto element) {
        using T = decltype(element);
        const auto with = [&](auto reducer) {
            return fold.first() ? visit(reducer, T{}) : visit(reducer, typename decltype(reducer)::Partial{});
        };
        switch (fold.reduction) {
            case Reduction::sum:
                return with(Folding<std::conditional_t<std::is_integral_v<T>, std::int32_t, T>, Add>{});
            case Reduction::mean:
                return with(Folding<std::conditional_t<std::is_integral_v<T>, double, T>, Add>{});
            case Reduction::max:
                return with(Folding<T, Maximum>{});
            case Reduction::min:
                return with(Folding<T, Minimum>{});
            default:
                return with(Finding<T>{});
        }
    });
}

}  // namespace rwflow::detail::arrays
