// What the operators do to one element, on every device. Nothing here has undefined behaviour, for any value.
#pragma once

#include <limits>
#include <rwflow/ops/shape.hpp>
#include <type_traits>

#include <rwflow/detail/host_device.hpp>

namespace rwflow::detail::arrays {

using ops::DType;

/// Calls `visit(T{})` with the type that holds an element. A `bool` is read as a byte.
template <class Visit>
RWFLOW_HOST_DEVICE auto with_type(DType dtype, Visit&& visit) {
    switch (dtype) {
        case DType::float32:
            return visit(float{});
        case DType::float64:
            return visit(double{});
        case DType::int32:
            return visit(std::int32_t{});
        default:
            return visit(std::uint8_t{});
    }
}

template <class T>
RWFLOW_HOST_DEVICE bool is_nan(T value) {
    return value != value;  // NOLINT(misc-redundant-expression)
}

template <class To>
struct Convert {
    template <class From>
    RWFLOW_HOST_DEVICE static To apply(From value, From /*unused*/ = {}) {
        using Limits = std::numeric_limits<To>;
        if constexpr (std::is_same_v<To, bool>) {
            return value != 0;
        } else if constexpr (std::is_floating_point_v<To> || std::is_same_v<From, To> || sizeof(From) == 1) {
            return static_cast<To>(value);
        } else {
            // As a float the largest int32 rounds up, so it must not be converted back.
            const auto high = static_cast<From>(Limits::max());
            const auto low = static_cast<From>(Limits::min());
            const From below = value < high ? value : 0;
            const auto inside = static_cast<To>(below > low ? below : low);
            return value >= high ? Limits::max() : inside;
        }
    }
};

/// The type in which arithmetic on `T` wraps round.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint32_t, T>;

struct Add {
    template <class T>
    RWFLOW_HOST_DEVICE static T apply(T a, T b) {
        return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
    }
};

struct Subtract {
    template <class T>
    RWFLOW_HOST_DEVICE static T apply(T a, T b) {
        return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
    }
};

struct Multiply {
    template <class T>
    RWFLOW_HOST_DEVICE static T apply(T a, T b) {
        return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
    }
};

struct Divide {
    template <class T>
    RWFLOW_HOST_DEVICE static T apply(T a, T b) {
        if constexpr (std::is_floating_point_v<T>) {
            return a / b;
        } else if constexpr (std::is_unsigned_v<T>) {
            return b == 0 ? T{0} : static_cast<T>(a / b);
        } else if (b == 0 || b == -1) {  // The smallest value over -1 would trap.
            return Multiply::apply(a, b);
        } else {
            return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
        }
    }
};

struct Maximum {
    template <class T>
    RWFLOW_HOST_DEVICE static T apply(T a, T b) {
        return a > b || is_nan(a) ? a : b;
    }
};

struct Minimum {
    template <class T>
    RWFLOW_HOST_DEVICE static T apply(T a, T b) {
        return a < b || is_nan(a) ? a : b;
    }
};

struct Equal {
    template <class T>
    RWFLOW_HOST_DEVICE static bool apply(T a, T b) {
        return a == b;
    }
};

struct NotEqual {
    template <class T>
    RWFLOW_HOST_DEVICE static bool apply(T a, T b) {
        return a != b;
    }
};

struct Less {
    template <class T>
    RWFLOW_HOST_DEVICE static bool apply(T a, T b) {
        return a < b;
    }
};

struct LessEqual {
    template <class T>
    RWFLOW_HOST_DEVICE static bool apply(T a, T b) {
        return a <= b;
    }
};

}  // namespace rwflow::detail::arrays
