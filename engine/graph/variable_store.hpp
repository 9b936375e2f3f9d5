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

/// Any thread may use it, but as a rule only those that push do.
class alignas(2 * cache_line_bytes) VariableStore {
public:
    /// The room in each block: a layer may derive from `Variable`, and add a line that needs no destructor.
    static constexpr std::size_t room_bytes = sizeof(Variable) + cache_line_bytes;

    SpinLock lock;  // A leaf.

    /// A block for a new variable, and its id.
    std::pair<void*, std::uint64_t> take(std::atomic<std::uint64_t>& ids_given) {
        std::unique_lock guard{lock};
        if (free_ == nullptr) [[unlikely]] {
            free_ = arena_.allocate_batch(stride_bytes);
        }
        if (last_id_ == last_own_id_) {
            last_id_ = ids_given.fetch_add(tuning::ids_at_once, std::memory_order_relaxed);
            last_own_id_ = last_id_ + tuning::ids_at_once;
        }
        const std::pair<void*, std::uint64_t> taken{std::exchange(free_, free_->next), ++last_id_};
        for (std::size_t line = 0; line < room_bytes; line += cache_line_bytes) {
            prefetch_to_write(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(free_) + line));
        }
        guard.unlock();
        Poisoner{true}.allow(taken.first, room_bytes);
        return taken;
    }
    /// Variables of one store that have been destroyed, so that they go back under one lock.
    class Batch {
    public:
        Batch() = default;
        Batch(const Batch&) = delete;
        Batch& operator=(const Batch&) = delete;
        ~Batch() { flush(); }

        /// Gives up one of the variable's `pins`. The last destroys it, which runs no code of the user's.
        void let_go(Variable& variable, VariableStore& store) noexcept {
            // Acquire and release: the last comes after every use by the other.
            if (variable.pins.load(std::memory_order_acquire) != 1 &&
                variable.pins.fetch_sub(1, std::memory_order_acq_rel) != 1) {
                return;
            }
            if (&store != store_) {
                flush();
                store_ = &store;
            }
            auto* const block = reinterpret_cast<std::byte*>(&variable);
            std::destroy_at(&variable);
            Poisoner{true}.forbid(block + sizeof(FreeBlock), room_bytes - sizeof(FreeBlock));
            first_ = ::new (block) FreeBlock{first_};
            last_ = last_ != nullptr ? last_ : first_;
        }
        void flush() noexcept {
            if (first_ != nullptr) {
                const std::lock_guard guard{store_->lock};
                std::exchange(last_, nullptr)->next = std::exchange(store_->free_, std::exchange(first_, nullptr));
            }
        }

    private:
        VariableStore* store_ = nullptr;
        FreeBlock* first_ = nullptr;
        FreeBlock* last_ = nullptr;
    };
    void let_go(Variable& variable) noexcept { Batch{}.let_go(variable, *this); }

private:
    // An odd number of lines. At a power of two, the hot lines would crowd a quarter of each cache.
    static constexpr std::size_t stride_bytes = room_bytes + cache_line_bytes;

    FreeBlock* free_ = nullptr;
    std::uint64_t last_id_ = 0;
    std::uint64_t last_own_id_ = 0;
    Arena arena_;
};

}  // namespace rwflow::detail
