#include "engine/graph/failures.hpp"

#include <typeinfo>
#include <vector>

#include "engine/graph/error_text.hpp"
#include "engine/graph/internals.hpp"

namespace rwflow::detail {
namespace {

constexpr std::uint64_t kept_hops = 4;  // At the start of a path. Its last hop is kept as well.

void set_exception(Cause& cause, const std::exception_ptr& error) noexcept {
    cause.exception = error;
    try {
        std::rethrow_exception(error);
    } catch (const RanksLast&) {
        cause.seq |= std::uint64_t{1} << 63;
    } catch (const OpError& escaped) {
        if (typeid(escaped) == typeid(OpError)) {
            const std::shared_ptr<const Cause>& inner = Internals::cause(escaped);
            cause.exception = inner->root != nullptr ? inner->exception : error;
            cause.root = inner->root != nullptr ? inner->root : inner;
            cause.waits = inner->waits + 1;
            cause.others = inner->others + escaped.others();
        }
    } catch (...) {
        return;
    }
}

std::shared_ptr<Cause> make_cause(const Operation& operation, const std::exception_ptr& error) {
    auto cause = std::make_shared<Cause>();
    cause->seq = operation.seq;
    set_exception(*cause, error);
    cause->name = operation.name();
    cause->file = operation.file;
    cause->line = operation.line;
    cause->device = operation.device();
    return cause;
}

PoisonPtr make_poison(std::shared_ptr<Cause> cause, const PoisonPtr& from, const Operation& operation, Use use) {
    auto poison = std::make_shared<Poison>();
    poison->cause = std::move(cause);
    if (from != nullptr) {
        poison->before = from->hops <= kept_hops ? from : from->before;
        poison->hops = from->hops + 1;
    }
    poison->operation = operation.name();
    poison->file = poison->operation.empty() ? operation.file : "";
    poison->line = operation.line;
    poison->device = operation.device();
    poison->variable = carrier_of(use, operation);
    poison->variable_id = use.variable().id;
    return poison;
}

bool sees_data(Use use) noexcept { return use.mode() != AccessMode::overwrite; }

// The error of a guard is about its data, as that of a wait would be.
PoisonPtr make_refusal(const std::shared_ptr<Cause>& cause, const PoisonPtr& met, const Operation& guard) {
    const auto uses = guard.uses();
    const Use data = *std::ranges::find_if(uses, sees_data);
    auto refusal = std::make_shared<Poison>(met != nullptr ? *met : *make_poison(cause, {}, guard, data));
    refusal->hops = met != nullptr ? met->hops : 0;
    refusal->refuses_writer = data.writes();
    return refusal;
}

}  // namespace

// Relaxed: a map that matters to an operation was made by one that it depends on.
bool Failures::may_have_poison(const Variable& variable) noexcept {
    return variable.address != nullptr || variable.poison.load(std::memory_order_relaxed) != nullptr;
}

PoisonMap* Failures::map_of(const Variable& variable) noexcept {
    return variable.address != nullptr ? &at_addresses_ : variable.poison.load(std::memory_order_relaxed);
}

// Under the lock. A variable has a map only while that is not empty.
template <class Change>
void Failures::change(Variable& variable, Change&& change) {
    PoisonMap* map = map_of(variable);
    if (map == nullptr) {
        variable.poison.store(map = new PoisonMap, std::memory_order_relaxed);
    }
    const bool was_empty = map->empty();
    change(*map);
    if (was_empty != map->empty()) {
        poisoned_.fetch_add(was_empty ? 1 : SIZE_MAX, std::memory_order_relaxed);
    }
    if (map->empty()) {
        delete variable.poison.exchange(nullptr, std::memory_order_relaxed);
    }
}

void Failures::look_at(Variable& variable, const Region& bytes, AccessMode mode, PoisonPtr& earliest) {
    const std::lock_guard guard{mutex};
    if (PoisonMap* map = map_of(variable)) {
        mode != AccessMode::commute ? map->end_commutes(bytes) : void();
        map->find_earliest(bytes, earliest);
    }
}

PoisonPtr Failures::find_poison(std::span<const Use> uses) noexcept {
    PoisonPtr earliest;
    for (const Use use : uses) {
        if (sees_data(use) && may_have_poison(use.variable())) {
            look_at(use.variable(), use.bytes(), use.mode(), earliest);
        }
    }
    return earliest;
}

PoisonPtr Failures::find_poison(std::span<const Access> accesses) noexcept {
    PoisonPtr earliest;
    for (const Access& access : accesses) {
        Variable& variable = *Internals::variable(access);
        const Region* part = Internals::part(access);
        look_at(variable, part != nullptr ? *part : variable.extent(), access.mode(), earliest);
    }
    return earliest;
}

bool Failures::touches_poison(std::span<const Use> uses) noexcept {
    if (!any_poison() || std::ranges::none_of(uses, [](Use use) { return may_have_poison(use.variable()); })) {
        return false;
    }
    const std::lock_guard guard{mutex};
    return std::ranges::any_of(uses, [&](Use use) {
        PoisonMap* map = map_of(use.variable());
        return map != nullptr && map->touches(use.bytes());
    });
}

void Failures::apply(const Operation& operation, const Outcome& outcome, std::uint32_t part) {
    std::shared_ptr<Cause> cause = outcome.skipped_for != nullptr ? outcome.skipped_for->cause : nullptr;
    if (outcome.error != nullptr) {
        cause = make_cause(operation, outcome.error);
        cause->owner = this;
        cause->part = part;
        add_unseen(operation, cause);
    }
    const auto uses = operation.uses();
    const auto heals = [](Use use) { return !sees_data(use) && may_have_poison(use.variable()); };
    if (operation.has(observer) || (cause == nullptr && std::ranges::none_of(uses, heals))) {
        return;
    }
    PoisonMap::Removed removed;
    const std::lock_guard guard{mutex};
    for (const Use use : uses) {
        if (!heals(use)) {
            continue;
        }
        std::vector<Region> unseen{use.bytes()};
        for (const Use other : operation.has(always) ? uses : std::span<const Use>{}) {
            if (sees_data(other) && other.space() == use.space()) {  // Rule 3: those bytes count as `write`.
                subtract(unseen, other.bytes());
            }
        }
        change(use.variable(), [&](PoisonMap& map) {
            std::ranges::for_each(unseen, [&](const Region& each) { map.heal(each, removed); });
        });
    }
    for (const Use use : uses) {
        if (cause != nullptr && use.writes() && !(operation.opens_guard() && sees_data(use))) {
            const auto make = [&] {
                return operation.opens_guard() ? make_refusal(cause, outcome.skipped_for, operation)
                                               : make_poison(cause, outcome.skipped_for, operation, use);
            };
            change(use.variable(), [&](PoisonMap& map) {
                map.add(use.bytes(), *cause, use.mode() == AccessMode::commute, make, removed);
            });
        }
    }
}

void Failures::heal(std::span<const Use> uses) noexcept {
    PoisonMap::Removed removed;
    for (const Use use : uses) {
        if (any_poison() && may_have_poison(use.variable())) {
            const std::lock_guard guard{mutex};
            change(use.variable(), [&](PoisonMap& map) { map.heal(use.bytes(), removed); });
        }
    }
}

void Failures::forget(Variable& variable) noexcept { heal(std::array{Use{&variable, AccessMode::write}}); }

void Failures::forget(const Region& bytes, RegionIndex& others, PoisonMap::Removed& removed) noexcept {
    const std::lock_guard guard{mutex};
    if (!at_addresses_.touches(bytes)) {
        return;
    }
    std::vector<Region> unnamed{bytes};
    others.find(bytes, RegionIndex::Which::all, [&](const RegionIndex::Entry& other) {
        subtract(unnamed, other.region);
        return !unnamed.empty();
    });
    std::ranges::for_each(unnamed, [&](const Region& each) { at_addresses_.heal(each, removed); });
    poisoned_.fetch_sub(at_addresses_.empty() ? 1 : 0, std::memory_order_relaxed);
}

void Failures::add_unseen(const Operation& operation, std::shared_ptr<Cause> cause) {
    const CausePlace place = cause->place();
    Unseen added{std::move(cause), operation.origin, {}};
    UnseenMap dropped;
    const std::lock_guard guard{mutex};
    if (const GroupSet* groups = operation.groups()) {
        added.membership = {operation.extras->groups, operation.extras->joined};
        groups->unseen.insert(place);
    }
    unseen_.try_emplace(place, std::move(added));
    if (unseen_.size() >= fold_size_) {
        fold_unseen(dropped);
    }
}

// A program that never calls `wait_all` must not keep every error for ever. A cause that poisons nothing can
// only be reported by `wait_all` or by its groups, together with the earlier ones of those groups. So behind
// as many of those as a report lists, it is enough to count it.
void Failures::fold_unseen(UnseenMap& dropped) {
    std::vector<const GroupSet*> sets;
    sets.reserve(unseen_.size());
    for (const auto& [place, each] : unseen_) {
        sets.push_back(each.membership.groups.get());
    }
    struct Kept {
        std::size_t count = 0;
        Unseen* last = nullptr;
    };
    std::map<std::pair<std::size_t, bool>, Kept> kept_by_groups;  // A forked child logs only its own errors.
    auto next = unseen_.begin();
    for (const std::size_t groups : groups_.classify(sets)) {
        const auto entry = next++;
        if (entry->second.cause.use_count() != 1) {
            continue;
        }
        if (Kept& kept = kept_by_groups[{groups, entry->second.origin <= last_inherited_seq}];
            kept.count > max_listed) {
            kept.last->folded += 1 + entry->second.folded;
            dropped.insert(dropped.end(), extract_unseen(entry));
        } else {
            kept = {kept.count + 1, &entry->second};
        }
    }
    fold_size_ = std::max(fold_size_, 2 * unseen_.size());
}

Failures::UnseenMap::node_type Failures::extract_unseen(UnseenMap::iterator entry) noexcept {
    if (const auto& groups = entry->second.membership.groups) {
        groups->unseen.erase(entry->first);
    }
    return unseen_.extract(entry);
}

Carriers Failures::carriers_of(const Cause& cause, std::size_t most) {
    Carriers found;
    const std::lock_guard guard{mutex};
    for (const Cause* each : {&cause, cause.root.get()}) {
        if (each != nullptr && each->owner == this) {
            std::copy_n(each->carriers.begin(), std::min(most, each->carriers.size()),
                        std::inserter(found, found.end()));
        }
    }
    return found;
}

void Failures::mark_seen(const Poison& poison) noexcept {
    const std::lock_guard guard{mutex};
    if (const auto entry = unseen_.find(poison.cause->place()); entry != unseen_.end()) {
        extract_unseen(entry);  // The poison keeps the cause alive.
    }
}

std::optional<OpError> Failures::take_unseen(Coverage coverage) {
    UnseenMap taken;
    if (const std::lock_guard guard{mutex}; coverage.group == nullptr) {
        for (auto next = unseen_.begin(); next != unseen_.end();) {
            if (const auto entry = next++; entry->second.origin <= coverage.horizon) {
                taken.insert(taken.end(), extract_unseen(entry));
            }
        }
    } else if (!unseen_.empty()) {
        groups_.for_each_set(coverage, [&](const GroupSet& set, std::uint64_t horizon) {
            for (auto next = set.unseen.begin(); next != set.unseen.end();) {
                if (const auto entry = unseen_.find(*next++); entry->second.membership.joined <= horizon) {
                    taken.insert(extract_unseen(entry));
                }
            }
        });
    }
    if (taken.empty()) {
        return std::nullopt;
    }
    std::string message;
    std::size_t listed = 0;
    std::size_t total = 0;
    for (const auto& [place, each] : taken) {
        total += 1 + each.folded;
        if (listed <= max_listed) {
            message += (listed++ == 0 ? "" : "\n  also: ") + summary_of(*each.cause);
        }
    }
    if (total > listed) {
        message += "\n  and " + std::to_string(total - listed) + " more";
    }
    return Internals::error(message, taken.begin()->second.cause, total - 1);
}

}  // namespace rwflow::detail
