// Note [Forking]
// The handler takes every lock that guards the graph, so no push is half made in the child. It does not stop
// the workers: they take no lock to end an operation, and the child may find one half ended. That is harmless,
// because the child trusts only `closed`, and computes again all that an operation without it may have
// changed. The executor's state is not repaired but dropped.
#include "engine/run/core.hpp"

namespace rwflow::detail {

// In push order.
std::vector<Ref> Core::unfinished() {
    const Edit edit{tracking};
    std::vector<Ref> found;
    shards().for_each_live_backwards([&](Operation& operation) {
        if (operation.ended()) {
            operation.retire();
        } else {
            found.push_back({&operation, operation.seq});
        }
        return true;
    });
    std::ranges::reverse(found);
    return found;
}

void Core::lock_for_fork() noexcept {
    shards().first().lock.lock();
    shards().lock_rest(shards().first());
    waiting.limit().mutex.lock();
    shards().addresses.mutex.lock();
    claims.mutex.lock();
    back_pressure.mutex.lock();
    failures.mutex.lock();
    groups.lock.lock();
    data_locks.lock();
    for (std::size_t shard = 0; shard < shards().size(); ++shard) {
        shards()[shard].variables.lock.lock();
    }
}

void Core::unlock_after_fork() noexcept {
    for (std::size_t shard = 0; shard < shards().size(); ++shard) {
        shards()[shard].variables.lock.unlock();
    }
    data_locks.unlock();
    groups.lock.unlock();
    failures.mutex.unlock();
    back_pressure.mutex.unlock();
    claims.mutex.unlock();
    shards().addresses.mutex.unlock();
    waiting.limit().mutex.unlock();
    shards().unlock_rest(shards().first());
    shards().first().lock.unlock();
}

void Core::recover_in_child() noexcept {
    Frame::current = nullptr;
    const auto keep_alive = weak_from_this().lock();
    if (keep_alive == nullptr) {
        return;  // Another thread was making or destroying it.
    }
    assembly->recover_in_child();
    // The executor's threads are gone, and its locks may be held. The new one starts no thread before the first push.
    running.set_executor(assembly->make_executor());
    tracking.recover_in_child();
    waiting.recover_in_child();
    gpus.recover_in_child();
    back_pressure.reset();

    const auto error = std::make_exception_ptr(Abandoned{"the process forked before it had ended"});
    // Replacing poison can destroy an exception, which can drop a variable, which pushes a step.
    for (auto pending = unfinished(); !pending.empty(); pending = unfinished()) {
        for (const Ref each : pending) {
            abandon(*each.operation, error);
        }
    }
    const Edit edit{tracking};
    failures.last_inherited_seq = shards().last_seq();
}

// Its closure may be in mid-call, and its variable half freed: both are left as they are.
void Core::abandon(Operation& operation, const std::exception_ptr& error) {
    operation.status.store(0, std::memory_order_relaxed);
    if (operation.kind == Kind::body) {
        if (operation.body->invoke == nullptr) {  // A launch stands for its writers.
            operation.flags &= ~observer;
        }
        Outcome outcome;
        outcome.skipped_for = failures.find_poison(operation.uses());
        outcome.error = outcome.skipped_for == nullptr ? error : nullptr;
        failures.apply(operation, outcome);
        const bool may_have_started =
            operation.unmet.load(std::memory_order_relaxed) == 0 || operation.gpu() != nullptr;
        for (const Use use : operation.uses()) {
            Variable& variable = use.variable();  // A compiled loop ends more writers than it has pushed.
            variable.version.store(std::max(variable.version.load(std::memory_order_relaxed), variable.writers_pushed),
                                   std::memory_order_relaxed);
            if (may_have_started && use.writes() && variable.type != nullptr && variable.type->torn != nullptr) {
                variable.type->torn(variable);
            }
        }
        if (operation.has(Flag::claims)) {
            for_each_claim(operation, [](Units& units, const std::string&) { units = {units.capacity}; });
        }
        if (operation.has(has_extras)) {  // Without destroying the old ones, which may be half assigned.
            std::construct_at(&operation.extras->body_error);
            std::construct_at(&operation.extras->completion_error);
        }
    } else if (operation.kind == Kind::clear_error) {
        running.perform(operation);
    } else if (operation.kind == Kind::release) {
        operation.flags &= ~owns_variable;
        if (Address* address = operation.uses()[0].whole().address.get()) {
            tracking.unlist(*address);
        }
    }
    operation.retire();
}

}  // namespace rwflow::detail
