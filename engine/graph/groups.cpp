#include "engine/graph/groups.hpp"

#include <map>
#include <unordered_map>

#include "engine/graph/operation.hpp"

namespace rwflow::detail {
namespace {

// A shorter chain of sets is not worth shortening.
constexpr std::size_t short_chain_sets = 8;

constexpr auto member_link = [](Operation& record) -> ListLink<Operation>& { return record.extras->member; };

}  // namespace

// The sets that only this one keeps are taken apart in a loop, since a chain may be longer than the stack is deep.
GroupSet::~GroupSet() {
    if (groups_ == nullptr) {
        return;
    }
    std::shared_ptr<const GroupSet> outer;
    {
        const std::lock_guard guard{groups_->lock};
        remove_from_list(std::as_const(*this), among_nested);
        set_outer(outer);
    }
    while (outer.use_count() == 1 && outer->groups_ != nullptr) {
        std::shared_ptr<const GroupSet> next;
        {
            const std::lock_guard guard{groups_->lock};
            outer->set_outer(next);
        }
        outer = std::move(next);
    }
}

// Gives the former one back in `outer`, for the caller to drop without the lock.
void GroupSet::set_outer(std::shared_ptr<const GroupSet>& outer) const noexcept {
    remove_from_list(*this, among_inner);
    outer_.swap(outer);
    if (outer_ != nullptr) {
        add_to_list(outer_->inner_, *this, among_inner);
    }
}

void GroupSet::add_record(Operation& record) const noexcept {
    const std::lock_guard guard{records_lock_};
    add_to_list(records_, record, member_link);
}

void GroupSet::remove_record(Operation& record) const noexcept {
    const std::lock_guard guard{records_lock_};
    remove_from_list(record, member_link);
}

std::shared_ptr<const GroupSet> make_group(std::weak_ptr<Core> core, std::string_view name) {
    const auto state = std::make_shared<GroupState>();
    // The handles have a count of their own, apart from the operations and errors that share the state.
    const auto handles = std::make_shared<std::shared_ptr<GroupState>>(state);
    state->core = std::move(core);
    state->name = name;
    state->handles = handles;
    return {handles, state.get()};
}

Membership Groups::join(const GroupSet* own, Membership around) {
    const GroupSet* inherited = around.groups.get();
    if (inherited == nullptr) {
        return {own != nullptr ? own->shared_from_this() : nullptr};
    }
    if (own == nullptr || &own->first() == &inherited->first()) {
        return around;
    }
    auto made = std::make_shared<GroupSet>(own->first());
    made->groups_ = this;
    made->keeper_ = own->shared_from_this();
    made->outer_joined_ = around.joined;
    const GroupSet& set = *made;
    Membership membership{std::move(made)};
    std::shared_ptr<const GroupSet> outer = around.groups;
    std::vector<std::shared_ptr<const GroupSet>> chain;

    const std::lock_guard guard{lock};
    set.set_outer(outer);
    add_to_list(own->first().nested, set, GroupSet::among_nested);
    set.depth_ = inherited->depth_ + 1;
    const GroupState* cancelled = own->first_cancelled();
    if (cancelled = cancelled != nullptr ? cancelled : inherited->first_cancelled(); cancelled != nullptr) {
        set.cancelled_keeper_ = cancelled->shared_from_this();
        set.cancelled_.store(cancelled, std::memory_order_release);
    }
    credit_ += 2;
    if (set.depth_ > short_chain_sets && credit_ > 0) {
        shorten_chain(membership.groups, chain);
    }
    return membership;
}

// `chain` keeps the sets until the lock is let go. Of two with one group the outer stays, since that joined earlier.
// A cancellation needs no link: the sets below are marked already, and pass the mark on.
void Groups::shorten_chain(const std::shared_ptr<const GroupSet>& innermost,
                           std::vector<std::shared_ptr<const GroupSet>>& chain) {
    for (const auto* set = &innermost; *set != nullptr; set = &(*set)->outer_) {
        chain.push_back(*set);
    }
    credit_ -= std::ssize(chain);
    const std::uint64_t mark = ++mark_;
    std::shared_ptr<const GroupSet> kept;
    std::uint64_t kept_joined = 0;
    for (std::size_t index = chain.size(); index-- > 0;) {
        const GroupSet& set = *chain[index];
        if (set.outer_ != kept) {
            std::shared_ptr<const GroupSet> outer = kept;
            set.set_outer(outer);
            set.outer_joined_ = kept_joined;
        }
        set.depth_ = kept != nullptr ? kept->depth_ + 1 : 1;
        if (index != 0 && !set.first().handles.expired() && std::exchange(set.first().mark_, mark) != mark) {
            kept = chain[index];
            kept_joined = chain[index - 1]->outer_joined_;
        }
    }
}

// Below a set that is marked, all are. So each set is marked once, however many groups around it are cancelled.
void Groups::cancel(GroupState& group) noexcept {
    const std::lock_guard guard{lock};
    if (group.cancelled.load(std::memory_order_relaxed)) {
        return;
    }
    const GroupSet* to_visit = nullptr;
    const auto mark = [&](const GroupSet& set) {
        if (set.cancelled_keeper_ == nullptr) {
            set.cancelled_keeper_ = group.weak_from_this().lock();
            set.cancelled_.store(&group, std::memory_order_release);
            set.next_to_visit_ = std::exchange(to_visit, &set);
        }
    };
    for (const GroupSet* set = group.nested; set != nullptr; set = set->among_nested_.next) {
        mark(*set);
    }
    group.next_to_visit_ = std::exchange(to_visit, &group);
    while (to_visit != nullptr) {
        const GroupSet& set = *std::exchange(to_visit, to_visit->next_to_visit_);
        for (const GroupSet* inner = set.inner_; inner != nullptr; inner = inner->among_inner_.next) {
            mark(*inner);
        }
    }
    group.cancelled.store(true, std::memory_order_release);
}

std::vector<std::size_t> Groups::classify(std::span<const GroupSet* const> sets) {
    std::unordered_map<const GroupSet*, std::size_t> known{{nullptr, 0}};
    std::map<std::pair<std::size_t, const GroupState*>, std::size_t> numbers;  // By the outer number and the group.
    std::vector<const GroupSet*> unknown;
    std::vector<std::size_t> found;
    found.reserve(sets.size());
    const std::lock_guard guard{lock};
    for (const GroupSet* set : sets) {
        for (; !known.contains(set); set = set->outer_.get()) {
            unknown.push_back(set);
        }
        std::size_t number = known[set];
        for (; !unknown.empty(); unknown.pop_back()) {
            if (const GroupState& group = unknown.back()->first(); !group.handles.expired()) {
                number = numbers.try_emplace({number, &group}, numbers.size() + 1).first->second;
            }
            known[unknown.back()] = number;
        }
        found.push_back(number);
    }
    return found;
}

}  // namespace rwflow::detail
