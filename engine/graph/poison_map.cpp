#include "engine/graph/poison_map.hpp"

#include "engine/graph/failures.hpp"

namespace rwflow::detail {

using Which = RegionIndex::Which;

// New poison that earlier poison would cut into more pieces is laid over it in one piece. Each cut visits every piece.
constexpr std::size_t most_pieces_of_a_stain = 16;

std::vector<PoisonMap::Stain*> PoisonMap::overlapping(const Region& region, Which which) {
    std::vector<Stain*> found;
    index_.collect(region, which, found);
    return found;
}

void PoisonMap::insert(std::span<const Region> regions, const PoisonPtr& poison, bool deferred) {
    for (const Region& region : regions) {
        Stain& added = stains_.emplace_front(region);
        added.poison = poison;
        added.place = stains_.begin();
        index_.insert(added, deferred);
        if (Carrier& carrier = poison->cause->carriers[poison->variable_id]; carrier.stains++ == 0) {
            carrier.label = poison->variable.label;
            carrier.writer = poison->variable.writer;
        }
    }
}

PoisonPtr PoisonMap::erase(Stain& stain) noexcept {
    PoisonPtr poison = std::move(stain.poison);
    Carriers& carriers = poison->cause->carriers;
    if (const auto carrier = carriers.find(poison->variable_id); --carrier->second.stains == 0) {
        carriers.erase(carrier);
    }
    index_.erase(stain);
    stains_.erase(stain.place);
    return poison;
}

bool PoisonMap::touches(const Region& region) {
    return !index_.find(region, Which::all, [](const RegionIndex::Entry&) { return false; });
}

// Of several paths from one cause, the shortest is shown.
void PoisonMap::find_earliest(const Region& region, PoisonPtr& earliest) {
    const Stain* best = nullptr;
    const auto rank = [](const Stain& stain) {
        return std::tuple{stain.poison->cause->place(), stain.poison->hops, stain.region.begin};
    };
    index_.find(region, Which::all, [&](const RegionIndex::Entry& entry) {
        const auto& stain = static_cast<const Stain&>(entry);
        best = !stain.flagged() && (best == nullptr || rank(stain) < rank(*best)) ? &stain : best;
        return true;
    });
    if (best != nullptr && (earliest == nullptr || best->poison->cause->place() < earliest->cause->place())) {
        earliest = best->poison;
    }
}

void PoisonMap::add(const Region& region, const Cause& cause, bool deferred, const std::function<PoisonPtr()>& make,
                    Removed& removed) {
    std::vector<Region> fresh{region};
    for (Stain* stain : overlapping(region, Which::all)) {
        if (stain->poison->cause->place() <= cause.place()) {
            const bool hides = deferred || !stain->flagged();
            if (hides && stain->region.covers(region)) {
                fresh.clear();
            } else if (hides && fresh.size() <= most_pieces_of_a_stain) {
                subtract(fresh, stain->region);
            }
        } else if ((!deferred || stain->flagged()) && region.covers(stain->region)) {
            removed.push_back(erase(*stain));
        }
    }
    if (fresh.size() > most_pieces_of_a_stain) {
        fresh = {region};
    }
    if (!fresh.empty()) {
        insert(fresh, make(), deferred);
    }
}

void PoisonMap::end_commutes(const Region& region) {
    for (Stain* stain : overlapping(region, Which::flagged)) {
        std::vector<Region> outside;
        stain->region.subtract(region, outside);
        std::vector<Region> inside{stain->region};
        for (const Region& each : outside) {
            subtract(inside, each);
        }
        const PoisonPtr poison = erase(*stain);
        insert(outside, poison, true);
        insert(inside, poison, false);
    }
}

void PoisonMap::heal(const Region& region, Removed& removed) {
    for (Stain* stain : overlapping(region, Which::all)) {
        std::vector<Region> outside;
        stain->region.subtract(region, outside);
        insert(outside, stain->poison, stain->flagged());
        removed.push_back(erase(*stain));
    }
}

}  // namespace rwflow::detail
