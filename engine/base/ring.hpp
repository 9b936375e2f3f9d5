// A double-ended queue in one block, which allocates only to grow.
#pragma once

#include <bit>
#include <cstddef>
#include <memory>

namespace rwflow::detail {

/// The pushes do not check for room: `reserve` first.
template <class T>
class Ring {
public:
    [[nodiscard]] std::size_t size() const noexcept { return size_; }
    [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
    T& operator[](std::size_t index) const noexcept { return items_[(head_ + index) & (capacity_ - 1)]; }

    void reserve(std::size_t count) {
        if (count > capacity_) [[unlikely]] {
            grow(std::bit_ceil(count));
        }
    }
    void push_back(T item) noexcept { (*this)[size_++] = item; }
    void push_front(T item) noexcept {
        --head_;
        ++size_;
        (*this)[0] = item;
    }
    T pop_front() noexcept {
        const T item = (*this)[0];
        ++head_;
        --size_;
        return item;
    }
    T pop_back() noexcept { return (*this)[--size_]; }
    void truncate(std::size_t size) noexcept { size_ = size; }

private:
    [[gnu::noinline]] void grow(std::size_t capacity) {
        auto items = std::make_unique_for_overwrite<T[]>(capacity);  // NOLINT(*-avoid-c-arrays): left untouched.
        for (std::size_t index = 0; index < size_; ++index) {
            items[index] = (*this)[index];
        }
        items_ = std::move(items);
        capacity_ = capacity;
        head_ = 0;
    }

    std::unique_ptr<T[]> items_;  // NOLINT(*-avoid-c-arrays)
    std::size_t capacity_ = 0;
    std::size_t head_ = 0;
    std::size_t size_ = 0;
};

}  // namespace rwflow::detail
