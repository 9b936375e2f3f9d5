// Guards, which give a thread of yours the data of a buffer or an object, in its place among the operations.
//
//     storage.host_write(samples.slice(0, 8))[0] = 1;
//     const rwflow::HostGuard<float> all = storage.host_read(samples);  // Later writers wait while `all` lives.
#pragma once

#include <rwflow/buffer.hpp>
#include <rwflow/object.hpp>
#include <rwflow/view.hpp>

namespace rwflow {
namespace detail {

/// The untyped half of a guard. The access is a read or a write, and may be to a box.
class RWFLOW_API Hold {
public:
    Hold(StorageCore& storage, const BufferArgument& argument);
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold();

    /// From the first byte of the access to its last, as they lie on the host.
    [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
    /// The axes of an access to a grid, with the strides that its box has there.
    template <class Axes>
    [[nodiscard]] Axes with_strides(Axes axes, std::size_t element_bytes) const noexcept {
        set_strides(axes, element_bytes);
        return axes;
    }

private:
    void release() noexcept;
    void set_strides(std::span<BoxAxis> axes, std::size_t element_bytes) const noexcept;

    BufferRange buffer_;
    std::shared_ptr<KeptView> kept_;  // Null unless the storage pages.
    Operation* step_ = nullptr;
    std::uint64_t key_ = 0;
    std::span<std::byte> bytes_;
    bool writes_ = false;
};

/// Each kind of handle specialises this with the types of its guards, `Reader` and `Writer`. They are made from a
/// `StorageCore&` and the handle's `read` or `write`, which must convert to a `BufferArgument`. That also gives the
/// handle the waits of `Storage`, and `clear_error`.
template <class Handle>
struct Guards;

template <class Handle>
concept Guarded = requires {
    typename Guards<Handle>::Reader;
};

/// `Element` is const for a reader.
template <class Element>
class RangeGuard {
public:
    RangeGuard(StorageCore& storage, const BufferArgument& argument)
        : hold_{storage, argument}, view_{Views::view<Element>(hold_.bytes())} {}

    [[nodiscard]] Element* data() const noexcept { return view_.data(); }
    [[nodiscard]] std::size_t size() const noexcept { return view_.size(); }
    [[nodiscard]] bool empty() const noexcept { return view_.empty(); }
    [[nodiscard]] Element* begin() const noexcept { return view_.begin(); }
    [[nodiscard]] Element* end() const noexcept { return view_.end(); }
    Element& operator[](std::size_t index) const noexcept { return view_[index]; }

    operator View<Element>() const& noexcept { return view_; }
    operator View<Element>() const&& = delete;  // The view would outlive its guard.

private:
    Hold hold_;
    View<Element> view_;
};

}  // namespace detail

/// A range like `View<const T>`, for the thread that asked for it. While it lives, later writers of the buffer wait,
/// and a wait of that thread that depends on one of them throws `Deadlock`.
template <class T>
class HostGuard : public detail::RangeGuard<const T> {
public:
    using detail::RangeGuard<const T>::RangeGuard;
};

/// A range like `View<T>`. As a `HostGuard`, but later readers wait too.
template <class T>
class HostWriteGuard : public detail::RangeGuard<T> {
public:
    using detail::RangeGuard<T>::RangeGuard;
};

/// The guard of an object. `T` is const for `host_read`, and then only later writers wait.
template <class T>
class ObjectGuard {
public:
    /// For `Storage`.
    ObjectGuard(detail::StorageCore& storage, const detail::BufferArgument& argument) : hold_{storage, argument} {}

    T* operator->() const noexcept { return std::launder(reinterpret_cast<T*>(hold_.bytes().data())); }
    std::add_lvalue_reference_t<T> operator*() const noexcept { return *operator->(); }

private:
    detail::Hold hold_;
};

namespace detail {

template <class T>
struct Guards<Buffer<T>> {
    using Reader = HostGuard<T>;
    using Writer = HostWriteGuard<T>;
};

template <class T>
struct Guards<Object<T>> {
    using Reader = ObjectGuard<const T>;
    using Writer = ObjectGuard<T>;
};

}  // namespace detail
}  // namespace rwflow
