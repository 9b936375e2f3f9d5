#include "engine/run/open_scope.hpp"

#include <rwflow/scope.hpp>
#include <stdexcept>
#include <system_error>
#include <thread>

#include "engine/run/core.hpp"
#include "engine/run/tasks.hpp"

namespace rwflow {
namespace detail {

OpenScope::OpenScope(std::shared_ptr<Core> core)
    : core_{std::move(core)}, handle_{Internals::handle<Group>(make_group(core_, "Scope"))} {
    const Frame* frame = Frame::of(*core_);
    groups_ =
        core_->groups.join(&group(), groups_around(of(*core_), frame != nullptr ? &frame->operation : nullptr)).groups;
}

OpenScope* OpenScope::open(std::shared_ptr<Core> core) {
    refuse_in_capture(
        "begin a Scope",
        "the operations run after it has ended, so it would protect nothing. Put it around the launches.");
    if (current_task().strand != nullptr) {
        throw std::logic_error{
            "cannot begin a Scope inside a coroutine: its destructor cannot suspend the task. Push with a Group, and "
            "co_await its ready()."};
    }
    auto* const made = new OpenScope{std::move(core)};
    made->outer_ = std::exchange(innermost(), made);
    return made;
}

void OpenScope::close(OpenScope* scope) noexcept {
    scope->wait();
    for (OpenScope** link = &innermost(); *link != nullptr; link = &(*link)->outer_) {
        if (*link == scope) {
            *link = scope->outer_;
            delete scope;
            return;
        }
    }
    scope->stranded_.store(true, std::memory_order_relaxed);
}

const OpenScope* OpenScope::find(const Core& core) noexcept {
    const OpenScope* scope = innermost();
    while (scope != nullptr && (scope->core_.get() != &core || scope->stranded_.load(std::memory_order_relaxed))) {
        scope = scope->outer_;
    }
    return scope;
}

Membership OpenScope::groups_around(const OpenScope* scope, const Operation* pusher) noexcept {
    if (scope != nullptr) {
        return {scope->groups_};
    }
    return pusher != nullptr && pusher->groups() != nullptr ? Membership{pusher->extras->groups, pusher->extras->joined}
                                                            : Membership{};
}

GroupState& OpenScope::group() const noexcept { return Internals::state(handle_)->first(); }

void OpenScope::wait() noexcept {
    for (Coverage coverage{&group()};;) {
        try {
            core_->waiting.wait_quietly(coverage, never);
            return;
        } catch (const Deadlock& error) {
            core_->log.write(
                LogLevel::error,
                std::string{"a Scope cancels its operations that have not started, because "} + error.what());
            if (std::exchange(coverage.only_started, true)) {
                die("an operation of a Scope has started, and waits for the code that ends the Scope. It would go on "
                    "to use data that is gone. Move that wait out of the operation",
                    __FILE__, __LINE__);
            }
            core_->groups.cancel(group());
        } catch (const std::system_error&) {  // Returning would free the data, so the wait is tried again.
            std::this_thread::sleep_for(tuning::throttle_tick);
        } catch (const std::bad_alloc&) {
            std::this_thread::sleep_for(tuning::throttle_tick);
        }
    }
}

}  // namespace detail

Scope::Scope(Engine& engine) : state_{detail::OpenScope::open(detail::Internals::core(engine))} {}

Scope::~Scope() { detail::OpenScope::close(state_); }

}  // namespace rwflow
