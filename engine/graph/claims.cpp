// Note [Parking]
// An operation is parked on one `Units` that it lacks, under that one's stripe. Whoever returns a unit then goes
// through the operations parked there, until the units are used up again or none is left. So no operation stays parked
// on units that are free. The releaser may let go of its stripes on the way. If a newcomer takes the unit meanwhile,
// the duty passes to the newcomer's release.
//
// An operation that still lacks other units moves to their list. Operations on pairs of a few variables would all move
// at every release. So a list is made of runs: neighbours that came from the same `Units`, and so are known to need
// them. While those are used up, the run goes back to them in one step, and joins the last run there if that came the
// same way. Operations that lack a third claim still move one by one.
#include "engine/graph/claims.hpp"

namespace rwflow::detail {
namespace {

using Stripes = decltype(Claims::mutex);

Stripes::Set stripes_of(const Operation& operation) noexcept {
    Stripes::Set set = 0;
    for_each_claim(operation, [&](const Units& units, const std::string&) { set |= Stripes::set_of(&units); });
    return set;
}

bool used_up(const Units& units) noexcept { return units.held == units.capacity; }

// Returns the first that it lacks, or null if it now holds all.
Units* try_take(Operation& operation) noexcept {
    Units* missing = nullptr;
    for_each_claim(operation, [&](Units& units, const std::string&) {
        missing = missing == nullptr && used_up(units) ? &units : missing;
    });
    if (missing == nullptr) {
        for_each_claim(operation, [](Units& units, const std::string&) { ++units.held; });
        operation.extras->claim = Extras::Claim::held;
    }
    return missing;
}

}  // namespace

Claims::RunStore::RunStore() noexcept {
    for (ParkedRun& run : first_runs_) {
        give_back(run);
    }
}

ParkedRun& Claims::RunStore::take() noexcept {
    return unused_ != nullptr ? *std::exchange(unused_, unused_->next) : more_runs_.emplace_front();
}

void Claims::RunStore::give_back(ParkedRun& run) noexcept { run.next = std::exchange(unused_, &run); }

bool Claims::acquire(Operation& operation, std::uint64_t& lacked) noexcept {
    // The releaser that granted the units has handed the operation over, so reading `claim` needs no lock.
    if (operation.extras->claim == Extras::Claim::held) {
        return true;
    }
    const Stripes::Guard guard{mutex, stripes_of(operation)};
    Units* missing = try_take(operation);
    if (missing != nullptr) {  // The lock keeps it parked.
        park(*missing, {&operation, &operation});
        for (const auto& resource : operation.extras->resources) {
            lacked = resource != nullptr && &resource->units == missing ? resource->id : lacked;
        }
    }
    return missing == nullptr;
}

Operation* Claims::release(Operation& operation) noexcept {
    Stripes::Guard guard{mutex, stripes_of(operation)};
    operation.extras->claim = Extras::Claim::returned;
    for_each_claim(operation, [](Units& units, const std::string&) { --units.held; });
    Operation* granted = nullptr;
    for_each_claim(operation, [&](Units& units, const std::string&) {
        while (!used_up(units) && units.first_parked != nullptr) {
            ParkedRun& run = *units.first_parked;
            Operation& first = *run.first;
            if (!guard.widen(stripes_of(first))) {
                continue;
            }
            if (run.also_needs != nullptr && used_up(*run.also_needs)) {
                park(*run.also_needs, {run.first, run.last, &units});
                drop_first_run(units);
                continue;
            }
            if (&first == run.last) {
                drop_first_run(units);
            } else {
                run.first = first.next;
            }
            if (Units* missing = try_take(first)) {
                park(*missing, {&first, &first, &units});
            } else {
                first.next = std::exchange(granted, &first);
            }
        }
    });
    return granted;
}

void Claims::park(Units& units, const ParkedRun& run) noexcept {
    ParkedRun* const last = units.first_parked != nullptr ? units.last_parked : nullptr;
    if (last != nullptr && last->also_needs == run.also_needs) {
        last->last->next = run.first;
        last->last = run.last;
        return;
    }
    units.last_parked = &(stores_[Stripes::stripe_of(&units)].take() = run);
    (last != nullptr ? last->next : units.first_parked) = units.last_parked;
}

void Claims::drop_first_run(Units& units) noexcept {
    stores_[Stripes::stripe_of(&units)].give_back(*std::exchange(units.first_parked, units.first_parked->next));
}

}  // namespace rwflow::detail
