// Typed memory that carries its own variable.
//
//     rwflow::Buffer<float> image = storage.buffer<float>(width * height, "image");
//     for (const rwflow::Buffer<float>& band : image.split(8)) {
//         storage.push(render, rwflow::overwrite(band));  // In parallel.
//     }
//     storage.push(encode, rwflow::read(image));          // After all eight.
#pragma once

#include <cstddef>
#include <optional>
#include <rwflow/detail/buffer_access.hpp>
#include <rwflow/device.hpp>
#include <string_view>
#include <type_traits>
#include <vector>

namespace rwflow {
namespace detail {

struct Buffers;
RWFLOW_API bool is_on(const BufferRange& range, Device device);
/// From now on, no box of the buffer is held packed.
RWFLOW_API void keep_strides(Variable* buffer) noexcept;
RWFLOW_API BufferRange slice(const BufferRange& range, std::size_t element_bytes, std::size_t first, std::size_t count);
RWFLOW_API std::vector<BufferRange> split(const BufferRange& range, std::size_t element_bytes, std::size_t parts);

}  // namespace detail

/// An array of `T`, or a part of one. Copies refer to the same elements.
///
/// It takes its block when its first writer is about to run. Any thread may drop it at any time: the block is
/// returned once, when the last copy and the last part are gone and their operations have ended (rule 14).
template <class T>
class Buffer {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_const_v<T>, "elements are copied as bytes");

public:
    /// Refers to no buffer. A `Storage` refuses it with `std::invalid_argument`.
    Buffer() noexcept = default;
    Buffer(const Buffer&) noexcept = default;
    Buffer(Buffer&&) noexcept = default;
    Buffer& operator=(const Buffer& other) noexcept { return *this = Buffer{other}; }
    Buffer& operator=(Buffer&& other) noexcept {
        if (detail::handle_watch != nullptr) [[unlikely]] {
            detail::tell_watch_of_part(&range_.handle, {range_.offset_bytes, range_.size_bytes},
                                       {other.range_.offset_bytes, other.range_.size_bytes});
        }
        range_ = std::move(other.range_);
        return *this;
    }
    ~Buffer() = default;

    /// The number of elements; nothing for a buffer whose writers decide it.
    [[nodiscard]] std::optional<std::size_t> size() const noexcept {
        return range_.size_bytes == detail::unknown_size ? std::nullopt : std::optional{range_.size_bytes / sizeof(T)};
    }
    [[nodiscard]] std::string_view name() const noexcept { return range_.handle.name(); }
    /// As `Var::writers_pushed`. All parts of a buffer share one count, which a push raises once for each part that it
    /// writes. From the first call on, a wrap also counts the writers of other wraps that share a byte with it.
    [[nodiscard]] std::uint64_t writers_pushed() const { return range_.handle.writers_pushed(); }
    /// Whether `device` holds what the writers that have ended left in it. Never blocks.
    [[nodiscard]] bool is_on(Device device) const { return detail::is_on(range_, device); }

    /// The elements [first, first + count). Operations on parts are ordered only where the parts overlap.
    /// Making a part orders nothing, and leaves nothing behind.
    /// @throws std::out_of_range      if they are not all in the buffer.
    /// @throws std::invalid_argument  for a buffer whose writers decide its size.
    [[nodiscard]] Buffer slice(std::size_t first, std::size_t count) const {
        return Buffer{detail::slice(range_, sizeof(T), first, count)};
    }
    /// `parts` slices that cover it, and whose sizes differ by one at most.
    [[nodiscard]] std::vector<Buffer> split(std::size_t parts) const {
        std::vector<Buffer> made;
        for (detail::BufferRange& range : detail::split(range_, sizeof(T), parts)) {
            made.push_back(Buffer{std::move(range)});
        }
        return made;
    }

    explicit operator bool() const noexcept { return static_cast<bool>(range_.handle); }

private:
    friend struct detail::Buffers;
    explicit Buffer(detail::BufferRange range) noexcept : range_{std::move(range)} {}

    detail::BufferRange range_;
};

namespace detail {

struct Buffers {
    template <class T>
    static Buffer<T> make(BufferRange range) noexcept {
        return Buffer<T>{std::move(range)};
    }
    template <class T>
    static const BufferRange& range(const Buffer<T>& buffer) noexcept {
        return buffer.range_;
    }
    template <class T>
    static BufferArgument argument(const Buffer<T>& buffer, AccessMode mode, Caller caller,
                                   bool produces = false) noexcept {
        return argument(buffer.range_, mode, caller.location, produces);
    }
    static BufferArgument argument(const BufferRange& range, AccessMode mode, SourceLocation location,
                                   bool produces = false) noexcept {
        return {PushList::use(range.handle),
                {range.offset_bytes, range.size_bytes, nullptr},
                range.whole,
                mode,
                produces,
                location};
    }
    /// The same access to just a box of its bytes. It borrows the box, which counts from the access's first byte.
    template <class Argument>
    static Argument in_box(Argument access, const Region& box) noexcept {
        keep_strides(access.buffer);
        access.slice.box = &box;
        access.whole = false;
        return access;
    }
};

/// These borrow the buffer: some copy or part of it must live until the push returns.
/// For one, the body gets a `View<T>`; for the other, an `Output<T>`.
template <class T>
struct ViewAccess : BufferArgument {
    std::optional<Var> nothing{};  // An empty slice is a buffer of its own, which no other part keeps.
};
template <class T>
struct OutputAccess : BufferArgument {};

template <class Seen, class T>
ViewAccess<Seen> view_access(const Buffer<T>& buffer, AccessMode mode, Caller caller) noexcept {
    ViewAccess<Seen> access{Buffers::argument(buffer, mode, caller)};
    if (access.slice.size_bytes == 0) [[unlikely]] {
        access.nothing.emplace(Buffers::range(buffer).handle);
    }
    return access;
}

}  // namespace detail

/// The body gets a `View<const T>`. It fails with `Unwritten` if an element has never been written.
template <class T>
detail::ViewAccess<const T> read(const Buffer<T>& buffer, detail::Caller caller = detail::here()) noexcept {
    return detail::view_access<const T>(buffer, AccessMode::read, caller);
}
/// The body gets a `View<T>` of the current elements, so these must have been written too.
template <class T>
detail::ViewAccess<T> write(const Buffer<T>& buffer, detail::Caller caller = detail::here()) noexcept {
    return detail::view_access<T>(buffer, AccessMode::write, caller);
}
/// As `write`, in any order with the `commute`s next to it.
template <class T>
detail::ViewAccess<T> commute(const Buffer<T>& buffer, detail::Caller caller = detail::here()) noexcept {
    return detail::view_access<T>(buffer, AccessMode::commute, caller);
}
/// The body gets a `View<T>` of unspecified elements, and must set them all. A buffer's first writer uses this.
template <class T>
detail::ViewAccess<T> overwrite(const Buffer<T>& buffer, detail::Caller caller = detail::here()) noexcept {
    return detail::view_access<T>(buffer, AccessMode::overwrite, caller);
}
/// An `overwrite` that also decides the size, for a buffer from `Storage::unsized`. The body gets an `Output<T>`.
template <class T>
detail::OutputAccess<T> produce(const Buffer<T>& buffer, detail::Caller caller = detail::here()) noexcept {
    return {detail::Buffers::argument(buffer, AccessMode::overwrite, caller, true)};
}

/// The cause of an `OpError` whose operation would have seen elements that nothing has written, or an object without
/// a value.
class RWFLOW_API Unwritten : public std::logic_error {
public:
    using std::logic_error::logic_error;
};

/// The cause of an `OpError` whose operation wrote through a `read` view, went outside a view, or used one
/// after its operation. Only `Options::checked_access` looks for that.
class RWFLOW_API BadAccess : public std::logic_error {
public:
    using std::logic_error::logic_error;
};

}  // namespace rwflow
