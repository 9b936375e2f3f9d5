// Filling, copying, casting, arithmetic and comparisons: each pushes a `Map`.
#include <algorithm>
#include <charconv>
#include <rwflow/ops/kernel.hpp>
#include <rwflow/ops/operators.hpp>

#include "ops/array/execute.hpp"

namespace rwflow::detail {

struct Operands {
    static const ops::Array* array(const ops::Operand& operand) noexcept { return operand.array_; }
    static double number(const ops::Operand& operand) noexcept { return operand.number_; }
    static Caller caller(const ops::Operand& operand) noexcept { return operand.caller_; }
};

}  // namespace rwflow::detail

namespace rwflow::ops {
namespace {

using detail::Arrays;
using detail::Operands;
using detail::arrays::Function;
using detail::arrays::Map;
using In = ArrayView<const std::byte>;
using Out = ArrayView<std::byte>;

/// Counted from the innermost axis. Those that it lacks are 1.
std::size_t extent_from_end(const Shape& shape, std::size_t axis) {
    return axis < shape.rank() ? shape[shape.rank() - 1 - axis] : 1;
}

Shape broadcast(const Shape& a, const Shape& b, const Call& call) {
    if (a == b) {
        return a;
    }
    const std::size_t rank = std::max(a.rank(), b.rank());
    std::array<std::size_t, Shape::max_rank> extents{};
    for (std::size_t axis = 0; axis < rank; ++axis) {
        const std::size_t x = extent_from_end(a, axis);
        const std::size_t y = extent_from_end(b, axis);
        if (x != 1 && y != 1 && !may_match(x, y)) {
            call.refuse(a, b, "counted from the last, extents must be equal or 1");
        }
        extents[rank - 1 - axis] = x == 1 || (x == unknown && y != 1) ? y : x;
    }
    return Shape{std::span{extents.data(), rank}};
}

void check_fits(const Shape& target, const Shape& source, const Call& call) {
    bool fits = source.rank() <= target.rank();
    for (std::size_t axis = 0; axis < source.rank(); ++axis) {
        const std::size_t extent = extent_from_end(source, axis);
        fits &= extent == 1 || may_match(extent, extent_from_end(target, axis));
    }
    if (!fits) {
        call.refuse(target, source, "the second must broadcast to the first");
    }
}

void check_types(const Array& a, const Array& b, const Call& call) {
    Arrays::check(a, call);
    Arrays::check(b, call);
    if (a.dtype() != b.dtype()) {
        const auto described = [](const Array& x) {
            return std::string{to_string(x.dtype())} + " " + to_string(x.shape());
        };
        call.refuse("the types of " + described(a) + " and " + described(b) + " differ. Cast one of them.");
    }
}

void check_number(double number, DType dtype, const Call& call) {
    using detail::arrays::Convert;
    if ((dtype == DType::int32 && Convert<std::int32_t>::apply(number) != number) ||
        (dtype == DType::uint8 && Convert<std::uint8_t>::apply(number) != number) ||
        (dtype == DType::boolean && number != 0 && number != 1)) {
        std::array<char, 32> digits{};
        std::to_chars(digits.data(), digits.data() + digits.size() - 1, number);
        call.refuse(std::string{to_string(dtype)} + " cannot hold " + digits.data() + ". Cast the array first.");
    }
}

void check_function(Function function, const Array& array, const Call& call) {
    Arrays::check(array, call);
    if (array.dtype() == DType::boolean && function >= Function::add && function <= Function::divide) {
        call.refuse("there is no arithmetic on bool. Cast the array, or use maximum for or, and minimum for and.");
    }
}

/// What is known of a map at its call.
struct Recipe {
    Call call;
    Function function;
    DType from;
    DType to;
    double number = 0;  // For the input that is not an array.

    void run(Context& context, const Out& out, const In* a, const In* b) const {
        Map map{.function = function, .from = from, .to = to, .out = out.data(), .count = out.shape().size()};
        if (map.count == 0) {
            return;
        }
        map.extents[0] = 1;
        const Shape none;
        const Shape& shape_a = a != nullptr ? a->shape() : none;
        const Shape& shape_b = b != nullptr ? b->shape() : none;
        map.a = {a != nullptr ? a->data() : nullptr, number, 1};
        map.b = {b != nullptr ? b->data() : nullptr, number, 1};
        for (std::size_t axis = 0; axis < out.shape().rank(); ++axis) {
            add_axis(map, extent_from_end(out.shape(), axis), extent_from_end(shape_a, axis) != 1,
                     extent_from_end(shape_b, axis) != 1);
        }
        execute(context, map);
    }

private:
    static void add_axis(Map& map, std::size_t extent, bool in_a, bool in_b) {
        if (extent == 1) {
            return;
        }
        std::size_t last = map.rank - 1;
        if (map.extents[last] != 1 && (in_a != (map.a.strides[last] != 0) || in_b != (map.b.strides[last] != 0))) {
            last = map.rank++;
            map.extents[last] = 1;
        }
        if (map.extents[last] == 1) {
            map.a.strides[last] = in_a ? map.a.count : 0;
            map.b.strides[last] = in_b ? map.b.count : 0;
        }
        map.extents[last] *= extent;
        map.a.count *= in_a ? extent : 1;
        map.b.count *= in_b ? extent : 1;
    }
};

/// A new array from one array, which is the first input or the second.
Array map_one(const Recipe& recipe, const Array& x, bool first, Device device) {
    Array made = empty_beside(x.on(device, recipe.call.caller), x.shape(), recipe.to, recipe.call.name);
    const auto kernel = [recipe, first](Context& context, const In& in, Result<std::byte> out) {
        recipe.run(context, out.allocate(in.shape()), first ? &in : nullptr, first ? nullptr : &in);
    };
    push(recipe.call, device, kernel, input<std::byte>(x), result<std::byte>(made));
    return made;
}

Array converted(const Call& call, const Array& source, DType dtype, Device device) {
    Arrays::check(source, call);
    return map_one({call, Function::convert, source.dtype(), dtype},
                   dtype == DType::boolean ? source : Arrays::with_strict_bools(source, call), true, device);
}

/// With `swapped`, it computes function(b, a).
Array combine(std::string_view name, Function function, Operand left, Operand right, bool swapped = false) {
    const Call call{name, Operands::caller(left)};
    const Array* a = Operands::array(left);
    const Array* b = Operands::array(right);
    if (a == nullptr && b == nullptr) {
        call.refuse("both operands are numbers. Make one an array.");
    }
    const Array& lead = a != nullptr ? *a : *b;
    check_function(function, lead, call);
    Recipe recipe{call, function, lead.dtype(), function >= Function::equal ? DType::boolean : lead.dtype()};
    if (a == nullptr || b == nullptr) {
        recipe.number = Operands::number(a != nullptr ? right : left);
        check_number(recipe.number, lead.dtype(), call);
        return map_one(recipe, Arrays::with_strict_bools(lead, call), (a != nullptr) != swapped, lead.device());
    }
    check_types(*a, *b, call);
    Array made = empty_beside(lead, broadcast(a->shape(), b->shape(), call), recipe.to, name);
    const auto kernel = [recipe, swapped](Context& context, const In& x, const In& y, Result<std::byte> out) {
        recipe.run(context, out.allocate(broadcast(x.shape(), y.shape(), recipe.call)), swapped ? &y : &x,
                   swapped ? &x : &y);
    };
    push(call, lead.device(), kernel, input<std::byte>(Arrays::with_strict_bools(*a, call)),
         input<std::byte>(Arrays::with_strict_bools(*b, call)), result<std::byte>(made));
    return made;
}

/// `source`, or a copy if a kernel could change one of its elements before reading it.
Array safe_source(const Array& target, const Array& source, const Call& call) {
    check_types(target, source, call);
    check_fits(target.shape(), source.shape(), call);
    const detail::BufferRange& to = Arrays::range(target);
    const detail::BufferRange& from = Arrays::range(source);
    const bool same =
        to.handle == from.handle && to.offset_bytes == from.offset_bytes && to.size_bytes == from.size_bytes;
    return target.overlaps(source) && !same ? converted(call, source, source.dtype(), target.device()) : source;
}

void combine_into(std::string_view name, Function function, const Array& target, Operand operand) {
    const Call call{name, Operands::caller(operand)};
    check_function(function, target, call);
    const Recipe recipe{call, function, target.dtype(), target.dtype(), Operands::number(operand)};
    if (const Array* source = Operands::array(operand)) {
        const auto kernel = [recipe](Context& context, const Out& out, const In& b) {
            check_fits(out.shape(), b.shape(), recipe.call);
            const In a{out, out.shape()};
            recipe.run(context, out, &a, &b);
        };
        push(call, target.device(), kernel, update<std::byte>(target),
             input<std::byte>(safe_source(target, *source, call)));
    } else {
        check_number(recipe.number, target.dtype(), call);
        const auto kernel = [recipe](Context& context, const Out& out) {
            const In a{out, out.shape()};
            recipe.run(context, out, &a, nullptr);
        };
        push(call, target.device(), kernel, update<std::byte>(target));
    }
}

void fill_as(const Call& call, const Array& target, double value) {
    Arrays::check(target, call);
    check_number(value, target.dtype(), call);
    const auto kernel = [value, dtype = target.dtype()](Context& context, const Out& out) {
        execute(context, detail::arrays::filling(out.data(), out.shape().size(), dtype, value));
    };
    push(call, target.device(), kernel, output<std::byte>(target));
}

}  // namespace

Array full(Storage& storage, const Shape& shape, double value, DType dtype, Device device, Caller caller) {
    const Call call{"full", caller};
    Array made = Arrays::make_known(storage, shape, dtype, device, call);
    fill_as(call, made, value);
    return made;
}

void fill(const Array& target, double value, Caller caller) { fill_as({"fill", caller}, target, value); }

void assign(const Array& target, const Array& source, Caller caller) {
    const Recipe recipe{{"assign", caller}, Function::convert, target.dtype(), target.dtype()};
    const auto kernel = [recipe](Context& context, const Out& out, const In& in) {
        check_fits(out.shape(), in.shape(), recipe.call);
        recipe.run(context, out, &in, nullptr);
    };
    push(recipe.call, target.device(), kernel, output<std::byte>(target),
         input<std::byte>(safe_source(target, source, recipe.call)));
}

Array copy(const Array& source, Caller caller) { return copy(source, source.device(), caller); }

Array copy(const Array& source, Device device, Caller caller) {
    return converted({"copy", caller}, source, source.dtype(), device);
}

Array cast(const Array& source, DType dtype, Caller caller) {
    return converted({"cast", caller}, source, dtype, source.device());
}

Array operator+(Operand a, Operand b) { return combine("add", Function::add, a, b); }
Array operator-(Operand a, Operand b) { return combine("subtract", Function::subtract, a, b); }
Array operator*(Operand a, Operand b) { return combine("multiply", Function::multiply, a, b); }
Array operator/(Operand a, Operand b) { return combine("divide", Function::divide, a, b); }
Array maximum(Operand a, Operand b) { return combine("maximum", Function::maximum, a, b); }
Array minimum(Operand a, Operand b) { return combine("minimum", Function::minimum, a, b); }

void operator+=(const Array& target, Operand b) { combine_into("add", Function::add, target, b); }
void operator-=(const Array& target, Operand b) { combine_into("subtract", Function::subtract, target, b); }
void operator*=(const Array& target, Operand b) { combine_into("multiply", Function::multiply, target, b); }
void operator/=(const Array& target, Operand b) { combine_into("divide", Function::divide, target, b); }

Array equal(Operand a, Operand b) { return combine("equal", Function::equal, a, b); }
Array not_equal(Operand a, Operand b) { return combine("not_equal", Function::not_equal, a, b); }
Array less(Operand a, Operand b) { return combine("less", Function::less, a, b); }
Array less_equal(Operand a, Operand b) { return combine("less_equal", Function::less_equal, a, b); }
Array greater(Operand a, Operand b) { return combine("greater", Function::less, a, b, true); }
Array greater_equal(Operand a, Operand b) { return combine("greater_equal", Function::less_equal, a, b, true); }

}  // namespace rwflow::ops

rwflow::ops::Array rwflow::detail::Arrays::with_strict_bools(const ops::Array& array, const ops::Call& call) {
    return array.loose_bools_ ? ops::converted(call, array, ops::DType::boolean, array.device()) : array;
}
