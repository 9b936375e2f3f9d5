#include "engine/graph/failures.hpp"

#include <vector>

#include "engine/base/text.hpp"
#include "engine/graph/internals.hpp"

namespace rwflow::detail {
namespace {

constexpr std::uint64_t kept_hops = 4;  // At the start of a path. Its last hop is kept as well.

std::uint64_t rank_of(const Operation& operation, const std::exception_ptr& error) noexcept {
    try {
        std::rethrow_exception(error);
    } catch (const RanksLast&) {
        return operation.seq | std::uint64_t{1} << 63;
    } catch (...) {
        return operation.seq;
    }
}

std::shared_ptr<Cause> make_cause(const Operation& operation, std::exception_ptr error) {
    auto cause = std::make_shared<Cause>();
    cause->exception = std::move(error);
    cause->seq = rank_of(operation, cause->exception);
    cause->origin = operation.origin;
    if (operation.has(has_extras)) {
        cause->groups = operation.extras->groups;
        cause->joined = operation.extras->joined;
    }
    cause->name = operation.name();
    cause->file = operation.file;
    cause->line = operation.line;
    cause->device = operation.device();
    return cause;
}

PoisonPtr make_poison(std::shared_ptr<Cause> cause, const PoisonPtr& from, const Operation& operation,
                      const Variable& variable) {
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
    poison->variable = variable.name;
    poison->variable_id = variable.id;
    return poison;
}

std::string path_of(const Poison& last) {
    std::string path;
    for (const Poison* hop = &last; hop != nullptr; hop = hop->before.get()) {
        const std::string operation =
            hop->operation.empty() ? operation_label("", hop->file, hop->line, hop->device) : quote(hop->operation);
        path.insert(0, operation + " -> " + variable_label(hop->variable, hop->variable_id));
        if (hop->before != nullptr) {
            const std::uint64_t left_out = hop->hops - hop->before->hops - 1;
            path.insert(0, left_out == 0 ? " -> " : " -> (" + std::to_string(left_out) + " more operations) -> ");
        }
    }
    return path;
}

std::string summary_of(const Cause& cause) {
    return "operation " + operation_label(cause.name, cause.file, cause.line, cause.device) +
           " failed: " + describe(cause.exception);
}

std::span<const GroupSet::Member> groups_of(const Cause& cause) noexcept {
    return cause.groups != nullptr ? std::span{cause.groups->members} : std::span<const GroupSet::Member>{};
}

std::vector<const GroupState*> groups_with_handles(const Cause& cause) {
    std::vector<const GroupState*> groups;
    for (const GroupSet::Member& member : groups_of(cause)) {
        if (!member.group->handles.expired()) {
            groups.push_back(member.group.get());
        }
    }
    return groups;
}

bool sees_data(Use use) noexcept { return use.mode() != AccessMode::overwrite; }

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
        cause->part = part;
        add_unseen(cause);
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
        if (cause != nullptr && use.writes()) {
            const auto make = [&] { return make_poison(cause, outcome.skipped_for, operation, use.variable()); };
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

// A program that never calls `wait_all` must not keep every error for ever. A cause that poisons nothing can
// only be reported by `wait_all` or by its groups, together with the earlier ones of those groups. So behind
// as many of those as a report lists, it is enough to count it.
void Failures::add_unseen(std::shared_ptr<Cause> cause) {
    std::vector<std::shared_ptr<Cause>> dropped;
    const std::lock_guard guard{mutex};
    const auto place = cause->place();
    for (const GroupSet::Member& member : groups_of(*cause)) {
        member.group->has_failed = true;
    }
    unseen_.emplace(place, std::move(cause));
    if (unseen_.size() < fold_size_) {
        return;
    }
    struct Kept {
        std::size_t count = 0;
        Cause* last = nullptr;
    };
    std::map<std::vector<const GroupState*>, Kept> kept_by_groups;
    for (auto entry = unseen_.begin(); entry != unseen_.end();) {
        const std::shared_ptr<Cause>& each = entry->second;
        if (each.use_count() == 1) {
            Kept& kept = kept_by_groups[groups_with_handles(*each)];
            if (kept.count > max_listed) {
                dropped.push_back(each);
                kept.last->folded += 1 + each->folded;
                entry = unseen_.erase(entry);
                continue;
            }
            kept = {kept.count + 1, each.get()};
        }
        ++entry;
    }
    fold_size_ = std::max(fold_size_, 2 * unseen_.size());
}

OpError Failures::error_for(const Poison& poison) {
    const std::string variable = variable_label(poison.variable, poison.variable_id);
    return Internals::error("cannot read " + variable + ": " + summary_of(*poison.cause) +
                                "\n  path: " + path_of(poison) + "\n  Fix the cause, then overwrite " + variable +
                                " or call clear_error on it.",
                            poison.cause, 0);
}

void Failures::mark_seen(const Poison& poison) noexcept {
    const std::lock_guard guard{mutex};
    unseen_.erase(poison.cause->place());  // The poison keeps the cause alive.
}

std::optional<OpError> Failures::take_unseen(Scope scope) {
    decltype(unseen_) taken;
    std::size_t total = 0;
    {
        const std::lock_guard guard{mutex};
        if (scope.group != nullptr && !scope.group->has_failed) {
            return std::nullopt;
        }
        for (auto entry = unseen_.begin(); entry != unseen_.end();) {
            const Cause& cause = *entry->second;
            if (scope.covers(cause.origin, cause.groups.get(), cause.joined)) {
                total += 1 + cause.folded;
                taken.insert(taken.end(), unseen_.extract(entry++));
            } else {
                ++entry;
            }
        }
    }
    if (taken.empty()) {
        return std::nullopt;
    }
    std::string message = summary_of(*taken.begin()->second);
    std::size_t listed = 0;
    for (auto entry = std::next(taken.begin()); entry != taken.end() && listed < max_listed; ++entry, ++listed) {
        message += "\n  also: " + summary_of(*entry->second);
    }
    if (total - 1 > listed) {
        message += "\n  and " + std::to_string(total - 1 - listed) + " more";
    }
    return Internals::error(message, taken.begin()->second, total - 1);
}

}  // namespace rwflow::detail
