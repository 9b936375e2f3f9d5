#include "storage/staging/planner.hpp"

#include <algorithm>

#include "engine/base/scope_exit.hpp"
#include "storage/regions/accesses.hpp"
#include "storage/regions/wraps.hpp"

namespace rwflow::detail {

void Planner::check_device(std::span<const Access> accesses, Device device) {
    if (device != Device{}) [[unlikely]] {
        static_cast<void>(devices_.index_of(device));
        check_wraps_for_device(accesses);
    }
}

void Planner::push(BodyRef body, std::span<const Access> accesses, const PushOptions* options,
                   const SourceLocation& location, PushMode mode, Ref* hold) {
    const int device = options != nullptr ? Internals::state(options->device) : 0;
    const PushDetails details{.new_bytes = pending_bytes_.take_new_bytes(accesses, device), .hold = hold};
    if (needs_attendant(*body.type, accesses, device)) [[unlikely]] {
        push_attended(body, accesses, options, location, mode, details);
        return;
    }
    core_.tracking.push(body, accesses, options, location, mode, &details);
}

void Planner::push_together(std::span<JointPush> pushes, std::span<const Access> accesses,
                            const SourceLocation& location) {
    const ScopeExit undo{[&] {
        for (const JointPush& each : pushes) {
            if (!each.entered && each.details.attendant != nullptr) {
                abandon(static_cast<Staging&>(*each.details.attendant));
            }
        }
    }};
    for (JointPush& each : pushes) {
        const int device = each.options != nullptr ? Internals::state(each.options->device) : 0;
        each.details.new_bytes = pending_bytes_.take_new_bytes(each.accesses, device);
        if (needs_attendant(*each.body.type, each.accesses, device)) [[unlikely]] {
            each.details.attendant = &make_staging(each.accesses, device);
        }
    }
    core_.tracking.push_together(pushes, accesses, location);
}

// An operation on the host needs one too if it may have to wait for its data before it starts.
bool Planner::needs_attendant(const BodyType& type, std::span<const Access> accesses, int device) const noexcept {
    if (device != 0 || type.async || stager_.checks_access() || core_.injects_faults) {
        return true;
    }
    const bool limited = devices_.has_budget(0);
    return attends_.load(std::memory_order_relaxed) && std::ranges::any_of(accesses, [&](const Access& access) {
               const BufferState* buffer = accessed_buffer(access);
               return buffer != nullptr &&
                      (buffer->spread.load(std::memory_order_relaxed) ||
                       (limited && (buffer->unsized || buffer->block.load(std::memory_order_acquire) == nullptr)));
           });
}

[[gnu::noinline]] void Planner::push_attended(BodyRef body, std::span<const Access> accesses,
                                              const PushOptions* options, const SourceLocation& location, PushMode mode,
                                              PushDetails details) {
    Staging& staging = make_staging(accesses, options != nullptr ? Internals::state(options->device) : 0);
    ScopeExit undo{[&] { abandon(staging); }};
    details.attendant = &staging;
    core_.tracking.push(body, accesses, options, location, mode, &details);
    undo.dismiss();
}

// For an operation whose push has failed.
void Planner::abandon(Staging& staging) noexcept {
    if (staging.reservation != nullptr) {
        const StorageLock lock = mutex_.take();
        devices_.space(staging.device).budget.forget(staging);
    }
    stager_.give_back(staging);
}

Staging& Planner::make_staging(std::span<const Access> accesses, int device) {
    Staging& staging = stager_.take_staging(device);
    ScopeExit undo{[&] { abandon(staging); }};
    for (const Access& access : accesses) {
        if (BufferState* buffer = accessed_buffer(access)) {
            stager_.add(staging, *buffer, Internals::part(access), access.mode(), produces(access));
        }
    }
    const bool granted = std::ranges::all_of(staging.uses, [&](const BufferUse& use) {
        const Replica* replica = use.residency().replica_on(staging.device);
        return !use.state->unsized && replica != nullptr && replica->granted.load(std::memory_order_acquire);
    });
    if (!granted) {
        plan(staging);
    }
    if (staging.device != 0) {
        stager_.list_wrap_uses(staging);
    }
    undo.dismiss();
    return staging;
}

void Planner::plan(Staging& staging) {
    const bool budgeted = !is_gpu(staging.device) && devices_.has_budget(staging.device);
    if (staging.device == 0 && !budgeted) {
        return;
    }
    const StorageLock lock = mutex_.take();
    for (const BufferUse& use : staging.uses) {
        if (use.residency().replica_on(staging.device) == nullptr) {
            attend();
            note_spread(*use.state);
            std::atomic<Replica*>& first = use.residency().host.next;
            auto replica = std::make_unique<Replica>(*use.state, staging.device);
            if (is_gpu(staging.device)) {
                replica->gpu = std::make_unique<GpuReplica>();
                replica->granted.store(true, std::memory_order_relaxed);
            }
            replica->next.store(first.load(std::memory_order_relaxed), std::memory_order_relaxed);
            first.store(replica.release(), std::memory_order_release);
        }
    }
    if (budgeted) {
        devices_.space(staging.device).budget.plan(staging);
    }
}

}  // namespace rwflow::detail
