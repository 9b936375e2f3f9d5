// The untyped half of a push with reductions. See Note [A reduction is two operations].
#pragma once

#include <array>
#include <optional>
#include <rwflow/detail/buffer_body.hpp>

namespace rwflow::detail {

/// The place of the partial result of an object, on cache lines of its own.
class PartialValue {
public:
    /// Replaces the value by what `make` returns.
    template <class T, class Make>
    T& start(const Make& make) {
        clear();
        if constexpr (sizeof(T) <= room_bytes && alignof(T) <= room_alignment_bytes) {
            value_ = ::new (static_cast<void*>(room_.data())) T(make());
            destroy_ = [](void* value) noexcept { std::destroy_at(static_cast<T*>(value)); };
        } else {
            value_ = new T(make());
            destroy_ = [](void* value) noexcept { delete static_cast<T*>(value); };
        }
        return get<T>();
    }
    template <class T>
    [[nodiscard]] T& get() const noexcept {
        return *static_cast<T*>(value_);
    }
    void clear() noexcept {
        if (value_ != nullptr) {
            destroy_(std::exchange(value_, nullptr));
        }
    }

private:
    static constexpr std::size_t room_bytes = 112;
    static constexpr std::size_t room_alignment_bytes = 64;

    alignas(room_alignment_bytes) std::array<std::byte, room_bytes> room_{};
    void* value_ = nullptr;
    void (*destroy_)(void* value) noexcept = nullptr;
};

/// Names a slot of a ring of partial results, and keeps that ring. It may be empty.
class RWFLOW_API Ticket {
public:
    Ticket() noexcept = default;
    /// The ring has counted it already.
    explicit Ticket(PartialValue& slot) noexcept : slot_{&slot} {}
    Ticket(Ticket&& other) noexcept : slot_{std::exchange(other.slot_, nullptr)} {}
    Ticket& operator=(Ticket other) noexcept {
        std::swap(slot_, other.slot_);
        return *this;
    }
    ~Ticket() {
        if (slot_ != nullptr) {
            release();
        }
    }

    /// Another one for a slot that has one.
    [[nodiscard]] static Ticket share(PartialValue& slot) noexcept;
    [[nodiscard]] PartialValue* slot() const noexcept { return slot_; }

private:
    void release() noexcept;

    PartialValue* slot_ = nullptr;
};

/// What the closure of a fold keeps.
struct Tickets {
    Ticket home;   // For the slot that has the partial result, unless that is a new buffer.
    Ticket order;  // For the slot in the target's ring, unless that is `home`.
};

/// One reduction, while its push lasts.
struct OpenReduction {
    // The typed half sets these.
    BufferArgument target{};                // A `write`.
    std::span<const std::byte> identity{};  // That of one element. Empty for an object.
    std::size_t partial_bytes = 0;          // Of all elements.
    std::size_t held_bytes = 0;             // What the identity of an object owns.
    BodyRef fold{};                         // It takes the target, and then a partial result that is a buffer.

    // `ReducingPush::open` sets these.
    PartialValue* home = nullptr;
    PartialValue* order = nullptr;
    BufferRange elements{};
    bool body_fills = true;  // If not, an operation on the host sets the elements before the body.
    OpenReduction* next = nullptr;
};

/// Collects the reductions of one push, and pushes the body together with their folds.
class RWFLOW_API ReducingPush {
public:
    ReducingPush(StorageCore& storage, const PushOptions* options) noexcept : storage_{storage}, options_{options} {}

    /// Finds a place for the partial result, and lists the body's access to it. The tickets are for the fold.
    /// @throws std::invalid_argument  if this push cannot reduce into the target.
    [[nodiscard]] Tickets open(OpenReduction& reduction, PushList& list);
    void push_listed(BodyRef body, PushList& list, const PushOptions* options);

private:
    StorageCore& storage_;
    const PushOptions* options_;
    OpenReduction* first_ = nullptr;
    std::size_t count_ = 0;
};

/// What `reduce` returns. It says what the body keeps and gets, and makes the closure of the fold.
template <class Argument>
concept IsReduction = requires {
    typename Argument::Fold;
};

/// Stands for a reduction among the arguments of one push.
template <class Argument>
struct Reducing {
    const Argument& reduction;
    ReducingPush& push;
    mutable OpenReduction open{};
    mutable std::optional<typename Argument::Fold> fold{};
};

template <class Argument>
decltype(auto) bind_to(ReducingPush& push, const Argument& argument) noexcept {
    if constexpr (IsReduction<Argument>) {
        return Reducing<Argument>{argument, push};
    } else {
        return argument;
    }
}

/// This one only tells the types.
template <IsReduction Argument>
struct Passing<Argument> : PassingOne {
    static typename Argument::Kept keep(const Argument& argument);
    static auto pass(Passed passed, const typename Argument::Kept& kept) { return Argument::pass(passed, kept); }
};

template <class Argument>
struct Passing<Reducing<Argument>> : Passing<Argument> {
    static void list(const Reducing<Argument>& bound, PushList& out) {
        bound.reduction.describe(bound.open);
        bound.reduction.make_fold(bound.fold, bound.push.open(bound.open, out));
        bound.open.fold = refer_to<false>(std::move(*bound.fold));  // NOLINT(*-unchecked-optional-access)
    }
    static typename Argument::Kept keep(const Reducing<Argument>& bound) { return bound.reduction.keep(bound.open); }
};

}  // namespace rwflow::detail
