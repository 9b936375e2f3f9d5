// Work that a thread of the user's does while it is blocked in the engine. MPI moves its messages so, where no other
// thread may.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "engine/base/deadline.hpp"
#include "engine/graph/operation.hpp"

namespace rwflow::detail {

class Errand {
public:
    Errand() = default;
    Errand(const Errand&) = delete;
    Errand& operator=(const Errand&) = delete;
    virtual ~Errand() = default;

    /// Called under the graph's lock.
    [[nodiscard]] virtual bool is_for_this_thread() const noexcept = 0;
    /// Returns when to call it again. The thread holds none of the engine's locks.
    virtual Deadline run() = 0;
    /// The thread begins or ends a wait for `step` that has no timeout, outside any operation.
    virtual void note_wait(Ref step, bool begins) noexcept = 0;
};

/// The errands of the calling thread, for the length of one wait.
class Errands {
public:
    Errands() = default;
    explicit Errands(const std::vector<std::weak_ptr<Errand>>& all) {
        for (const std::weak_ptr<Errand>& each : all) {
            if (auto errand = each.lock(); errand != nullptr && errand->is_for_this_thread()) {
                own_.push_back(std::move(errand));
            }
        }
    }

    /// Returns when to call it again.
    [[nodiscard]] Deadline run() const {
        Deadline next = never;
        for (const std::shared_ptr<Errand>& errand : own_) {
            next = std::min(next, errand->run());
        }
        return next;
    }
    void note_wait(Ref step, bool begins) const noexcept {
        for (const std::shared_ptr<Errand>& errand : own_) {
            errand->note_wait(step, begins);
        }
    }

private:
    std::vector<std::shared_ptr<Errand>> own_;
};

}  // namespace rwflow::detail
