// What `host_read` and `host_write` return for a box of a grid.
//
//     const double corner = storage.host_read(u.box({1, 1}, {1, 1}))(1, 1);
#pragma once

#include <rwflow/grid.hpp>
#include <rwflow/host_guard.hpp>

namespace rwflow {

/// A `GridView` for the thread that asked for it. `T` is const for `host_read`. While it lives, it holds off the later
/// operations that conflict with its box, as a `HostGuard` does.
template <class T, std::size_t Rank, GridLayout Layout = GridLayout::rows>
class GridGuard {
public:
    /// For `Storage`.
    GridGuard(detail::StorageCore& storage, const detail::GridAccess<T, Rank, Layout>& access)
        : hold_{storage, access},
          view_{detail::Grids::view<T, Layout>(hold_.bytes(), hold_.with_strides(access.axes, sizeof(T)))} {}

    /// As those of `GridView`.
    template <class... Index>
    T& operator()(Index... index) const noexcept {
        return view_(index...);
    }
    [[nodiscard]] GridIndices indices(std::size_t d) const noexcept { return view_.indices(d); }
    [[nodiscard]] std::size_t first(std::size_t d) const noexcept { return view_.first(d); }
    [[nodiscard]] std::size_t extent(std::size_t d) const noexcept { return view_.extent(d); }
    [[nodiscard]] T* data() const noexcept { return view_.data(); }
    [[nodiscard]] std::ptrdiff_t stride(std::size_t d) const noexcept { return view_.stride(d); }

    operator GridView<T, Rank, Layout>() const& noexcept { return view_; }
    operator GridView<T, Rank, Layout>() const&& = delete;  // The view would outlive its guard.

private:
    detail::Hold hold_;
    GridView<T, Rank, Layout> view_;
};

template <class T, std::size_t Rank, GridLayout Layout>
struct detail::Guards<Grid<T, Rank, Layout>> {
    using Reader = GridGuard<const T, Rank, Layout>;
    using Writer = GridGuard<T, Rank, Layout>;
};

}  // namespace rwflow
