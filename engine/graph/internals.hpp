// The library's way into the private parts of the public handles.
#pragma once

#include <rwflow/engine.hpp>
#include <utility>

namespace rwflow::detail {

struct Internals {
    static Variable* variable(const Access& access) noexcept { return access.variable_; }
    static const Region* part(const Access& access) noexcept { return access.part_; }
    static unsigned tags(const Access& access) noexcept { return access.tags_; }
    /// It borrows `part` too, which is null for all of the variable.
    static Access access(Variable& variable, AccessMode mode = AccessMode::read, const Region* part = nullptr,
                         unsigned tags = 0) noexcept {
        Access made;
        made.variable_ = &variable;
        made.part_ = part;
        made.mode_ = mode;
        made.tags_ = static_cast<std::uint8_t>(tags);
        return made;
    }
    static Access with_mode(const Access& access, AccessMode mode) noexcept { return access.as(mode); }
    template <class Handle>
    static const auto& state(const Handle& handle) noexcept {
        return handle.state_;
    }
    static unsigned& storage_of(Device& device) noexcept { return device.storage_; }
    static std::span<const Resource> items(const ResourceList& list) noexcept {
        return std::span{list.items_}.first(list.size_);
    }

    template <class Handle, class State>
    static Handle handle(State state) noexcept {
        Handle made;
        made.state_ = std::move(state);
        return made;
    }
    /// One more handle on a variable that the caller knows to have one.
    static Var share(Variable& variable) noexcept {
        Var borrowed = handle<Var>(&variable);
        Var shared = borrowed;
        borrowed.state_ = nullptr;
        return shared;
    }
    static const std::shared_ptr<Core>& core(const Engine& engine) noexcept { return engine.core_; }
    static Completion completion(std::shared_ptr<Core> core, Operation& operation, std::uint64_t key) noexcept {
        Completion made;
        made.core_ = std::move(core);
        made.operation_ = &operation;
        made.key_ = key;
        return made;
    }
    static const std::shared_ptr<const Cause>& cause(const OpError& error) noexcept { return error.cause_; }
    static OpError error(const std::string& message, std::shared_ptr<const Cause> cause, std::size_t others) {
        return {message, std::move(cause), others};
    }
};

}  // namespace rwflow::detail
