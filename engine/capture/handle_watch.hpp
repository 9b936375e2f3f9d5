// Follows the handles on the capturing thread, to find a function that would push something else if it ran again.
//
// Note [Rebinding]
// A launch repeats the pushes, not the function. So `w = w * 2` reads the first `w` on every launch. The mark of that
// mistake is a handle which is older than the capture, is used, and then ends up referring to something else. A result,
// as in `loss = f(x)`, is assigned before it is used; a local handle is gone by the end; and a dropped input is empty.
//
// A container or an owning pointer does not assign: it destroys the old handle and makes a new one elsewhere. So the
// second mark is a used handle that is gone, together with a new handle that stays, on a new variable of that size.
// A container with spare room destroys nothing. The third mark is such a new handle on the heap, directly beside a used
// one: the next call of `states.push_back(f(states.back()))` would start from it.
//
// The watch never reads a handle through its address, since another thread may have destroyed that handle. It knows a
// variable by its id, since a new variable may get the memory of a dropped one.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "engine/extension.hpp"

namespace rwflow::detail {

/// The variables that the captured operations name, by their ids.
using NamedVariables = std::unordered_map<std::uint64_t, Var>;

enum class Lifetime : std::uint8_t { stack, program, unknown };

/// `stack` is that of the calling thread.
[[nodiscard]] Lifetime lifetime_of(const void* address) noexcept;

/// While this lives, it is the calling thread's `handle_watch`.
class HandleWatch {
public:
    explicit HandleWatch(const Core& core) noexcept : core_{core}, outer_{std::exchange(handle_watch, this)} {}
    HandleWatch(const HandleWatch&) = delete;
    HandleWatch& operator=(const HandleWatch&) = delete;
    ~HandleWatch() { handle_watch = outer_; }

    void note(HandleEvent event, const void* handle, const Variable* variable) noexcept;
    void note_part(const void* handle, HandlePart before, HandlePart after) noexcept;
    void note_size(const Variable& variable, std::size_t handle_bytes) noexcept;

    /// For the end of the user's function.
    /// @throws std::logic_error  if that has rebound a handle.
    /// @throws std::bad_alloc    if the watch has had no room for a handle.
    void check(const Capture& capture, const NamedVariables& named) const;

private:
    /// What a handle referred to when the capture began.
    struct Input {
        std::uint64_t id = 0;
        bool is_buffer = false;
        std::string name;
        std::optional<std::pair<HandlePart, HandlePart>> parts;  // First and latest, once a `Buffer` is assigned.
    };
    struct Handle {
        std::uint64_t id = 0;  // Of its variable now. 0: none.
        bool is_new = false;
        bool is_gone = false;
        std::optional<Input> input;  // Only for an older handle that was used before it was changed.
    };

    void record(HandleEvent event, const void* address, const Variable* variable);

    const Core& core_;
    HandleWatch* const outer_;
    std::unordered_map<const void*, Handle> handles_;
    std::unordered_map<std::uint64_t, std::ptrdiff_t> told_sizes_bytes_;  // Of handles, by the ids of their variables.
    bool lacked_memory_ = false;
};

}  // namespace rwflow::detail
