// Variables, and the ways in which an operation can use one.
//
//     rwflow::Var input = engine.var("input"), total = engine.var("total");
//     engine.push([&] { sum += x; }, {rwflow::read(input), rwflow::commute(total)});
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <rwflow/detail/capturing.hpp>
#include <rwflow/detail/fwd.hpp>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

namespace rwflow {

/// What operations are ordered on. It holds no data: it stands for data of yours.
///
/// Copies refer to the same variable. Any thread may drop a copy at any time, also while operations
/// that use it are pending, or after the engine is gone (rules 14 and 16).
class RWFLOW_API Var {
public:
    /// Refers to no variable. The engine refuses it with `std::invalid_argument`.
    constexpr Var() noexcept {
        if (!std::is_constant_evaluated()) {
            note(detail::HandleEvent::made);
        }
    }
    Var(const Var& other) noexcept;
    Var(Var&& other) noexcept : state_{std::exchange(other.state_, nullptr)} {
        if (detail::handle_watch != nullptr) [[unlikely]] {
            detail::tell_watch(detail::HandleEvent::used, &other, state_);
            detail::tell_watch(detail::HandleEvent::changed, &other, nullptr);
            detail::tell_watch(detail::HandleEvent::made, this, state_);
        }
    }
    Var& operator=(Var other) noexcept {
        std::swap(state_, other.state_);
        note(detail::HandleEvent::changed);
        return *this;
    }
    ~Var();

    /// The number of writers that have ended, however they ended (rule 4). Never blocks.
    [[nodiscard]] std::uint64_t version() const noexcept;
    /// The number of writers that have been pushed, ended or not. If it is the same at two times, nothing that was
    /// pushed between them changes the data. A replay's writers count at each launch. Waits for no operation.
    [[nodiscard]] std::uint64_t writers_pushed() const;
    [[nodiscard]] std::string_view name() const noexcept;

    explicit operator bool() const noexcept { return state_ != nullptr; }
    friend bool operator==(const Var&, const Var&) noexcept = default;

private:
    friend class Access;
    friend class detail::PushList;
    friend struct detail::Internals;
    void note(detail::HandleEvent event) const noexcept { detail::note_handle(event, this, state_); }
    [[nodiscard]] detail::Variable* use() const noexcept {
        note(detail::HandleEvent::used);
        return state_;
    }

    detail::Variable* state_ = nullptr;
};

enum class AccessMode : std::uint8_t { read, write, overwrite, commute };

namespace detail {

/// What the storage adds to an access.
struct AccessTag {
    static constexpr std::uint8_t of_buffer = 8;
    /// The operation decides the size. Where that is fixed, it takes zeros for the bytes that nobody has written.
    static constexpr std::uint8_t produces = 16;
};

}  // namespace detail

/// One use of one variable. It borrows the variable, which must live until the push returns.
class Access {
public:
    Access() noexcept = default;
    Access(const Var& var, AccessMode mode) noexcept : variable_{var.use()}, mode_{mode} {}

    [[nodiscard]] AccessMode mode() const noexcept { return mode_; }

private:
    friend class Engine;
    friend class detail::PushList;
    friend struct detail::Internals;
    [[nodiscard]] Access as(AccessMode mode) const noexcept {
        Access changed = *this;
        changed.mode_ = mode;
        return changed;
    }

    detail::Variable* variable_ = nullptr;
    const detail::Region* part_ = nullptr;  // Null: all of the variable.
    AccessMode mode_ = AccessMode::read;
    std::uint8_t tags_ = 0;
};

/// Sees the value. Readers of one version run together.
inline Access read(const Var& var) noexcept { return {var, AccessMode::read}; }
/// May read the value, and changes it.
inline Access write(const Var& var) noexcept { return {var, AccessMode::write}; }
/// Replaces the value unread, and so heals a poisoned variable.
inline Access overwrite(const Var& var) noexcept { return {var, AccessMode::overwrite}; }
/// A write that may swap places with the `commute`s next to it. They run one at a time.
inline Access commute(const Var& var) noexcept { return {var, AccessMode::commute}; }

namespace detail {

/// A parameter that takes a braced list of accesses, or anything that converts to a span of them.
class AccessList {
public:
    AccessList() noexcept = default;
    AccessList(std::initializer_list<Access> list) noexcept : span_{list.begin(), list.size()} {}
    template <std::convertible_to<std::span<const Access>> Range>
    AccessList(Range&& range) noexcept : span_(std::forward<Range>(range)) {}  // NOLINT(*-forwarding-*): constrained

    [[nodiscard]] std::span<const Access> span() const noexcept { return span_; }

private:
    std::span<const Access> span_;
};

}  // namespace detail
}  // namespace rwflow
