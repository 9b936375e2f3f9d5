#include "engine/run/forks.hpp"

#include <array>
#include <memory>

namespace rwflow::detail {

// Without memory, they stay hidden.
void Forks::Stack::offer_hidden() noexcept {
    if (hidden_.empty()) {
        return;
    }
    try {
        const std::lock_guard guard{lock_};
        tasks_.reserve(tasks_.size() + hidden_.size());
        while (!hidden_.empty()) {
            tasks_.push_back(hidden_.pop_front());
        }
        offered_.store(tasks_.size(), std::memory_order_relaxed);
    } catch (const std::bad_alloc&) {
        return;
    }
    thieves_->notify();
}

// It locks even if nothing seems offered. That puts a thief's look at `run_` before the next `open`.
Strand* Forks::Stack::pop_offered(const Join* fork) noexcept {
    const std::lock_guard guard{lock_};
    Strand* const task = pop_from(tasks_, fork);
    offered_.store(tasks_.size(), std::memory_order_relaxed);
    return task;
}

Forks::~Forks() {
    for (Stack* stack = stacks_.load(); stack != nullptr;) {
        FrameDepot::clear(stack->frames);
        delete std::exchange(stack, stack->next_);
    }
}

// Acquire, with the release that gives a stack back, hands its cache from one holder to the next.
Forks::Stack& Forks::lease(Stack* preferred) {
    const auto take = [](Stack& stack) {
        return !stack.is_leased_.load(std::memory_order_relaxed) &&
               !stack.is_leased_.exchange(true, std::memory_order_acquire);
    };
    if (preferred != nullptr && take(*preferred)) {
        return *preferred;
    }
    for (Stack* stack = stacks_.load(); stack != nullptr; stack = stack->next_) {
        if (take(*stack)) {
            return *stack;
        }
    }
    auto added = std::make_unique<Stack>();
    added->hidden_.reserve(tuning::steal_batch);
    while (!stacks_.compare_exchange_weak(added->next_, added.get())) {
    }
    return *added.release();
}

void Forks::give_back(Stack& stack) noexcept {
    depot.take_surplus(stack.frames);
    stack.is_leased_.store(false, std::memory_order_release);
}

// Each thief starts after its own stack, so that they do not all meet at one.
Strand* Forks::steal(Stack& own) noexcept {
    std::array<Strand*, tuning::steal_batch> taken;  // NOLINT(*-member-init): only the first `count` are read.
    std::size_t count = 0;
    for (Stack* victim = &own; count == 0;) {
        victim = victim->next_ != nullptr ? victim->next_ : stacks_.load();
        if (victim == &own) {
            return nullptr;
        }
        if (victim->offered_.load(std::memory_order_relaxed) == 0 || !victim->lock_.try_lock()) {
            continue;
        }
        const std::lock_guard guard{victim->lock_, std::adopt_lock};
        const std::size_t most = std::min((victim->offered_.load(std::memory_order_relaxed) + 1) / 2, taken.size());
        while (count < most && (count == 0 || victim->tasks_[0]->join == taken[0]->join)) {
            taken[count++] = victim->tasks_.pop_front();
        }
        if (count != 0) {
            victim->offered_.store(victim->tasks_.size(), std::memory_order_relaxed);
            own.open(*victim->run_, thieves, thief_count);
        }
    }
    std::for_each_n(taken.begin(), count - 1, [&](Strand* task) { own.hidden_.push_back(task); });
    own.offer_hidden();
    return taken[count - 1];
}

bool Forks::looks_empty() const noexcept {
    const Stack* stack = stacks_.load();
    while (stack != nullptr && stack->offered_.load(std::memory_order_relaxed) == 0) {
        stack = stack->next_;
    }
    return stack == nullptr;
}

bool Forks::surely_empty() const noexcept {
    for (const Stack* stack = stacks_.load(); stack != nullptr; stack = stack->next_) {
        stack->lock_.wait_until_free();
        if (stack->offered_.load(std::memory_order_relaxed) != 0) {
            return false;
        }
    }
    return true;
}

}  // namespace rwflow::detail
