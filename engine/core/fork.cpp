// Note [Forking]
// The handler takes every lock that guards the graph, so no push is half made in the child. It does not stop
// the workers: they take no lock to end an operation, and the child may find one half ended. That is harmless,
// because the child trusts only `closed`, and computes again all that an operation without it may have
// changed. The executor's state is not repaired but dropped.
#include "engine/core/fork.hpp"

#include "engine/core/core.hpp"

namespace rwflow::detail {
namespace {

// Constant-initialised and never destroyed, so an engine may live in a static object.
struct Registry {
    SpinLock lock;
    Core* first = nullptr;
};
constinit Registry registry;

std::vector<Ref> unfinished(Graph& graph) {
    const std::lock_guard guard{graph.lock};
    std::vector<Ref> found;
    for (std::size_t index = 0; index < graph.records.live().size(); ++index) {
        Operation& operation = *graph.records.live()[index];
        if (operation.ended()) {
            operation.retire();
        } else {
            found.push_back({&operation, operation.seq});
        }
    }
    return found;
}

}  // namespace

void ForkHandler::add(Core& core) {
    static std::once_flag installed;
    std::call_once(installed, os::on_fork, before, in_parent, in_child);
    const std::lock_guard guard{registry.lock};
    core.next_engine_ = std::exchange(registry.first, &core);
}

void ForkHandler::remove(Core& core) noexcept {
    const std::lock_guard guard{registry.lock};
    Core** link = &registry.first;
    while (*link != &core) {
        link = &(*link)->next_engine_;
    }
    *link = core.next_engine_;
}

void ForkHandler::before() noexcept {
    registry.lock.lock();
    for (Core* core = registry.first; core != nullptr; core = core->next_engine_) {
        core->graph_.lock.lock();
        core->claims_.mutex.lock();
        core->back_pressure_.mutex.lock();
        core->failures_.mutex.lock();
    }
}

void ForkHandler::in_parent() noexcept {
    for (Core* core = registry.first; core != nullptr; core = core->next_engine_) {
        core->failures_.mutex.unlock();
        core->back_pressure_.mutex.unlock();
        core->claims_.mutex.unlock();
        core->graph_.lock.unlock();
    }
    registry.lock.unlock();
}

void ForkHandler::in_child() noexcept {
    Frame::current = nullptr;
    in_parent();
    std::vector<std::shared_ptr<Core>> cores;
    for (Core* core = registry.first; core != nullptr; core = core->next_engine_) {
        if (auto alive = core->weak_from_this().lock()) {
            cores.push_back(std::move(alive));
        }
    }
    for (const auto& core : cores) {
        recover(*core);
    }
}

void ForkHandler::recover(Core& core) {
    // Its threads are gone, and its locks may be held. The new one starts no thread before the first push.
    core.forked_executors_.push_back(std::exchange(core.executor_, core.make_executor()).release());
    if (core.state_ == Core::State::open) {
        core.state_ = Core::State::unstarted;
    }
    core.blocked_.clear();
    core.back_pressure_.reset();

    const auto error = std::make_exception_ptr(Abandoned{"the process forked before it had ended"});
    // Replacing poison can destroy an exception, which can drop a variable, which pushes a step.
    for (auto pending = unfinished(core.graph_); !pending.empty(); pending = unfinished(core.graph_)) {
        for (const Ref each : pending) {
            abandon(core, *each.operation, error);
        }
    }
}

// Its closure may be in mid-call, and its variable half freed: both are left as they are.
void ForkHandler::abandon(Core& core, Operation& operation, const std::exception_ptr& error) {
    operation.ticket.store(0, std::memory_order_relaxed);
    if (operation.kind == Kind::body) {
        Outcome outcome;
        outcome.skipped_for = Failures::find_poison(operation);
        outcome.error = outcome.skipped_for == nullptr ? error : nullptr;
        core.failures_.apply(operation, outcome);
        for (const Use use : operation.uses()) {
            use.variable().version.store(use.variable().writers_pushed, std::memory_order_relaxed);
        }
        if (operation.has(claims)) {
            for_each_claim(operation, [](Units& units, const std::string&) { units = {units.capacity}; });
        }
        if (operation.has(has_extras)) {  // Without destroying the old ones, which may be half assigned.
            std::construct_at(&operation.extras->body_error);
            std::construct_at(&operation.extras->completion_error);
        }
    } else if (operation.kind == Kind::end_commutes || operation.kind == Kind::clear_error) {
        core.perform(operation);
    }
    operation.retire();
}

}  // namespace rwflow::detail
