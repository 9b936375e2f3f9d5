// The untyped half of objects, what a body gets for them, and the body that makes one from its result.
#pragma once

#include <functional>
#include <new>
#include <rwflow/detail/buffer_body.hpp>
#include <rwflow/object.hpp>
#include <variant>

namespace rwflow::detail {

class ObjectStore;

struct ObjectType {
    void (*construct)(void* value);                          // Null: there is no default constructor.
    void (*destroy)(void* value) noexcept;                   // Null: there is nothing to destroy.
    std::size_t (*owned_bytes)(const void* value) noexcept;  // Null: it does not tell.
    std::size_t size_bytes;
    std::size_t alignment_bytes;
    bool is_bytes;  // Its bytes are its value.
};

template <class T>
inline constexpr ObjectType object_type = [] {
    static_assert(std::is_nothrow_destructible_v<T>, "the destructor of an object must not throw");
    ObjectType type{nullptr,   nullptr,    nullptr,
                    sizeof(T), alignof(T), std::is_trivially_copyable_v<T> && std::is_move_constructible_v<T>};
    if constexpr (std::is_default_constructible_v<T>) {
        type.construct = [](void* value) { ::new (value) T(); };
    }
    if constexpr (!std::is_trivially_destructible_v<T>) {
        type.destroy = [](void* value) noexcept { std::destroy_at(std::launder(static_cast<T*>(value))); };
    }
    if constexpr (requires(const T& value) { ObjectSize<T>::bytes(value); }) {
        type.owned_bytes = [](const void* value) noexcept -> std::size_t {
            return ObjectSize<T>::bytes(*std::launder(static_cast<const T*>(value)));
        };
    }
    return type;
}();

/// Lies directly before the room for an object's value. Only a writer of the object may change whether it has a value.
struct RWFLOW_API ObjectHead {
    /// `bytes` are what a body or a hold has been given for the object.
    static ObjectHead& of(std::span<std::byte> bytes) noexcept {
        return *std::launder(reinterpret_cast<ObjectHead*>(bytes.data() - sizeof(ObjectHead)));
    }
    [[nodiscard]] void* room() noexcept { return reinterpret_cast<std::byte*>(this) + sizeof(ObjectHead); }

    /// The caller has constructed a value in the room.
    void note_value() noexcept;
    /// Destroys the value, if there is one.
    void clear() noexcept;
    /// @throws Unwritten  if the type has no default constructor.
    void construct_default();

    const ObjectType* type = nullptr;
    ObjectStore* store = nullptr;
    Variable* variable = nullptr;       // Until its release.
    ObjectHead* next_to_end = nullptr;  // After its release.
    // The storage's lock guards changes of the next four.
    std::size_t owned_bytes = 0;    // What it last told.
    std::size_t pending_bytes = 0;  // What that counts for in back-pressure.
    bool has_told = false;
    bool is_dropped = false;
    bool has_value = false;
    bool awaits_launch = false;  // It is the result of a captured `submit`, and has never had a value.
};

/// A `const T` has been declared as read, so the library has made sure that there is a value.
template <class T>
T& value_in(std::span<std::byte> bytes) {
    if constexpr (!std::is_const_v<T>) {
        if (ObjectHead& head = ObjectHead::of(bytes); !head.has_value) [[unlikely]] {
            head.construct_default();
        }
    }
    return *std::launder(reinterpret_cast<T*>(bytes.data()));
}

template <class T>
struct Passing<ObjectAccess<T>> : PassingOne {
    static auto pass([[maybe_unused]] Passed passed, NothingKept /*kept*/) {
        if constexpr (!std::is_void_v<T>) {
            return std::tuple<T&>{value_in<T>(passed.bytes())};
        } else {
            if constexpr (!std::is_const_v<T>) {
                value_in<std::monostate>(passed.bytes());
            }
            return std::tuple<>{};
        }
    }
};

template <class T>
struct Passing<std::vector<ObjectAccess<T>>> : PassingList {
    static auto pass(Passed passed, std::uint32_t /*kept*/) {
        if constexpr (std::is_void_v<T>) {
            for (std::size_t index = passed.first; index < passed.first + passed.count; ++index) {
                Passing<ObjectAccess<T>>::pass({passed.data, index, 1, nullptr}, {});
            }
            return std::tuple<>{};
        } else {
            std::vector<std::reference_wrapper<T>> values;
            values.reserve(passed.count);
            for (std::size_t index = passed.first; index < passed.first + passed.count; ++index) {
                values.emplace_back(value_in<T>(passed.data->bytes(index)));
            }
            return std::tuple<decltype(values)>{std::move(values)};
        }
    }
};

/// The overwrite of the object that a `submit` makes.
struct ResultAccess : BufferArgument {};

template <>
struct Passing<ResultAccess> : PassingOne {
    static std::tuple<ObjectHead&> pass(Passed passed, NothingKept /*kept*/) noexcept {
        return {ObjectHead::of(passed.bytes())};
    }
};

template <class Returned>
struct ResultOf {
    using Type = std::remove_cvref_t<Returned>;
};
template <class T>
struct ResultOf<Task<T>> {
    using Type = std::remove_cv_t<T>;
};

/// The body of a `submit`. It takes what a `ResultAccess` gives, and then what the user's body takes.
template <class Body, class... Arguments>
class ResultBody {
    using Call = CallOf<Body, GivenFor<Arguments...>>;
    static_assert(Call::is_possible,
                  "a body takes one argument for each buffer or object that it declares, in order: "
                  "View<const T> or const T& for read, Output<T> for produce, and otherwise View<T> or T&");

public:
    using Result = typename ResultOf<typename Call::Result::type>::Type;

    template <class Source>
    ResultBody(std::in_place_t /*tag*/, Source&& body) : body_(std::forward<Source>(body)) {}

    template <class... Given>
    std::conditional_t<Call::returns_task, Task<>, void> operator()([[maybe_unused]] Context& context,
                                                                    ObjectHead& result, Given&&... given) {
        if (result.has_value) [[unlikely]] {  // From an earlier launch of a replay.
            result.clear();
        }
        if constexpr (Call::takes_context) {
            return call(result, context, std::forward<Given>(given)...);
        } else {
            return call(result, std::forward<Given>(given)...);
        }
    }

private:
    template <class... Given>
    requires(!Call::returns_task) void call(ObjectHead& result, Given&&... given) {
        if constexpr (std::is_void_v<Result>) {
            body_(std::forward<Given>(given)...);
            ::new (result.room()) std::monostate;
        } else {
            ::new (result.room()) Result(body_(std::forward<Given>(given)...));
        }
        result.note_value();
    }
    // The references are to the frame of `BufferBody`, which awaits this task.
    template <class... Given>
    requires(Call::returns_task) Task<> call(ObjectHead& result, Given&&... given) {
        if constexpr (std::is_void_v<Result>) {
            co_await body_(std::forward<Given>(given)...);
            ::new (result.room()) std::monostate;
        } else {
            Result value = co_await body_(std::forward<Given>(given)...);
            ::new (result.room()) Result(std::move(value));
        }
        result.note_value();
    }

    Body body_;
};

}  // namespace rwflow::detail
