// Arrays as handles: making them, reading them, and what a kernel gets for them.
#include <algorithm>
#include <rwflow/ops/kernel.hpp>
#include <rwflow/ops/operators.hpp>
#include <stdexcept>

#include "ops/array/layout.hpp"

namespace rwflow {
namespace {

using ops::Call;
using ops::Shape;
using ops::unknown;

void check_device(Device device, const Call& call) {
    if (device != Device{} && !device.is_gpu()) {
        call.refuse("operators have no kernels for a device from Storage::add_device. Use the CPU or a GPU.");
    }
}

// `wanted`, with its unknown extent worked out if `from` allows that.
Shape reshaped(const Shape& from, const Shape& wanted, const Call& call) {
    if (std::ranges::count(wanted, unknown) > 1) {
        call.refuse(from, wanted, "only one extent can be worked out");
    }
    const auto open = static_cast<std::size_t>(std::ranges::find(wanted, unknown) - wanted.begin());
    const std::size_t given = wanted.known() ? wanted.size() : wanted.with(open, 1).size();
    if (!wanted.known() && given == 0) {
        call.refuse(from, wanted, "an extent cannot be worked out beside one that is 0");
    }
    if (from.known() && (wanted.known() ? from.size() != given : from.size() % given != 0)) {
        call.refuse(from, wanted, "they must have as many elements");
    }
    return from.known() && !wanted.known() ? wanted.with(open, from.size() / given) : wanted;
}

}  // namespace

namespace detail {

std::string said(const Call& call, std::string_view problem) {
    const SourceLocation place = call.caller.location;
    const std::string_view path = place.file != nullptr ? place.file : "unknown";
    std::string text{call.name};
    text.append(" (").append(path.substr(path.rfind('/') + 1)).append(":").append(std::to_string(place.line));
    return text.append("): ").append(problem);
}

Shape ArrayShape::find() const {
    return reshaped_at ? reshaped(made->value(), declared, {"reshape", *reshaped_at}) : made->value();
}

ops::Array Arrays::make(Storage& storage, const Shape& shape, ops::DType dtype, Device device, std::string_view name,
                        Caller caller) {
    check_device(device, {"array", caller});
    if (dtype > ops::DType::boolean) {
        Call{"array", caller}.refuse(std::to_string(static_cast<int>(dtype)) + " is not a DType");
    }
    ops::Array array;
    if (shape.known()) {
        array.bytes_ = storage.buffer<std::byte>(shape.size() * element_bytes(dtype), name);
    } else {
        array.bytes_ = storage.unsized<std::byte>(name);
        array.shape_.made = std::make_shared<std::optional<Shape>>();
    }
    array.shape_.declared = shape;
    array.device_ = device;
    array.dtype_ = dtype;
    return array;
}

ops::Array Arrays::make_known(Storage& storage, const Shape& shape, ops::DType dtype, Device device, const Call& call) {
    if (!shape.known()) {
        call.refuse("the shape " + to_string(shape) + " is not known. Get it from wait_shape.");
    }
    return make(storage, shape, dtype, device, call.name, call.caller);
}

void Arrays::check(const ops::Array& array, const Call& call) {
    if (!array) {
        call.refuse("an Array is empty or moved from");
    }
}

std::optional<ops::Array> Arrays::try_reshape(const ops::Array& array, const Shape& shape, Caller caller) {
    const Call call{"reshape", caller};
    check(array, call);
    const Shape wanted = reshaped(array.shape(), shape, call);
    if (const ArrayLayout* layout = array.layout_.get()) {
        const auto strides = strides_for(wanted, array.shape(), layout->strides);
        return strides ? std::optional{strided(array, layout->first, wanted, *strides)} : std::nullopt;
    }
    ops::Array view = array;
    view.shape_.declared = wanted;
    view.shape_.reshaped_at = caller;
    return view;
}

std::span<std::byte> allocate_result(ArrayUse use, const ArrayShape& shape, const Shape& actual,
                                     std::size_t element_bytes) {
    if (!actual.known() || !may_match(shape.declared, actual)) {
        throw std::logic_error{"cannot give the shape " + to_string(actual) + " to a result that was made as " +
                               to_string(shape.declared)};
    }
    if (shape.made == nullptr) {
        return use.bytes();
    }
    if (shape.made->has_value() && !use.data->repeated()) {
        throw std::logic_error{"an array is a result only once. To set its elements again, use output."};
    }
    const std::span<std::byte> bytes = use.data->allocate(use.first, actual.size() * element_bytes);
    *shape.made = actual;
    return bytes;
}

ops::Array upload(Storage& storage, std::span<const std::byte> bytes, ops::DType dtype, const Shape& shape,
                  Device device, Caller caller) {
    const Shape actual = reshaped({bytes.size() / element_bytes(dtype)}, shape, {"from_host", caller});
    ops::Array array = Arrays::make(storage, actual, dtype, device, {}, caller);
    storage.push(
        {.name = "from_host", .held_bytes = bytes.size()},
        [kept = std::vector(bytes.begin(), bytes.end())](View<std::byte> out) { std::ranges::copy(kept, out.begin()); },
        overwrite(Buffers::make<std::byte>(Arrays::range(array)), caller));
    return array;
}

}  // namespace detail

namespace ops {

using detail::Arrays;

void Call::refuse(std::string_view problem) const { throw std::invalid_argument{detail::said(*this, problem)}; }

void Call::refuse(const Shape& a, const Shape& b, std::string_view rule) const {
    refuse("the shapes " + to_string(a) + " and " + to_string(b) + " do not match: " + std::string{rule});
}

Array::Array(detail::BufferRange range, DType dtype, const Shape& shape, Device device, Caller caller)
    : bytes_{detail::Buffers::make<std::byte>(std::move(range))}, device_{device}, dtype_{dtype} {
    const Call call{"Array", caller};
    check_device(device, call);
    if (!bytes_ || !bytes_.size()) {
        call.refuse("the Buffer is an empty handle, or has no fixed size");
    }
    loose_bools_ = dtype == DType::boolean;
    shape_.declared = reshaped({*bytes_.size() / element_bytes(dtype)}, shape, call);
}

Array Array::on(Device device, Caller caller) const {
    Arrays::check(*this, {"on", caller});
    check_device(device, {"on", caller});
    Array moved = *this;
    moved.device_ = device;
    return moved;
}

Array Array::reshape(const Shape& shape, Caller caller) const {
    std::optional<Array> view = Arrays::try_reshape(*this, shape, caller);
    if (!view) {
        Call{"reshape", caller}.refuse("the elements of this view of shape " + to_string(this->shape()) +
                                       " are not evenly spaced along the axes of " + to_string(shape) +
                                       ". Reshape a copy.");
    }
    return std::move(*view);
}

void Array::wait() const { storage().wait(Arrays::access(*this, AccessMode::read, here())); }

Shape Array::wait_shape() const {
    wait();
    if (shape_.made != nullptr && !shape_.made->has_value()) {
        throw Unwritten{"the array has no shape yet. Its first writer must take it as a result, and call allocate."};
    }
    return shape_.actual();
}

void Array::expect(DType dtype, std::string_view action, Caller caller) const {
    const Call call{action, caller};
    Arrays::check(*this, call);
    if (dtype != dtype_) {
        call.refuse("the array of shape " + to_string(shape()) + " is " + std::string{to_string(dtype_)} + ", not " +
                    std::string{to_string(dtype)} + ". Cast it first.");
    }
}

void Array::expect_one_element(Caller caller) const {
    if (const Shape actual = shape_.made == nullptr ? shape() : wait_shape(); actual.size() != 1) {
        Call{"item", caller}.refuse("the shape " + to_string(actual) + " has not one element. Use to_vector.");
    }
}

void Array::expect_contiguous(Caller caller) const {
    if (!is_contiguous()) {
        Call{"buffer", caller}.refuse("this view of shape " + to_string(shape()) +
                                      " is not contiguous, as a Buffer is. Take the buffer of a copy.");
    }
}

detail::BufferRange Array::in_row_major_order(Caller caller) const {
    return is_contiguous() ? Arrays::range(*this) : Arrays::range(copy(*this, Device{}, caller));
}

Array empty(Storage& storage, const Shape& shape, DType dtype, Device device, std::string_view name, Caller caller) {
    return Arrays::make(storage, shape, dtype, device, name, caller);
}

Array empty_beside(const Array& other, const Shape& shape, DType dtype, std::string_view name, Caller caller) {
    Arrays::check(other, {name.empty() ? "empty_beside" : name, caller});
    Storage storage = other.storage();
    return Arrays::make(storage, shape, dtype, other.device(), name, caller);
}

}  // namespace ops
}  // namespace rwflow
