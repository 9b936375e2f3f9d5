// Which bytes of a variable are poisoned, and by what (rule 6).
//
// It keeps regions, not runs of bytes, so a poisoned column costs what a poisoned range does. They may overlap: a
// byte has the earliest cause of all that cover it.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "engine/base/region_index.hpp"

namespace rwflow::detail {

struct Cause;
struct Poison;
using PoisonPtr = std::shared_ptr<const Poison>;

/// Not thread-safe. It also keeps the `carriers` of each cause.
class PoisonMap {
public:
    /// Poison that has been removed. It may own exceptions, so the caller drops it once it holds no lock.
    using Removed = std::vector<PoisonPtr>;

    [[nodiscard]] bool empty() const noexcept { return stains_.empty(); }
    /// Whether it has any there, be it deferred.
    [[nodiscard]] bool touches(const Region& region);
    /// Replaces `earliest` by any poison there that has an earlier cause, and is not deferred.
    void find_earliest(const Region& region, PoisonPtr& earliest);

    /// Poisons the bytes that have no cause as early. A commute's poison is `deferred` until its run ends.
    void add(const Region& region, const Cause& cause, bool deferred, const std::function<PoisonPtr()>& make,
             Removed& removed);
    /// An access that is no commute has come to these bytes.
    void end_commutes(const Region& region);
    void heal(const Region& region, Removed& removed);

private:
    /// Flagged if it is deferred.
    struct Stain : RegionIndex::Entry {
        using Entry::Entry;
        PoisonPtr poison;
        std::list<Stain>::iterator place;
    };

    std::vector<Stain*> overlapping(const Region& region, RegionIndex::Which which);
    void insert(std::span<const Region> regions, const PoisonPtr& poison, bool deferred);
    PoisonPtr erase(Stain& stain) noexcept;

    std::list<Stain> stains_;
    RegionIndex index_;
};

}  // namespace rwflow::detail
