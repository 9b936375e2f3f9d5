// The memory of variables. From the heap, aligned blocks are slow to get and lie scattered.
#pragma once

#include <memory>
#include <mutex>
#include <new>
#include <utility>

#include "engine/base/poisoner.hpp"
#include "engine/base/spin_lock.hpp"
#include "engine/graph/arena.hpp"
#include "engine/graph/variable.hpp"

namespace rwflow::detail {

/// Any thread may use it.
class alignas(2 * cache_line_bytes) VariableStore {
public:
    SpinLock lock;  // A leaf.

    Variable& make() {
        std::unique_lock guard{lock};
        if (free_ == nullptr) [[unlikely]] {
            auto* const batch = static_cast<std::byte*>(arena_.allocate(batch_bytes));
            for (std::size_t index = batch_bytes / stride_bytes; index-- > 0;) {
                free_ = ::new (batch + index * stride_bytes) FreeBlock{free_};
            }
        }
        void* const block = std::exchange(free_, free_->next);
        guard.unlock();
        Poisoner{true}.allow(block, sizeof(Variable));
        return *::new (block) Variable;
    }
    /// Runs the destructor of its payload.
    void destroy(Variable& variable) noexcept {
        auto* const block = reinterpret_cast<std::byte*>(&variable);
        std::destroy_at(&variable);
        Poisoner{true}.forbid(block + sizeof(FreeBlock), sizeof(Variable) - sizeof(FreeBlock));
        const std::lock_guard guard{lock};
        free_ = ::new (block) FreeBlock{free_};
    }

private:
    struct FreeBlock {
        FreeBlock* next;
    };
    // An odd number of lines. At a power of two, the hot lines would crowd a quarter of each cache.
    static constexpr std::size_t stride_bytes = sizeof(Variable) + cache_line_bytes;
    static constexpr std::size_t batch_bytes = 8192;

    FreeBlock* free_ = nullptr;
    Arena arena_;
};

}  // namespace rwflow::detail
