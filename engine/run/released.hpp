// What ending a record takes, on the CPU and on a GPU.
#pragma once

#include <array>

#include "engine/run/core.hpp"

namespace rwflow::detail {

/// For an asynchronous operation. Returns whether the caller's part was the last, and then gives the error.
inline bool finish_part(Extras& extras, Outcome& outcome) noexcept {
    // Acquire and release: the part that finishes last sees the other's writes, its error among them.
    if (extras.unfinished_parts.fetch_sub(1, std::memory_order_acq_rel) != 1) {
        return false;
    }
    const std::exception_ptr from_completion = std::exchange(extras.completion_error, nullptr);
    outcome.error = extras.body_error != nullptr ? std::exchange(extras.body_error, nullptr) : from_completion;
    return true;
}

/// Collects what becomes ready. Steps are performed here, in a loop, so that no chain of them recurses.
class Released {
public:
    /// With a runner, it keeps one successor back for that to run next.
    Released(Core& core, Runner* runner) noexcept : core_{core}, runner_{runner} {}

    void add(Operation& ready) noexcept {
        if (ready.kind != Kind::body && ready.kind != Kind::issue) [[unlikely]] {
            ready.next = std::exchange(steps_, &ready);
        } else if (kept_ == nullptr && runner_ != nullptr && !ready.has(routed)) {
            kept_ = &ready;
        } else {
            batch_[count_++] = ready.kind == Kind::issue ? ready.subject : &ready;
            if (count_ == batch_.size()) {
                flush();
            }
        }
    }
    void add_list(Operation* list) noexcept {
        while (list != nullptr) {
            add(*std::exchange(list, list->next));
        }
    }

    void close(Operation& operation) noexcept {
        operation.for_each_successor(operation.close(), [&](std::span<Operation* const> successors) {
            for (const Operation* successor : successors) {
                successor->prefetch();
            }
            for (Operation* successor : successors) {
                if (successor->meet_dependencies()) {
                    add(*successor);
                }
            }
        });
        operation.retire();
    }

    Operation* finish() noexcept {
        while (steps_ != nullptr)
            [[unlikely]] {
                Operation& step = *std::exchange(steps_, steps_->next);
                Released* const outer = std::exchange(performing, this);
                Operation* const resumption = core_.running.perform(step, runner_);
                performing = outer;
                close(step);
                if (resumption != nullptr) {
                    add(*resumption);
                }
            }
        if (count_ != 0) {
            flush();
        }
        return kept_;
    }

    /// For a thread that is about to sleep. If it is in the destructor of an object, and so in a step, it may be
    /// waiting for something that became ready with that step.
    static void hand_on() noexcept {
        if (Released* const self = performing; self != nullptr && self->finish() != nullptr) {
            self->batch_[self->count_++] = std::exchange(self->kept_, nullptr);
            self->flush();
        }
    }

private:
    [[gnu::tls_model("initial-exec")]] static inline constinit thread_local Released* performing = nullptr;

    void flush() noexcept {
        const std::span ready{batch_.data(), std::exchange(count_, 0)};
        core_.executor().submit(ready, runner_ != nullptr ? runner_ : core_.own_runner(), Executor::Source::released);
    }

    Core& core_;
    Runner* runner_;
    Operation* kept_ = nullptr;
    Operation* steps_ = nullptr;
    std::size_t count_ = 0;
    std::array<Operation*, tuning::steal_batch> batch_;
};

}  // namespace rwflow::detail
