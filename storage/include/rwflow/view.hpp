// What a body gets for the buffers that it declared.
//
//     storage.push([](rwflow::View<const float> all, rwflow::Output<float> kept) {
//         std::ranges::copy_if(all, kept.allocate(std::ranges::count_if(all, wanted)).begin(), wanted);
//     }, rwflow::read(values), rwflow::produce(selection));
#pragma once

#include <concepts>
#include <cstddef>
#include <ranges>
#include <rwflow/detail/buffer_access.hpp>
#include <span>

namespace rwflow {

/// The elements of a buffer on the operation's device, valid until the operation ends. It is a
/// contiguous range, and converts to `std::span`.
template <class T>
class View {
public:
    View() noexcept = default;
    template <std::same_as<std::remove_const_t<T>> Mutable>
    View(View<Mutable> other) noexcept : span_{other.data(), other.size()} {}

    [[nodiscard]] T* data() const noexcept { return span_.data(); }
    [[nodiscard]] std::size_t size() const noexcept { return span_.size(); }
    [[nodiscard]] bool empty() const noexcept { return span_.empty(); }
    [[nodiscard]] T* begin() const noexcept { return data(); }
    [[nodiscard]] T* end() const noexcept { return data() + size(); }
    T& operator[](std::size_t index) const noexcept { return span_[index]; }

private:
    friend struct detail::Views;
    explicit View(std::span<std::byte> bytes) noexcept
        : span_{reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)} {}

    std::span<T> span_;
};

/// A buffer whose size the body decides. Valid until the body returns.
template <class T>
class Output {
public:
    /// Gives the buffer `count` uninitialised elements. May wait for memory. Call it once.
    /// @throws OutOfMemory        if they do not fit.
    /// @throws std::length_error  if their size overflows.
    [[nodiscard]] View<T> allocate(std::size_t count) const;

private:
    friend struct detail::Views;
    Output(const detail::BodyData& data, std::size_t index) noexcept : data_{&data}, index_{index} {}

    const detail::BodyData* data_;
    std::size_t index_;
};

namespace detail {

struct Views {
    template <class T>
    static View<T> view(std::span<std::byte> bytes) noexcept {
        return View<T>{bytes};
    }
    template <class T>
    static Output<T> output(const BodyData& data, std::size_t index) noexcept {
        return {data, index};
    }
};

}  // namespace detail

template <class T>
View<T> Output<T>::allocate(std::size_t count) const {
    return detail::Views::view<T>(data_->allocate(index_, detail::size_in_bytes(count, sizeof(T))));
}

}  // namespace rwflow

template <class T>
inline constexpr bool std::ranges::enable_borrowed_range<rwflow::View<T>> = true;
