// An n-dimensional array on a buffer. Calls push operations and return at once; only those that say so wait.
//
//     rwflow::ops::Array x = rwflow::ops::from_host(storage, std::vector<float>{1, 2, 3, 4}, {2, 2});
//     std::vector<float> last = x.view({rwflow::ops::ellipsis, -1}).to_vector<float>();  // 2 4
#pragma once

#include <memory>
#include <optional>
#include <ranges>
#include <rwflow/ops/index.hpp>
#include <rwflow/ops/shape.hpp>
#include <rwflow/storage.hpp>
#include <vector>

namespace rwflow::detail {

struct ArrayLayout;
struct Arrays;
struct Operands;

/// An array's shape, for its operations. The one that makes the array sets `made`, once. The others are ordered
/// after it by the buffer, also on a GPU, where a body runs after those of its predecessors.
struct RWFLOW_API ArrayShape {
    ops::Shape declared;
    std::shared_ptr<std::optional<ops::Shape>> made{};  // Null if the shape was known from the start.
    std::optional<Caller> reshaped_at{};

    /// Only once the array has been made.
    [[nodiscard]] ops::Shape actual() const { return made == nullptr ? declared : find(); }

private:
    [[nodiscard]] ops::Shape find() const;
};

}  // namespace rwflow::detail

namespace rwflow::ops {

/// The last parameter of an operator, `Caller caller = here()`, is the line that errors name.
using detail::Caller;
using detail::here;

/// Elements in row-major order, or a strided view of such elements. Copies refer to the same elements.
///
/// Any thread may use it and drop it at any time. It may outlive its `Storage`.
class RWFLOW_API Array {
public:
    /// Refers to no array. Operators refuse it with `std::invalid_argument`.
    Array() noexcept = default;
    /// The elements of `buffer`, not copied. As `bool`, every byte but 0 is true.
    /// @throws std::invalid_argument  unless it has as many as `shape`, or for a device from `Storage::add_device`.
    template <Element T>
    Array(const Buffer<T>& buffer, const Shape& shape, Device device = {}, Caller caller = here())
        : Array{detail::Buffers::range(buffer), dtype_of<T>, shape, device, caller} {}
    Array(const Array&) noexcept = default;
    Array(Array&&) noexcept = default;
    Array& operator=(const Array& other) noexcept { return *this = Array{other}; }
    Array& operator=(Array&& other) noexcept;
    ~Array() = default;

    [[nodiscard]] DType dtype() const noexcept { return dtype_; }
    /// What was known when it was made: extents that an operation decides stay `unknown`.
    [[nodiscard]] const Shape& shape() const noexcept { return shape_.declared; }
    /// Where the operators run whose first array it is.
    [[nodiscard]] Device device() const noexcept { return device_; }
    [[nodiscard]] Storage storage() const { return Storage::of(bytes_); }
    /// Whether its elements are adjacent, and in row-major order. Only a view may not be.
    [[nodiscard]] bool is_contiguous() const noexcept { return layout_ == nullptr; }
    /// @throws std::invalid_argument  unless `T` is its type, and it is contiguous.
    template <Element T>
    [[nodiscard]] Buffer<T> buffer(Caller caller = here()) const {
        expect(dtype_of<T>, "buffer", caller);
        expect_contiguous(caller);
        return detail::Buffers::make<T>(detail::Buffers::range(bytes_));
    }
    explicit operator bool() const noexcept { return static_cast<bool>(bytes_); }

    /// The same elements, for operators on another device. They move there when one needs them.
    [[nodiscard]] Array on(Device device, Caller caller = here()) const;
    /// The same elements in another shape, of which one extent may be `unknown`.
    /// @throws std::invalid_argument  if the sizes differ. Where that shows only later, what uses the result fails.
    ///                                Also for a view whose elements are not evenly spaced along the new axes.
    [[nodiscard]] Array reshape(const Shape& shape, Caller caller = here()) const;
    /// The elements that NumPy's `x[indexes]` selects. Operations on views are ordered only where those share elements.
    /// Making a view orders nothing, and leaves nothing behind.
    /// @throws std::out_of_range      for a position outside its axis, too many indexes or axes, or two ellipses.
    /// @throws std::invalid_argument  for a step of 0, or if an operation decides its shape.
    [[nodiscard]] Array view(std::span<const Index> indexes, Caller caller = here()) const;
    [[nodiscard]] Array view(std::initializer_list<Index> indexes, Caller caller = here()) const {
        return view(std::span{indexes.begin(), indexes.size()}, caller);
    }
    /// The view from `first` to `first + count - 1` of the first axis.
    /// @throws std::out_of_range      if they are not all in the array.
    /// @throws std::invalid_argument  if it has no axis, or an operation decides its shape.
    [[nodiscard]] Array rows(std::size_t first, std::size_t count, Caller caller = here()) const;
    /// The view whose axis `i` is this array's `axes[i]`; -1 is the last. Without `axes`, their order is reversed.
    /// @throws std::invalid_argument  unless they name each axis once, or if an operation decides its shape.
    [[nodiscard]] Array transpose(Caller caller = here()) const;
    [[nodiscard]] Array transpose(std::span<const int> axes, Caller caller = here()) const;
    [[nodiscard]] Array transpose(std::initializer_list<int> axes, Caller caller = here()) const {
        return transpose(std::span{axes.begin(), axes.size()}, caller);
    }
    /// Whether they share an element, also through two wraps of the same memory.
    [[nodiscard]] bool overlaps(const Array& other) const noexcept;

    /// These wait for its writers.
    /// @throws OpError  if one has failed.
    void wait() const;
    [[nodiscard]] Shape wait_shape() const;
    template <Element T>
    [[nodiscard]] std::vector<T> to_vector(Caller caller = here()) const {
        expect(dtype_of<T>, "to_vector", caller);
        const auto elements = read_on_host<T>(caller);
        static_cast<void>(shape_.actual());  // A late reshape may not fit.
        return std::vector<T>(elements.begin(), elements.end());
    }
    /// @throws std::invalid_argument  unless it has one element.
    template <Element T>
    [[nodiscard]] T item(Caller caller = here()) const {
        expect(dtype_of<T>, "item", caller);
        expect_one_element(caller);
        return static_cast<T>(read_on_host<T>(caller)[0]);
    }

private:
    friend struct detail::Arrays;
    Array(detail::BufferRange range, DType dtype, const Shape& shape, Device device, Caller caller);
    void expect(DType dtype, std::string_view action, Caller caller) const;
    void expect_one_element(Caller caller) const;
    void expect_contiguous(Caller caller) const;
    [[nodiscard]] detail::BufferRange in_row_major_order(Caller caller) const;
    template <Element T>
    [[nodiscard]] auto read_on_host(Caller caller) const {
        using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
        return storage().host_read(detail::Buffers::make<Stored>(in_row_major_order(caller)), caller);
    }

    Buffer<std::byte> bytes_;                            // From its lowest element to its highest.
    std::shared_ptr<const detail::ArrayLayout> layout_;  // Null if it is contiguous.
    detail::ArrayShape shape_;
    Device device_;
    DType dtype_ = DType::float32;
    bool loose_bools_ = false;  // It is `bool` on a buffer of the user's, whose bytes may be other than 0 and 1.
};

/// An array that nothing has written yet. With an `unknown` extent, its first writer must take it as a `result`.
[[nodiscard]] RWFLOW_API Array empty(Storage& storage, const Shape& shape, DType dtype = DType::float32,
                                     Device device = {}, std::string_view name = {}, Caller caller = here());
/// The same, in the storage and on the device of `other`.
[[nodiscard]] RWFLOW_API Array empty_beside(const Array& other, const Shape& shape, DType dtype,
                                            std::string_view name = {}, Caller caller = here());

}  // namespace rwflow::ops

namespace rwflow::detail {

/// An lvalue is a borrowed range, and so is a span.
template <class Values>
concept OwnsValues = std::ranges::contiguous_range<Values> && !std::ranges::borrowed_range<Values>;

RWFLOW_API ops::Array upload(Storage& storage, std::span<const std::byte> bytes, ops::DType dtype,
                             const ops::Shape& shape, Device device, Caller caller);

}  // namespace rwflow::detail

namespace rwflow::ops {

/// An array of `values`, which are copied before it returns. To copy nothing, make the array on `Storage::wrap`.
/// @throws std::invalid_argument  unless there are as many as `shape` has.
/// @throws std::logic_error       inside a `capture`, where no launch would see a change of the values.
template <std::ranges::contiguous_range Values>
[[nodiscard]] Array from_host(Storage& storage, const Values& values, const Shape& shape, Device device = {},
                              Caller caller = here()) {
    detail::refuse_in_capture("call from_host on values that you keep",
                              "they are copied once, and no launch would see them change. Make the array before the "
                              "capture, and assign to it between launches. For a constant, pass a temporary vector.");
    return detail::upload(storage, std::as_bytes(std::span{values}), dtype_of<std::ranges::range_value_t<Values>>,
                          shape, device, caller);
}
/// The same for a temporary that owns its values. Inside a `capture`, they are a constant of every launch.
template <detail::OwnsValues Values>
[[nodiscard]] Array from_host(Storage& storage, Values&& values, const Shape& shape, Device device = {},
                              Caller caller = here()) {
    return detail::upload(storage, std::as_bytes(std::span{values}), dtype_of<std::ranges::range_value_t<Values>>,
                          shape, device, caller);
}

}  // namespace rwflow::ops
