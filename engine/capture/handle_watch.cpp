#include "engine/capture/handle_watch.hpp"

#include <dlfcn.h>

#include <array>
#include <unordered_set>

#include "engine/base/thread.hpp"

namespace rwflow::detail {
namespace {

// The sizes of a `Var`, a `Buffer` and an `Array`, and so the distances of neighbours in a container. The tests of
// refusals fail if one is out of date.
constexpr std::array<std::ptrdiff_t, 1> var_sizes_bytes{sizeof(Var)};
constexpr std::array<std::ptrdiff_t, 2> buffer_sizes_bytes{32, 168};

}  // namespace

Lifetime lifetime_of(const void* address) noexcept {
    const std::span stack = os::stack_of_this_thread();
    if (reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(stack.data()) < stack.size()) {
        return Lifetime::stack;
    }
    Dl_info object{};
    return dladdr(address, &object) != 0 ? Lifetime::program : Lifetime::unknown;
}

[[gnu::tls_model("initial-exec")]] __thread HandleWatch* handle_watch = nullptr;

void tell_watch(HandleEvent event, const void* handle, const Variable* variable) noexcept {
    handle_watch->note(event, handle, variable);
}

void tell_watch_of_part(const void* handle, HandlePart before, HandlePart after) noexcept {
    handle_watch->note_part(handle, before, after);
}

void tell_watch_of_size(const Variable& variable, std::size_t handle_bytes) noexcept {
    handle_watch->note_size(variable, handle_bytes);
}

void HandleWatch::note(HandleEvent event, const void* handle, const Variable* variable) noexcept {
    try {
        record(event, handle, variable != nullptr && variable->core == &core_ ? variable : nullptr);
    } catch (const std::bad_alloc&) {
        lacked_memory_ = true;
    }
}

void HandleWatch::record(HandleEvent event, const void* address, const Variable* variable) {
    const auto [place, unknown] = handles_.try_emplace(address);
    Handle& handle = place->second;
    handle.id = variable != nullptr && event != HandleEvent::gone ? variable->id : 0;
    switch (event) {
        case HandleEvent::made:
            handle.is_new = true;
            break;
        case HandleEvent::used:
            if (unknown && variable != nullptr) {
                handle.input = {variable->id, variable->type != nullptr, variable->name, {}};
            }
            break;
        case HandleEvent::changed:
            break;
        case HandleEvent::gone:
            if (handle.input) {
                handle.is_gone = true;
            } else {
                handles_.erase(place);
            }
            break;
    }
}

void HandleWatch::note_part(const void* handle, HandlePart before, HandlePart after) noexcept {
    if (const auto found = handles_.find(handle); found != handles_.end()) {
        if (std::optional<Input>& input = found->second.input) {
            input->parts = {input->parts ? input->parts->first : before, after};
        }
    }
}

void HandleWatch::note_size(const Variable& variable, std::size_t handle_bytes) noexcept {
    try {
        told_sizes_bytes_[variable.id] = static_cast<std::ptrdiff_t>(handle_bytes);
    } catch (const std::bad_alloc&) {
        lacked_memory_ = true;
    }
}

// See Note [Rebinding].
void HandleWatch::check(const Capture& capture, const NamedVariables& named) const {
    if (lacked_memory_) {
        throw std::bad_alloc{};
    }
    const auto size_of = [&](std::uint64_t id) { return Internals::state(named.at(id))->extent_bytes; };
    std::unordered_set<std::uint64_t> inputs;
    std::unordered_set<std::uint64_t> kept;
    for (const auto& [address, handle] : handles_) {
        kept.insert(handle.id);
        if (handle.input) {
            inputs.insert(handle.input->id);
        }
    }
    const auto is_result = [&](const Handle& handle) {
        return handle.is_new && named.contains(handle.id) && !inputs.contains(handle.id);
    };
    std::unordered_set<std::size_t> new_sizes_bytes;
    for (const auto& [address, handle] : handles_) {
        if (is_result(handle)) {
            new_sizes_bytes.insert(size_of(handle.id));
        }
    }

    const auto is_rebound = [&](const Handle& handle, const Input& input) {
        const bool differs = handle.id != input.id || (input.parts && input.parts->first != input.parts->second);
        if (!handle.is_gone) {
            return handle.id != 0 && differs && (named.contains(input.id) || kept.contains(input.id));
        }
        // A handle that now has its address may be unrelated, since the heap reuses addresses.
        return differs && named.contains(input.id) &&
               (new_sizes_bytes.contains(size_of(input.id)) ||
                (named.contains(handle.id) && size_of(handle.id) == size_of(input.id)));
    };
    const auto has_successor = [&](const void* address, const Input& input) {
        const auto is_successor = [&](std::ptrdiff_t distance_bytes) {
            const auto next = handles_.find(static_cast<const std::byte*>(address) + distance_bytes);
            return next != handles_.end() && is_result(next->second) && size_of(next->second.id) == size_of(input.id);
        };
        const auto sizes_bytes =
            input.is_buffer ? std::span<const std::ptrdiff_t>{buffer_sizes_bytes} : var_sizes_bytes;
        const auto has_neighbour = [&](std::ptrdiff_t bytes) { return is_successor(bytes) || is_successor(-bytes); };
        const auto told = told_sizes_bytes_.find(input.id);
        return named.contains(input.id) &&
               (std::ranges::any_of(sizes_bytes, has_neighbour) ||
                (told != told_sizes_bytes_.end() && has_neighbour(told->second))) &&
               lifetime_of(address) == Lifetime::unknown;
    };
    const Input* oldest = nullptr;  // So that addresses do not choose the message.
    for (const auto& [address, handle] : handles_) {
        if (handle.input && (oldest == nullptr || handle.input->id < oldest->id) &&
            (is_rebound(handle, *handle.input) || has_successor(address, *handle.input))) {
            oldest = &*handle.input;
        }
    }
    if (oldest == nullptr) {
        return;
    }
    if (!oldest->is_buffer) {
        capture.fail("replace the handle on " + variable_label(oldest->name, oldest->id),
                     "every launch would use that variable again, not its replacement. Write the same Var in each "
                     "step. To take turns between two, capture two steps.");
    }
    capture.fail("replace the handle on " + (oldest->name.empty() ? "an unnamed buffer" : quote(oldest->name)),
                 "every launch would use that buffer again, not its replacement. Change it in place, with write(w), "
                 "`w *= 2` or `assign(w, w * 2)` for `w = w * 2`. To take turns between two, capture two steps. If "
                 "each step is to start from that buffer, set the handle to it at the start of the capture. "
                 "To keep a result, assign it to a handle or an element that is already there. "
                 "Nothing has run, so a handle that the function has assigned may now refer to unwritten data.");
}

}  // namespace rwflow::detail
