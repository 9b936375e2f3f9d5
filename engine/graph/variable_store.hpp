// The memory of variables. From the heap, aligned blocks are slow to get and lie scattered.
#pragma once

#include <memory>
#include <mutex>
#include <new>

#include "engine/graph/arena.hpp"
#include "engine/graph/variable.hpp"
#include "engine/support/poisoner.hpp"
#include "engine/support/spin_lock.hpp"

namespace rwflow::detail {

/// Any thread may use it.
class alignas(2 * cache_line_bytes) VariableStore {
public:
    SpinLock lock;  // A leaf.

    Variable& make() {
        std::unique_lock guard{lock};
        void* const block = arena_.allocate(sizeof(Variable));
        guard.unlock();
        Poisoner{true}.allow(block, sizeof(Variable));
        return *::new (block) Variable;
    }
    /// Runs the destructor of its payload.
    void destroy(Variable& variable) noexcept {
        auto* const block = reinterpret_cast<std::byte*>(&variable);
        std::destroy_at(&variable);
        Poisoner{true}.forbid(block + sizeof(void*), sizeof(Variable) - sizeof(void*));  // The arena uses the start.
        const std::lock_guard guard{lock};
        arena_.release(block, sizeof(Variable));
    }

private:
    Arena arena_;
};

}  // namespace rwflow::detail
