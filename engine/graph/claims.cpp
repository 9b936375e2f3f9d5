#include "engine/graph/claims.hpp"

namespace rwflow::detail {
namespace {

// Returns what it has been parked for, or null.
const Units* take_or_park(Operation& operation) noexcept {
    Units* missing = nullptr;
    for_each_claim(operation, [&](Units& units, const std::string&) {
        if (missing == nullptr && units.held == units.capacity) {
            missing = &units;
        }
    });
    if (missing != nullptr) {
        operation.next = nullptr;
        (missing->first_parked != nullptr ? missing->last_parked->next : missing->first_parked) = &operation;
        missing->last_parked = &operation;
        return missing;
    }
    for_each_claim(operation, [](Units& units, const std::string&) { ++units.held; });
    operation.extras->claim = Extras::Claim::held;
    return nullptr;
}

}  // namespace

bool Claims::acquire(Operation& operation, std::uint64_t& lacked) noexcept {
    const std::lock_guard guard{mutex};
    const Units* missing = operation.extras->claim == Extras::Claim::held ? nullptr : take_or_park(operation);
    if (missing != nullptr) {  // The lock keeps it parked.
        for (const auto& resource : operation.extras->resources) {
            lacked = resource != nullptr && &resource->units == missing ? resource->id : lacked;
        }
    }
    return missing == nullptr;
}

Operation* Claims::release(Operation& operation) noexcept {
    const std::lock_guard guard{mutex};
    operation.extras->claim = Extras::Claim::returned;
    for_each_claim(operation, [](Units& units, const std::string&) { --units.held; });
    Operation* granted = nullptr;
    for_each_claim(operation, [&](Units& units, const std::string&) {
        while (units.held < units.capacity && units.first_parked != nullptr) {
            Operation& parked = *std::exchange(units.first_parked, units.first_parked->next);
            if (take_or_park(parked) == nullptr) {
                parked.next = std::exchange(granted, &parked);
            }
        }
    });
    return granted;
}

}  // namespace rwflow::detail
