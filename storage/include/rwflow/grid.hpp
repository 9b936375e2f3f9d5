// Arrays of one to six dimensions, whose boxes are ordered only where they share an element.
//
//     rwflow::Grid<double, 2> u = storage.grid<double, 2>({rows, columns}, "u"), v = ...;
//     for (const rwflow::Grid<double, 2>& tile : v.box({1, 1}, {rows - 2, columns - 2}).tiles({64, 64})) {
//         storage.push(relax, read(u.box(tile).halo(1)), overwrite(tile));
//     }
#pragma once

#include <algorithm>
#include <compare>
#include <rwflow/detail/buffer_body.hpp>
#include <rwflow/detail/grid_access.hpp>

namespace rwflow {

template <class Box>
class GridTiles;

/// A grid of `T`, or a box of one. Copies and boxes refer to the same elements, and keep them alive as the parts of a
/// `Buffer` do. Making a box is arithmetic: it orders nothing. All coordinates are those of the whole grid.
template <class T, std::size_t Rank, GridLayout Layout = GridLayout::rows>
class Grid {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_const_v<T>, "elements are copied as bytes");
    static_assert(Rank >= 1 && Rank <= 6, "a grid has one to six dimensions");

public:
    /// One number for each dimension.
    using Coordinates = std::array<std::size_t, Rank>;

    /// Refers to no grid. A `Storage` refuses it with `std::invalid_argument`.
    Grid() noexcept = default;
    /// The elements of `buffer`, which may be a slice, in row-major order. The grid and the buffer are the same data.
    /// @throws std::invalid_argument  unless the buffer has as many elements as the grid.
    /// @throws std::length_error      if the grid's size overflows.
    Grid(const Buffer<T>& buffer, const Coordinates& extents)
        : range_{detail::Buffers::range(buffer)}, whole_{extents} {
        detail::attach_grid(range_, detail::lay_out_rows(axes_, extents.data(), sizeof(T)), sizeof(T));
    }
    /// A `Grid` converts to a `StridedGrid`.
    template <std::same_as<Grid<T, Rank>> Rows>
    Grid(const Rows& other) noexcept requires(Layout == GridLayout::strided)
        : range_{other.range_}, axes_{other.axes_}, whole_{other.whole_} {}
    Grid(const Grid&) noexcept = default;
    Grid(Grid&&) noexcept = default;
    Grid& operator=(const Grid& other) noexcept { return *this = Grid{other}; }
    Grid& operator=(Grid&& other) noexcept {
        if (detail::handle_watch != nullptr) [[unlikely]] {
            detail::tell_watch_of_part(&range_.handle, part(), other.part());
        }
        range_ = std::move(other.range_);
        axes_ = other.axes_;
        whole_ = other.whole_;
        return *this;
    }
    ~Grid() = default;

    /// The box has `extents()` elements in each dimension, from `first()` on, and `size()` in all.
    [[nodiscard]] Coordinates first() const noexcept { return each(&detail::BoxAxis::first); }
    [[nodiscard]] Coordinates extents() const noexcept { return each(&detail::BoxAxis::extent); }
    [[nodiscard]] std::size_t first(std::size_t d) const noexcept { return axes_[d].first; }
    [[nodiscard]] std::size_t extent(std::size_t d) const noexcept { return axes_[d].extent; }
    [[nodiscard]] std::size_t size() const noexcept {
        std::size_t count = 1;
        for (const detail::BoxAxis& axis : axes_) {
            count *= axis.extent;
        }
        return count;
    }
    /// The name that the whole grid was given.
    [[nodiscard]] std::string_view name() const noexcept { return range_.handle.name(); }
    /// As `Buffer::writers_pushed`: all boxes of a grid share one count.
    [[nodiscard]] std::uint64_t writers_pushed() const { return range_.handle.writers_pushed(); }

    /// Any box of the whole grid. It may be empty.
    /// @throws std::out_of_range  if it is not inside the whole grid.
    [[nodiscard]] Grid box(const Coordinates& first, const Coordinates& extents) const {
        Grid made = *this;
        for (std::size_t d = 0; d < Rank; ++d) {
            if (first[d] > whole_[d] || extents[d] > whole_[d] - first[d]) [[unlikely]] {
                detail::refuse_box(range_, whole_, first.data(), extents.data());
            }
            made.axes_[d].first = first[d];
            made.axes_[d].extent = extents[d];
        }
        return made;
    }
    /// The box of this grid that has the coordinates of `other`.
    template <class Other, GridLayout OtherLayout>
    [[nodiscard]] Grid box(const Grid<Other, Rank, OtherLayout>& other) const {
        return box(other.first(), other.extents());
    }

    /// The box grown by `width` on every side, corners included, and clipped to the whole grid. An empty box stays so.
    [[nodiscard]] Grid halo(std::size_t width) const noexcept {
        Coordinates widths;
        widths.fill(width);
        return halo(widths);
    }
    /// The same, with a width for each dimension.
    [[nodiscard]] Grid halo(const Coordinates& widths) const noexcept {
        Grid made = *this;
        for (std::size_t d = 0; d < Rank && size() != 0; ++d) {
            const std::size_t before = std::min(widths[d], first(d));
            made.axes_[d].first -= before;
            made.axes_[d].extent += before + std::min(widths[d], whole_[d] - first(d) - extent(d));
        }
        return made;
    }

    /// Boxes of these extents that cover this one, from its first element on. The last in each dimension may be
    /// smaller.
    /// @throws std::invalid_argument  if an extent is 0.
    [[nodiscard]] GridTiles<Grid> tiles(const Coordinates& extents) const {
        if (std::ranges::find(extents, 0U) != extents.end()) {
            detail::refuse_tiles(range_);
        }
        return {*this, extents};
    }

    /// A braced list with too few numbers does not compile.
    template <std::size_t Given>
    requires detail::TooFewNumbers<Given, Rank> Grid(const Buffer<T>&, const detail::Braced<Given>&)
    = delete;
    template <std::size_t Given>
    requires detail::TooFewNumbers<Given, Rank>
    void box(const detail::Braced<Given>&, const Coordinates&) const = delete;
    template <std::size_t Given>
    requires detail::TooFewNumbers<Given, Rank>
    void box(const Coordinates&, const detail::Braced<Given>&) const = delete;
    template <std::size_t Given>
    requires detail::TooFewNumbers<Given, Rank>
    void halo(const detail::Braced<Given>&) const = delete;
    template <std::size_t Given>
    requires detail::TooFewNumbers<Given, Rank>
    void tiles(const detail::Braced<Given>&) const = delete;

    explicit operator bool() const noexcept { return static_cast<bool>(range_.handle); }

private:
    template <class, std::size_t, GridLayout>
    friend class Grid;
    friend struct detail::Grids;

    [[nodiscard]] Coordinates each(std::size_t detail::BoxAxis::*member) const noexcept {
        Coordinates all;
        for (std::size_t d = 0; d < Rank; ++d) {
            all[d] = axes_[d].*member;
        }
        return all;
    }
    // The places of the first element and of the one past all ends tell boxes apart.
    [[nodiscard]] detail::HandlePart part() const noexcept {
        detail::HandlePart corners;
        for (std::size_t d = 0; d < Rank; ++d) {
            corners.first = corners.first * (whole_[d] + 1) + first(d);
            corners.second = corners.second * (whole_[d] + 1) + first(d) + extent(d);
        }
        return {range_.offset_bytes + corners.first, corners.second};
    }

    detail::BufferRange range_;  // From the lowest element of the whole grid to its highest.
    std::array<detail::BoxAxis, Rank> axes_{};
    Coordinates whole_{};
};

/// A grid on memory of yours that has any strides. See `Storage::wrap`.
template <class T, std::size_t Rank>
using StridedGrid = Grid<T, Rank, GridLayout::strided>;

/// The tiles of a box, in row-major order: a random-access range. It keeps the grid alive, and makes each tile on
/// demand.
template <class Box>
class GridTiles {
    using Coordinates = typename Box::Coordinates;

public:
    /// Valid while its range is.
    class Iterator {
    public:
        /// As the standard library asks of an iterator.
        using value_type = Box;
        using difference_type = std::ptrdiff_t;
        using iterator_category = std::random_access_iterator_tag;

        Iterator() noexcept = default;
        Iterator(const GridTiles* tiles, difference_type index) noexcept : tiles_{tiles}, index_{index} {}

        // NOLINTBEGIN(readability-const-return-type): `for (auto& tile : ...)` binds only to a constant temporary.
        const Box operator*() const { return (*tiles_)[static_cast<std::size_t>(index_)]; }
        const Box operator[](difference_type steps) const { return *(*this + steps); }
        // NOLINTEND(readability-const-return-type)
        Iterator& operator+=(difference_type steps) noexcept { return *this = *this + steps; }
        Iterator& operator-=(difference_type steps) noexcept { return *this += -steps; }
        Iterator& operator++() noexcept { return *this += 1; }
        Iterator& operator--() noexcept { return *this -= 1; }
        Iterator operator++(int) noexcept { return {tiles_, index_++}; }
        Iterator operator--(int) noexcept { return {tiles_, index_--}; }
        Iterator operator+(difference_type steps) const noexcept { return {tiles_, index_ + steps}; }
        Iterator operator-(difference_type steps) const noexcept { return {tiles_, index_ - steps}; }
        difference_type operator-(const Iterator& other) const noexcept { return index_ - other.index_; }
        friend Iterator operator+(difference_type steps, const Iterator& at) noexcept { return at + steps; }
        auto operator<=>(const Iterator&) const noexcept = default;

    private:
        const GridTiles* tiles_ = nullptr;
        difference_type index_ = 0;
    };

    /// An empty box has no tiles.
    [[nodiscard]] Iterator begin() const noexcept { return {this, 0}; }
    [[nodiscard]] Iterator end() const noexcept { return {this, static_cast<std::ptrdiff_t>(size_)}; }
    [[nodiscard]] std::size_t size() const noexcept { return size_; }
    [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
    /// How many tiles there are in each dimension.
    [[nodiscard]] const Coordinates& counts() const noexcept { return counts_; }

    /// `index` must be below `size()`.
    Box operator[](std::size_t index) const {
        Coordinates first;
        Coordinates extents;
        for (std::size_t d = counts_.size(); d-- > 0; index /= counts_[d]) {
            const std::size_t offset = index % counts_[d] * extents_[d];
            first[d] = box_.first(d) + offset;
            extents[d] = std::min(extents_[d], box_.extent(d) - offset);
        }
        return box_.box(first, extents);
    }

private:
    friend Box;
    GridTiles(Box box, const Coordinates& extents) noexcept : box_{std::move(box)}, extents_{extents} {
        for (std::size_t d = 0; d < counts_.size(); ++d) {
            counts_[d] = box_.extent(d) / extents[d] + (box_.extent(d) % extents[d] != 0 ? 1 : 0);
            size_ *= counts_[d];
        }
    }

    Box box_;
    Coordinates extents_;
    Coordinates counts_{};
    std::size_t size_ = 1;
};

namespace detail {

/// It borrows the grid: some copy or box of it must live until the push returns. The body gets a `GridView`.
template <class T, std::size_t Rank, GridLayout Layout>
struct GridAccess : BoxArgument {
    GridAccess(const BufferRange& range, const std::array<BoxAxis, Rank>& box, const std::size_t* extents,
               AccessMode how, SourceLocation where)
        : BoxArgument{range, sizeof(T), box, extents, how, where}, axes{box} {}

    std::array<BoxAxis, Rank> axes;
};

struct Grids {
    /// `make(std::span<std::byte>)` gives the buffer on the bytes that the grid spans.
    template <class T, std::size_t Rank, class Make>
    static StridedGrid<T, Rank> strided(T* first, const std::array<std::size_t, Rank>& extents,
                                        const std::array<std::ptrdiff_t, Rank>& strides, Make make) {
        StridedGrid<T, Rank> made;
        const std::span bytes = lay_out_strided(made.axes_, extents.data(), strides.data(), sizeof(T), first);
        made.range_ = make(bytes);
        attach_strided(made.range_, made.axes_, sizeof(T), first);
        made.whole_ = extents;
        return made;
    }
    /// The number of elements of a row-major grid.
    template <class T, std::size_t Rank>
    static std::size_t count(const std::array<std::size_t, Rank>& extents) {
        std::array<BoxAxis, Rank> axes;
        return lay_out_rows(axes, extents.data(), sizeof(T)) / sizeof(T);
    }
    template <class T, std::size_t Rank, GridLayout Layout>
    static const BufferRange& range(const Grid<T, Rank, Layout>& grid) noexcept {
        return grid.range_;
    }
    template <class Seen, class T, std::size_t Rank, GridLayout Layout>
    static GridAccess<Seen, Rank, Layout> access(const Grid<T, Rank, Layout>& grid, AccessMode mode, Caller caller) {
        return {grid.range_, grid.axes_, grid.whole_.data(), mode, caller.location};
    }
    /// `bytes` go from the box's lowest element to its highest.
    template <class T, GridLayout Layout, std::size_t Rank>
    static GridView<T, Rank, Layout> view(std::span<std::byte> bytes, const std::array<BoxAxis, Rank>& axes) noexcept {
        GridView<T, Rank, Layout> made;
        made.data_ = reinterpret_cast<T*>(bytes.data());
        for (std::size_t d = 0; d < Rank; ++d) {
            made.axes_[d] = axes[d];
            if (Layout == GridLayout::strided && axes[d].stride < 0 && !bytes.empty()) {
                made.data_ -= axes[d].stride * static_cast<std::ptrdiff_t>(axes[d].extent - 1);
            }
        }
        return made;
    }
};

template <class T, std::size_t Rank, GridLayout Layout>
struct Passing<GridAccess<T, Rank, Layout>> : PassingOne {
    static std::array<BoxAxis, Rank> keep(const GridAccess<T, Rank, Layout>& access) noexcept { return access.axes; }
    static std::tuple<GridView<T, Rank, Layout>> pass(Passed passed, std::array<BoxAxis, Rank> axes) noexcept {
        passed.data->set_strides(passed.first, axes, sizeof(T));
        return {Grids::view<T, Layout>(passed.bytes(), axes)};
    }
};

template <class T, std::size_t Rank, GridLayout Layout>
struct Passing<std::vector<GridAccess<T, Rank, Layout>>> {
    using Accesses = std::vector<GridAccess<T, Rank, Layout>>;
    using Boxes = std::vector<std::array<BoxAxis, Rank>>;

    static constexpr bool fixed = false;
    static Boxes keep(const Accesses& accesses) {
        Boxes boxes;
        boxes.reserve(accesses.size());
        for (const auto& access : accesses) {
            boxes.push_back(access.axes);
        }
        return boxes;
    }
    static std::size_t length(const Boxes& boxes) noexcept { return boxes.size(); }
    static std::size_t count(const Accesses& accesses) noexcept { return accesses.size(); }
    static void list(const Accesses& accesses, PushList& out) noexcept {
        for (const auto& access : accesses) {
            out.add(access);
        }
    }
    static std::tuple<std::vector<GridView<T, Rank, Layout>>> pass(Passed passed, const Boxes& boxes) {
        std::vector<GridView<T, Rank, Layout>> views;
        views.reserve(boxes.size());
        for (auto axes : boxes) {
            passed.data->set_strides(passed.first + views.size(), axes, sizeof(T));
            views.push_back(Grids::view<T, Layout>(passed.data->bytes(passed.first + views.size()), axes));
        }
        return {std::move(views)};
    }
};

}  // namespace detail

/// The body gets a `GridView<const T, Rank>`. It fails with `Unwritten` if an element of the box has never been
/// written.
template <class T, std::size_t Rank, GridLayout Layout>
detail::GridAccess<const T, Rank, Layout> read(const Grid<T, Rank, Layout>& box,
                                               detail::Caller caller = detail::here()) {
    return detail::Grids::access<const T>(box, AccessMode::read, caller);
}
/// The body gets a `GridView<T, Rank>` of the current elements, so these must have been written too.
template <class T, std::size_t Rank, GridLayout Layout>
detail::GridAccess<T, Rank, Layout> write(const Grid<T, Rank, Layout>& box, detail::Caller caller = detail::here()) {
    return detail::Grids::access<T>(box, AccessMode::write, caller);
}
/// As `write`, in any order with the `commute`s of the same box next to it.
template <class T, std::size_t Rank, GridLayout Layout>
detail::GridAccess<T, Rank, Layout> commute(const Grid<T, Rank, Layout>& box, detail::Caller caller = detail::here()) {
    return detail::Grids::access<T>(box, AccessMode::commute, caller);
}
/// The body gets a `GridView<T, Rank>` of unspecified elements, and must set them all.
template <class T, std::size_t Rank, GridLayout Layout>
detail::GridAccess<T, Rank, Layout> overwrite(const Grid<T, Rank, Layout>& box,
                                              detail::Caller caller = detail::here()) {
    return detail::Grids::access<T>(box, AccessMode::overwrite, caller);
}

}  // namespace rwflow
