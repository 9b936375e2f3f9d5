// How an operation uses one region.
#pragma once

#include <rwflow/var.hpp>

#include "engine/graph/precedence.hpp"
#include "engine/graph/variable.hpp"

namespace rwflow::detail {

/// A variable or a part of one, and how it is accessed, in one word.
class Use {
public:
    /// Beside those of `AccessTag`.
    static constexpr unsigned of_part = 4;
    static constexpr unsigned of_alias = 32;  // The variable was `aliased` at the push.

    Use() = default;
    Use(Variable* variable, AccessMode mode, unsigned tags = 0) noexcept
        : bits_{reinterpret_cast<std::uintptr_t>(variable) | static_cast<std::uintptr_t>(mode) | tags} {}
    Use(Part* part, AccessMode mode, unsigned tags = 0) noexcept
        : bits_{reinterpret_cast<std::uintptr_t>(part) | static_cast<std::uintptr_t>(mode) | tags | of_part} {}

    /// Null for the whole variable.
    [[nodiscard]] Part* part() const noexcept { return has(of_part) ? pointer<Part>() : nullptr; }
    [[nodiscard]] const Region* region() const noexcept { return has(of_part) ? &pointer<Part>()->region : nullptr; }
    [[nodiscard]] Variable& variable() const noexcept {
        return has(of_part) ? *pointer<Part>()->variable : *pointer<Variable>();
    }
    /// For a use that is known to be of no part.
    [[nodiscard]] Variable& whole() const noexcept { return *pointer<Variable>(); }
    [[nodiscard]] Track& track() const noexcept { return has(of_part) ? pointer<Part>()->track : whole().track; }
    [[nodiscard]] Units& commute_turn() const noexcept {
        return has(of_part) ? pointer<Part>()->commute_turn : whole().commute_turn;
    }
    /// The bytes that it names.
    [[nodiscard]] Region bytes() const noexcept { return has(of_part) ? pointer<Part>()->region : whole().extent(); }
    /// Whether it names less than its variable. All of a wrap that overlaps another is a part too, but is not partial.
    [[nodiscard]] bool is_partial() const noexcept { return has(of_part) && *region() != variable().extent(); }
    /// Uses can share a byte only if this is equal: 0 for all memory of the user's, or else the variable's id.
    [[nodiscard]] std::uint64_t space() const noexcept { return variable().address != nullptr ? 0 : variable().id; }

    // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it cannot see that a marked use is set.
    [[nodiscard]] AccessMode mode() const noexcept { return static_cast<AccessMode>(bits_ & mode_mask); }
    void set_mode(AccessMode mode) noexcept { bits_ = (bits_ & ~mode_mask) | static_cast<std::uintptr_t>(mode); }
    [[nodiscard]] bool has(unsigned any_of) const noexcept { return (bits_ & any_of) != 0; }
    [[nodiscard]] unsigned tags() const noexcept { return bits_ & (AccessTag::of_buffer | AccessTag::produces); }
    /// Equal for two uses of one region.
    [[nodiscard]] const void* target() const noexcept { return pointer<void>(); }
    [[nodiscard]] bool writes() const noexcept { return mode() != AccessMode::read; }
    /// Whether it is ordered against every other access. Commutes, like reads, are not ordered among themselves.
    [[nodiscard]] bool exclusive() const noexcept { return !forms_runs(mode()); }
    /// Whether its end raises the variable's version.
    [[nodiscard]] bool counts_version() const noexcept { return writes() && !has(of_part | AccessTag::of_buffer); }

private:
    static constexpr std::uintptr_t mode_mask = 3;

    template <class T>
    [[nodiscard]] T* pointer() const noexcept {
        return reinterpret_cast<T*>(bits_ & ~(cache_line_bytes - 1));
    }

    std::uintptr_t bits_;
};

}  // namespace rwflow::detail
