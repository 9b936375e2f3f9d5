// A random program as data, and the arithmetic of its bodies. Any subset of its steps is a program too, which is what
// lets it shrink.
//
// Note [What keeps a program deterministic]
// Unless a program is `racing`, the rules fix all that it observes:
// - Commutes add, so their order does not show.
// - What a body pushes uses a variable of that body's own, which the body then waits for.
// - A group's members read the group's variable, and the operation that cancels it writes that variable.
// - `on_ready` sees an error at a time of its own, so it is in no program that waits for groups.
// - A body fails before it writes. An asynchronous one can be made to fail later, so it overwrites no buffer.
#pragma once

#include <array>
#include <cstdint>
#include <rwflow/options.hpp>
#include <rwflow/var.hpp>
#include <span>
#include <vector>

#include "engine/base/cpu.hpp"
#include "engine/base/fold.hpp"

namespace rwflow::stress {

using detail::fold;

inline constexpr unsigned max_variables = 128;
inline constexpr unsigned group_count = 2;  // Numbered from 1.
inline constexpr unsigned buffer_count = 6;
inline constexpr unsigned parts_per_buffer = 4;

struct Touch {
    std::uint8_t variable = 0;
    AccessMode mode = AccessMode::read;
};

/// Some parts of a buffer; none if `count` is 0.
struct Stretch {
    std::uint8_t buffer = 0;
    std::uint8_t first = 0;
    std::uint8_t count = 0;
    AccessMode mode = AccessMode::read;
};

enum class Action : std::uint8_t {
    push,
    wait,  // For its first touch. If that writes, the host then changes the value.
    wait_all,
    wait_group,  // And go on with a new group.
    cancel,      // From outside, and so only in a racing program.
    clear_error,
    clear_every_error,
    renew_buffer,  // Drop the target's buffer, and make another.
    host_read,
    on_ready,
};

enum Trait : std::uint16_t {
    async = 1U << 0U,
    finishes_at_once = 1U << 1U,  // With `async`: in its body, not on another thread.
    abandons = 1U << 2U,          // With `async`: drops its `Completion`.
    fails = 1U << 3U,
    always = 1U << 4U,
    blocking = 1U << 5U,
    one_at_a_time = 1U << 6U,  // Two counted resources.
    two_at_a_time = 1U << 7U,
    names_twice = 1U << 8U,  // Its first variable.
    nests = 1U << 9U,        // Its body pushes operations, and waits for them.
    spawns = 1U << 10U,      // Its body pushes the next step. Only in a racing program.
    cancels = 1U << 11U,     // Its `group`, of which it is then no member.
    on_device = 1U << 12U,
    copies = 1U << 13U,  // Source to target. With `on_device`, on the GPU if there is one.
    tries = 1U << 14U,   // `try_push` first, unless it is asynchronous or on buffers.
    loops = 1U << 15U,   // Its body calls `parallel_for`.
};
inline constexpr unsigned trait_count = 16;

struct Step {
    std::uint32_t id = 0;  // Survives shrinking. It is the line number of the push, by which errors name it.
    Action action = Action::push;
    std::uint8_t touch_count = 0;  // Of different variables. A push on buffers has one.
    std::int8_t priority = 0;
    std::uint8_t group = 0;
    std::uint16_t traits = 0;
    Stretch source{};
    Stretch target{};  // In another buffer than `source`.
    std::array<Touch, 7> touch_list{};

    [[nodiscard]] bool has(unsigned any_of) const noexcept { return (traits & any_of) != 0; }
    [[nodiscard]] std::span<const Touch> touches() const noexcept { return {touch_list.data(), touch_count}; }
    [[nodiscard]] bool uses_buffers() const noexcept { return source.count != 0 || target.count != 0; }
    [[nodiscard]] unsigned member_of() const noexcept { return has(cancels) ? 0 : group; }
    /// In a racing program, the other steps run after these have all ended.
    [[nodiscard]] bool races() const noexcept { return action == Action::push || action == Action::cancel; }
};

struct Program {
    unsigned variables = 0;  // Those of the groups come after them.
    unsigned pushers = 1;
    bool racing = false;  // Otherwise the pushers take turns.
    bool has_buffers = false;
    unsigned part_words = 8;
    bool budgeted = false;  // Every memory space has just the room that the serial run needs.
    bool pooled = true;
    std::size_t max_pending_ops = 8192;
    int blocking_threads = 4;
    Faults faults{};
    std::vector<Step> steps{};  // A `wait_all` follows them, or in a racing program, those that race.

    [[nodiscard]] unsigned variable_of_group(unsigned group) const noexcept { return variables + group - 1; }
    [[nodiscard]] bool is_spawned(std::size_t at) const noexcept {
        return at != 0 && at < steps.size() && steps[at - 1].has(spawns) && steps[at].action == Action::push;
    }
};

struct alignas(detail::cache_line_bytes) Value {
    std::uint64_t bits = 0;
};

inline bool sees(AccessMode mode) noexcept { return mode == AccessMode::read || mode == AccessMode::write; }

inline std::uint64_t written(AccessMode mode, std::uint64_t before, std::uint64_t hash, unsigned index) noexcept {
    return hash + (mode == AccessMode::commute ? before : index);
}

inline std::uint64_t hash_variables(const Step& step, std::uint64_t hash, const Value* values) noexcept {
    for (const Touch touch : step.touches()) {
        const std::uint64_t bits = values[touch.variable].bits;
        hash = fold(hash, sees(touch.mode) ? bits : 0);
    }
    return hash;
}

inline void write_variables(const Step& step, std::uint64_t hash, Value* values) noexcept {
    for (const Touch touch : step.touches()) {
        if (touch.mode != AccessMode::read) {
            values[touch.variable].bits = written(touch.mode, values[touch.variable].bits, hash, touch.variable);
        }
    }
}

/// A body that loops sums `fold(hash, index)` over so many indexes.
inline constexpr std::size_t loop_length = 64;

/// A body that nests pushes so many writers of a value of its own. The first of them nests in turn, down to a depth.
inline unsigned nested_count(std::uint64_t value) noexcept { return 1 + static_cast<unsigned>(value % 3); }
inline unsigned nested_depth(const Step& step) noexcept { return step.id % 3; }

}  // namespace rwflow::stress
