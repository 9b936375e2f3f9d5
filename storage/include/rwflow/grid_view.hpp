// What a body gets for a box of a grid. It takes the coordinates of the whole grid.
//
//     storage.push([](rwflow::GridView<const double, 2> in, rwflow::GridView<double, 2> out) {
//         for (std::size_t i : out.indices(0))
//             for (std::size_t j : out.indices(1))
//                 out(i, j) = (in(i, j - 1) + in(i, j + 1)) / 2;
//     }, read(u.box(tile).halo(1)), overwrite(tile));
#pragma once

#include <cstddef>
#include <iterator>
#include <rwflow/detail/host_device.hpp>
#include <type_traits>

namespace rwflow {

/// What the compiler knows of a grid's strides.
enum class GridLayout : bool {
    rows,     ///< The last stride is 1, so loops over the last index vectorise.
    strided,  ///< Any strides.
};

/// The coordinates of a box in one dimension, for a range-`for`.
class GridIndices {
public:
    /// Counts upwards.
    class Iterator {
    public:
        /// As the standard library asks of an iterator.
        using value_type = std::size_t;
        using difference_type = std::ptrdiff_t;

        Iterator() noexcept = default;
        RWFLOW_HOST_DEVICE explicit Iterator(std::size_t index) noexcept : index_{index} {}

        RWFLOW_HOST_DEVICE std::size_t operator*() const noexcept { return index_; }
        RWFLOW_HOST_DEVICE Iterator& operator++() noexcept {
            ++index_;
            return *this;
        }
        RWFLOW_HOST_DEVICE Iterator operator++(int) noexcept { return Iterator{index_++}; }
        RWFLOW_HOST_DEVICE bool operator==(const Iterator& other) const noexcept { return index_ == other.index_; }

    private:
        std::size_t index_ = 0;
    };

    RWFLOW_HOST_DEVICE GridIndices(std::size_t first, std::size_t count) noexcept : first_{first}, count_{count} {}

    /// The coordinates rise by one.
    [[nodiscard]] RWFLOW_HOST_DEVICE Iterator begin() const noexcept { return Iterator{first_}; }
    [[nodiscard]] RWFLOW_HOST_DEVICE Iterator end() const noexcept { return Iterator{first_ + count_}; }
    [[nodiscard]] RWFLOW_HOST_DEVICE std::size_t size() const noexcept { return count_; }

private:
    std::size_t first_;
    std::size_t count_;
};

namespace detail {

struct Grids;

/// One dimension of a box.
struct BoxAxis {
    std::size_t first = 0;
    std::size_t extent = 0;
    std::ptrdiff_t stride = 0;  // In elements.
};

}  // namespace detail

/// The elements of a box on the operation's device, valid until the operation ends. It is trivially copyable, and a
/// CUDA kernel may take it as an argument.
template <class T, std::size_t Rank, GridLayout Layout = GridLayout::rows>
class GridView {
public:
    GridView() noexcept = default;
    /// A view converts to one of `const` elements, and to a strided one.
    template <class Other, GridLayout From,
              class = std::enable_if_t<std::is_same_v<T, Other> || std::is_same_v<T, const Other>>,
              class = std::enable_if_t<From == Layout || From == GridLayout::rows>>
    RWFLOW_HOST_DEVICE GridView(const GridView<Other, Rank, From>& other) noexcept : data_{other.data()} {
        for (std::size_t d = 0; d < Rank; ++d) {
            axes_[d] = {other.first(d), other.extent(d), other.stride(d)};
        }
    }

    /// The element at these coordinates of the whole grid. They must be inside the box.
    template <class... Index>
    RWFLOW_HOST_DEVICE T& operator()(Index... index) const noexcept {
        static_assert(sizeof...(Index) == Rank && (std::is_integral_v<Index> && ...),
                      "a view of a grid takes one integer for each dimension");
        std::size_t d = 0;
        T* at = data_;
        ((at += (static_cast<std::ptrdiff_t>(index) - static_cast<std::ptrdiff_t>(first(d))) * stride(d), ++d), ...);
        return *at;
    }

    /// The box's coordinates in dimension `d`: `extent(d)` of them, from `first(d)` on.
    [[nodiscard]] RWFLOW_HOST_DEVICE GridIndices indices(std::size_t d) const noexcept { return {first(d), extent(d)}; }
    [[nodiscard]] RWFLOW_HOST_DEVICE std::size_t first(std::size_t d) const noexcept { return axes_[d].first; }
    [[nodiscard]] RWFLOW_HOST_DEVICE std::size_t extent(std::size_t d) const noexcept { return axes_[d].extent; }

    /// The box's first element.
    [[nodiscard]] RWFLOW_HOST_DEVICE T* data() const noexcept { return data_; }
    /// The distance between neighbours in dimension `d`, in elements. It may differ between operations.
    [[nodiscard]] RWFLOW_HOST_DEVICE std::ptrdiff_t stride(std::size_t d) const noexcept {
        return Layout == GridLayout::rows && d == Rank - 1 ? 1 : axes_[d].stride;
    }

private:
    friend struct detail::Grids;

    T* data_ = nullptr;
    detail::BoxAxis axes_[Rank]{};  // NOLINT(*-avoid-c-arrays): a kernel cannot call the members of `std::array`.
};

/// The view of a `StridedGrid`.
template <class T, std::size_t Rank>
using StridedGridView = GridView<T, Rank, GridLayout::strided>;

}  // namespace rwflow
