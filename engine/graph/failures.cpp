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

bool is_earlier(const Cause& cause, const PoisonPtr& than) noexcept {
    return than == nullptr || cause.place() < than->cause->place();
}

}  // namespace

PoisonPtr Failures::find_poison(const Operation& operation) noexcept {
    PoisonPtr earliest;
    for (const Use use : operation.uses()) {
        const PoisonPtr& poison = use.variable().poison;
        if (use.mode() != AccessMode::overwrite && poison != nullptr && is_earlier(*poison->cause, earliest)) {
            earliest = poison;
        }
    }
    return earliest;
}

bool Failures::touches_poison(const Operation& operation) noexcept {
    if (!any_poison()) {
        return false;
    }
    const std::lock_guard guard{mutex};
    return std::ranges::any_of(operation.uses(), [](Use use) {
        return use.variable().poison != nullptr || use.variable().commute_poison != nullptr;
    });
}

void Failures::apply(const Operation& operation, const Outcome& outcome, std::uint32_t part) {
    std::shared_ptr<Cause> cause = outcome.skipped_for != nullptr ? outcome.skipped_for->cause : nullptr;
    if (outcome.error != nullptr) {
        cause = make_cause(operation, outcome.error);
        cause->part = part;
        add_unseen(cause);
    }
    if (operation.has(observer)) {
        return;
    }
    for (const Use use : operation.uses()) {
        Variable& variable = use.variable();
        PoisonPtr& slot = use.mode() == AccessMode::commute ? variable.commute_poison : variable.poison;
        const bool replaces = use.mode() == AccessMode::overwrite;
        if (cause != nullptr && use.writes() && (replaces || is_earlier(*cause, slot))) {
            set(slot, make_poison(cause, outcome.skipped_for, operation, variable));
        } else if (replaces && slot != nullptr) {
            set(slot, nullptr);
        }
    }
}

void Failures::end_commutes(Variable& variable) noexcept {
    if (variable.commute_poison != nullptr) {
        if (is_earlier(*variable.commute_poison->cause, variable.poison)) {
            set(variable.poison, variable.commute_poison);
        }
        set(variable.commute_poison, nullptr);
    }
}

void Failures::copy_poison(const Variable& from, Variable& to) noexcept {
    if (from.poison != nullptr) {
        set(to.poison, from.poison);
    }
}

void Failures::heal(Variable& variable) noexcept {
    if (variable.poison != nullptr) {
        set(variable.poison, nullptr);
    }
}

void Failures::set(PoisonPtr& slot, PoisonPtr poison) noexcept {
    const std::lock_guard guard{mutex};
    if ((slot == nullptr) != (poison == nullptr)) {
        poisoned_.fetch_add(poison != nullptr ? 1 : SIZE_MAX, std::memory_order_relaxed);
    }
    slot.swap(poison);  // The old one goes with the parameter, after the guard.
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
