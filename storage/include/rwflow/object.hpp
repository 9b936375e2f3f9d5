// A value of any type that carries its own variable.
//
//     rwflow::Object<std::string> text = storage.object(std::string{"a"}, "text");
//     storage.push([](std::string& s) { s += "b"; }, rwflow::write(text));
//     rwflow::Object<std::size_t> size = storage.submit([](const std::string& s) { return s.size(); }, read(text));
//     std::cout << *storage.host_read(size);
#pragma once

#include <concepts>
#include <ranges>
#include <rwflow/buffer.hpp>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace rwflow {

/// Tells how much memory an object owns, for `budget_bytes` and `max_pending_bytes`. It knows `std::vector`,
/// `std::string`, and any type with a member `size_bytes() const`. Specialise it for others, with such a `bytes`.
/// That is called after each writer, so it should be quick, and it must not throw.
template <class T>
struct ObjectSize {};

template <class T>
requires(!std::ranges::borrowed_range<T>) && requires(const T& value) {
    { value.size_bytes() } -> std::convertible_to<std::size_t>;
}
struct ObjectSize<T> {
    static std::size_t bytes(const T& value) { return value.size_bytes(); }
};

template <class Element, class Allocator>
struct ObjectSize<std::vector<Element, Allocator>> {
    static std::size_t bytes(const std::vector<Element, Allocator>& value) noexcept {
        return std::is_same_v<Element, bool> ? value.capacity() / 8 : value.capacity() * sizeof(Element);
    }
};

template <class Char, class Traits, class Allocator>
struct ObjectSize<std::basic_string<Char, Traits, Allocator>> {
    static std::size_t bytes(const std::basic_string<Char, Traits, Allocator>& value) noexcept {
        return value.capacity() * sizeof(Char);
    }
};

namespace detail {

struct Objects;

}  // namespace detail

/// A handle on one `T` on the host, from `Storage::object` or `Storage::submit`. Copies refer to the same value, which
/// never moves. An `Object<void>` has no value: it stands for the end of its operation, and carries that one's error.
///
/// Any thread may drop it at any time. The value is destroyed once, when the last copy is gone and their operations
/// have ended (rule 14). No lock is held then, so its destructor may drop handles, and push.
template <class T>
class Object {
    static_assert(std::is_void_v<T> || (std::is_object_v<T> && !std::is_const_v<T> && !std::is_array_v<T>),
                  "an Object holds a value, not a reference, a constant or a built-in array");

public:
    /// Refers to no object. A `Storage` refuses it with `std::invalid_argument`.
    Object() noexcept = default;

    [[nodiscard]] std::string_view name() const noexcept { return range_.handle.name(); }
    /// As `Var::writers_pushed`.
    [[nodiscard]] std::uint64_t writers_pushed() const { return range_.handle.writers_pushed(); }

    /// Whether it refers to an object. This says nothing about the value.
    explicit operator bool() const noexcept { return static_cast<bool>(range_.handle); }

private:
    friend struct detail::Objects;
    explicit Object(detail::BufferRange range) noexcept : range_{std::move(range)} {}

    detail::BufferRange range_;
};

namespace detail {

/// It borrows the object: some copy of that must live until the push returns. The body gets a `T&`.
template <class T>
struct ObjectAccess : BufferArgument {};

struct Objects {
    template <class T>
    static Object<T> make(BufferRange range) noexcept {
        return Object<T>{std::move(range)};
    }
    template <class T>
    static const BufferRange& range(const Object<T>& object) noexcept {
        return object.range_;
    }
};

}  // namespace detail

/// The body gets a `const T&`. For an `Object<void>` it gets nothing, whatever the access.
template <class T>
detail::ObjectAccess<const T> read(const Object<T>& object, detail::Caller caller = detail::here()) noexcept {
    return {detail::Buffers::argument(detail::Objects::range(object), AccessMode::read, caller.location)};
}
/// The body gets a `T&`.
template <class T>
detail::ObjectAccess<T> write(const Object<T>& object, detail::Caller caller = detail::here()) noexcept {
    return {detail::Buffers::argument(detail::Objects::range(object), AccessMode::write, caller.location)};
}
/// As `write`, in any order with the `commute`s next to it.
template <class T>
detail::ObjectAccess<T> commute(const Object<T>& object, detail::Caller caller = detail::here()) noexcept {
    return {detail::Buffers::argument(detail::Objects::range(object), AccessMode::commute, caller.location)};
}
/// The body gets a `T&` to assign to, and heals the object. If a `submit` has left no value, the body finds `T()`.
/// It fails with `Unwritten` if there is no such constructor.
template <class T>
detail::ObjectAccess<T> overwrite(const Object<T>& object, detail::Caller caller = detail::here()) noexcept {
    return {detail::Buffers::argument(detail::Objects::range(object), AccessMode::overwrite, caller.location)};
}

}  // namespace rwflow
