#include "engine/observe/backlog.hpp"

#include <algorithm>
#include <unordered_set>

#include "engine/base/clocks.hpp"
#include "engine/base/units.hpp"
#include "engine/extension.hpp"

namespace rwflow::detail {
namespace {

constexpr std::size_t no_node = SIZE_MAX;
// A long path keeps so many operations at each end.
constexpr std::size_t kept_at_ends = 4;
constexpr std::size_t max_other_causes = 8;

std::string count_of(std::size_t count, const std::string& thing) {
    return std::to_string(count) + ' ' + thing + (count == 1 ? "" : "s");
}

std::string age_of(StartStamp stamp) {
    const std::uint64_t now = std::max(os::coarse_milliseconds(), stamp.milliseconds());
    return (stamp.exact() ? "" : "up to ") + duration_text(1e6 * static_cast<double>(now - stamp.milliseconds()));
}

bool is_shown(const Operation& operation) noexcept {
    return operation.kind == Kind::body || operation.kind == Kind::hold;
}

// ` through "x"`: a variable on which the two conflict.
std::string through(const Operation& later, const Operation& earlier) {
    std::unordered_multimap<std::uint64_t, Use> by_space;
    for (const Use use : earlier.uses()) {
        by_space.emplace(use.space(), use);
    }
    for (const Use use : later.uses()) {
        for (auto [other, last] = by_space.equal_range(use.space()); other != last; ++other) {
            if (conflict(other->second.mode(), use.mode(), false) && use.bytes().overlaps(other->second.bytes())) {
                return " through " + use.variable().label();
            }
        }
    }
    return "";
}

std::string claim_text(const Operation& operation, const Units* lacked) {
    for (const auto& resource : operation.extras->resources) {
        if (resource != nullptr && &resource->units == lacked) {
            return "needs " + (resource->name.empty() ? "an unnamed resource" : "resource " + quote(resource->name)) +
                   " (" + count_of(static_cast<std::size_t>(lacked->capacity), "unit") + "), held by";
        }
    }
    const auto uses = operation.uses();
    const auto use = std::ranges::find(uses, lacked, [](Use each) { return &each.commute_turn(); });
    return "needs its turn to commute on " + use->variable().label() + ", held by";
}

}  // namespace

// A GPU's `issue` steps are left out: its operations follow their predecessors too.
Backlog::Backlog(const Shards& shards, const std::vector<Blocked>& blocked, bool has_workers)
    : has_workers_{has_workers} {
    shards.for_each_live_backwards([&](const Operation& operation) {
        if (operation.kind != Kind::issue && !operation.ended()) {
            nodes_.push_back({&operation});
        }
        return true;
    });
    std::ranges::reverse(nodes_);
    for (const Node& node : nodes_) {
        index_.emplace(node.operation, index_.size());
    }
    for (std::size_t index = 0; index < nodes_.size(); ++index) {
        const Operation& operation = *nodes_[index].operation;
        operation.for_each_successor(operation.successor_count(), [&](auto successors) {
            for (const Operation* successor : successors) {
                if (const auto found = index_.find(successor); found != index_.end()) {
                    nodes_[found->second].awaited.push_back(index);
                }
            }
        });
        if (operation.kind == Kind::wait) {
            waits_.push_back(&operation);
        } else if (operation.has(claims) && operation.extras->claim == Extras::Claim::held) {
            for_each_claim(operation,
                           [&](const Units& units, const std::string&) { holders_[&units].push_back(index); });
        }
    }
    for (Node& node : nodes_) {
        classify(node);
    }
    for (const Blocked& each : blocked) {
        const auto waiter = index_.find(each.operation);
        const auto step = index_.find(each.step.operation);
        if (waiter != index_.end() && step != index_.end() && each.step.pending()) {
            nodes_[waiter->second].state = State::waits_in_body;
            nodes_[waiter->second].awaited = {step->second};
        }
    }
}

// Relaxed loads: each only picks the words.
void Backlog::classify(Node& node) {
    const Operation& operation = *node.operation;
    const std::uint64_t status = operation.status.load(std::memory_order_relaxed);
    if (operation.kind != Kind::body) {
        if (operation.kind == Kind::hold && node.awaited.empty()) {
            node.state = State::guard;
            node.stamp = {operation.held_since};
        }
        return;
    }
    const bool in_body = StartStamp{status}.valid();
    node.stamp = {in_body || !operation.has(has_extras) ? status
                                                        : operation.extras->started.load(std::memory_order_relaxed)};
    if (operation.starved.load(std::memory_order_relaxed) != 0) {
        node.state = State::starved;
    } else if (status == operation.seq) {
        node.state = State::unsettled;
    } else if (in_body || (node.stamp.valid() && operation.gpu() == nullptr)) {
        node.state = State::running;
    } else if (!node.awaited.empty()) {
        node.state = State::follows;
    } else if (operation.body->invoke == nullptr) {
        node.state = State::replaying;
    } else if (node.stamp.valid()) {
        node.state = State::on_device;
    } else {
        if (operation.has(claims) && operation.extras->claim == Extras::Claim::wanted) {
            for_each_claim(operation, [&](const Units& units, const std::string&) {
                node.lacked = node.lacked == nullptr && units.held == units.capacity ? &units : node.lacked;
            });
        }
        node.state = holders_.contains(node.lacked) ? State::parked : State::queued;
    }
}

/// Breadth first from the roots, to the causes: the operations that wait for no other.
class Backlog::Walk {
public:
    Walk(const Backlog& backlog, const std::vector<std::size_t>& roots)
        : came_from(backlog.nodes_.size(), no_node), backlog_{backlog}, seen_(backlog.nodes_.size()) {
        reach(roots, no_node);
        spread();
        dependencies = order.size();
        // Those that wait for a thread or for memory are held up by whatever has those.
        for (const std::size_t index : std::exchange(wanting_, {})) {
            const std::vector<std::size_t>& rivals = rivals_of(backlog_.nodes_[index]);
            rivals.empty() ? causes.push_back(index) : void();
            if (spread_lists_.insert(&rivals).second) {
                reach(rivals, index);
            }
        }
        spread();
    }

    std::vector<std::size_t> order;
    std::vector<std::size_t> came_from;
    std::vector<std::size_t> causes;
    std::size_t dependencies = 0;  // The first of `order`.

private:
    void reach(const std::vector<std::size_t>& nodes, std::size_t from) {
        for (const std::size_t index : nodes) {
            if (!seen_[index]) {
                seen_[index] = true;
                came_from[index] = from;
                order.push_back(index);
            }
        }
    }

    void spread() {
        for (; next_ < order.size(); ++next_) {
            const std::size_t index = order[next_];
            const Node& node = backlog_.nodes_[index];
            if (node.state == State::follows || node.state == State::waits_in_body) {
                reach(node.awaited, index);
            } else if (node.state == State::parked) {
                if (const auto& holders = backlog_.holders_.at(node.lacked); spread_lists_.insert(&holders).second) {
                    reach(holders, index);
                }
            } else {
                (node.state == State::queued || node.state == State::starved ? wanting_ : causes).push_back(index);
            }
        }
    }

    // For memory, all that are under way. For a thread, the bodies that run in the same lane.
    const std::vector<std::size_t>& rivals_of(const Node& node) {
        const auto lane_of = [](const Node& each) {
            return each.operation->gpu() != nullptr ? each.operation->device() : each.operation->has(blocking) ? 1 : 0;
        };
        const int lane = node.state == State::starved ? -1 : lane_of(node);
        const auto [entry, added] = rivals_.try_emplace(lane);
        for (std::size_t index = 0; added && index < backlog_.nodes_.size(); ++index) {
            const Node& other = backlog_.nodes_[index];
            if (lane < 0 ? other.state >= State::guard && other.state <= State::on_device
                         : other.state == State::running && (lane_of(other) == lane || !backlog_.has_workers_)) {
                entry->second.push_back(index);
            }
        }
        return entry->second;
    }

    const Backlog& backlog_;
    std::vector<bool> seen_;
    std::size_t next_ = 0;
    std::vector<std::size_t> wanting_;
    std::unordered_map<int, std::vector<std::size_t>> rivals_;
    std::unordered_set<const void*> spread_lists_;
};

// With `next`, the line goes on in that one's.
std::string Backlog::condition_of(const Node& node, const Node* next) const {
    const Operation& operation = *node.operation;
    const std::string subject = "operation " + operation.describe();
    const auto running = [&] {
        return subject + ", which has been running for " + age_of(node.stamp) +
               (has_workers_ ? " on worker " + std::to_string(node.stamp.worker()) : "");
    };
    switch (node.state) {
        case State::guard:
            return "the " + operation.describe() + " of " + operation.uses()[0].variable().label() +
                   ", which a thread has held for " + age_of(node.stamp);
        case State::unsettled:
            return subject + ", whose Completion has not been settled" +
                   (node.stamp.valid() ? " for " + age_of(node.stamp) : "");
        case State::running:
            return running();
        case State::replaying:
            return subject + ", which is a launch of captured operations. With a watchdog they are told apart";
        case State::on_device:
            return subject + ", whose work was issued " + age_of(node.stamp) + " ago and is not complete on the GPU";
        case State::waits_in_body: {
            const auto awaited = nodes_[node.awaited[0]].operation->uses();
            const bool is_suspended = nodes_[node.awaited[0]].operation->waiter.is_suspended;
            return (is_suspended
                        ? subject + ", which is suspended, and awaits"
                        : (node.stamp.valid() ? running() + ", and" : subject + ", which") + " waits in its body for") +
                   (awaited.empty() ? "" : " " + awaited[0].variable().label() + ", and so for");
        }
        case State::starved:
            return subject + ", which waits for memory within the byte budget" +
                   (next != nullptr ? ". Some may be freed after" : "");
        case State::parked:
            return subject + ", which " + claim_text(operation, node.lacked);
        case State::queued:
            return subject + ", which is ready" +
                   (next != nullptr ? ", and waits for a thread. One is taken by"
                    : has_workers_  ? ", and waits for a thread or for a copy"
                                    : ", and runs inside a later call of the engine");
        case State::follows:
            break;
    }
    return (operation.kind == Kind::hold ? "the " + operation.describe() : subject) + ", which waits" +
           (next != nullptr ? through(operation, *next->operation) : "") + " for";
}

Backlog::Account Backlog::account_for(const std::vector<std::size_t>& roots) const {
    Walk walk{*this, roots};
    const auto shown = [&](std::size_t index) { return is_shown(*nodes_[index].operation); };
    const auto last = std::find_if(walk.order.rbegin(), walk.order.rend(), shown);
    if (last == walk.order.rend()) {
        return {};
    }
    Account account;
    for (const std::size_t index : walk.order) {
        account.fingerprint += shown(index) ? nodes_[index].operation->seq * 0x9e3779b97f4a7c15U + 1 : 0;
    }
    // What has lasted longest is the likeliest to be stuck.
    std::ranges::stable_sort(walk.causes, {}, [&](std::size_t index) {
        return nodes_[index].stamp.valid() ? nodes_[index].stamp.milliseconds() : UINT64_MAX;
    });
    std::vector<const Node*> path;
    for (std::size_t at = walk.causes.empty() ? *last : walk.causes[0]; at != no_node; at = walk.came_from[at]) {
        shown(at) ? path.push_back(&nodes_[at]) : void();
    }
    std::ranges::reverse(path);

    const auto count = std::ranges::count_if(std::span{walk.order}.first(walk.dependencies), shown);
    account.text = "waits for " + count_of(static_cast<std::size_t>(count), "operation") + ':';
    for (std::size_t index = 0; index < path.size(); ++index) {
        if (index == kept_at_ends && path.size() > 2 * kept_at_ends + 1) {
            account.text += "\n  ... " + std::to_string(path.size() - 2 * kept_at_ends) + " more, and so for";
            index = path.size() - kept_at_ends;
        }
        account.text += "\n  " + condition_of(*path[index], index + 1 < path.size() ? path[index + 1] : nullptr);
    }
    account.text += walk.causes.empty() ? " one that has just ended, or one of those above" : "";
    account.text += walk.causes.size() > 1 ? "\nIt is also held up by:" : "";
    for (std::size_t index = 1; index < std::min(walk.causes.size(), 1 + max_other_causes); ++index) {
        account.text += "\n  " + condition_of(nodes_[walk.causes[index]], nullptr);
    }
    if (walk.causes.size() > 1 + max_other_causes) {
        account.text += "\n  and " + std::to_string(walk.causes.size() - 1 - max_other_causes) + " more";
    }
    return account;
}

Backlog::Account Backlog::of_records(std::span<const Ref> records) const {
    std::vector<std::size_t> roots;
    for (const Ref each : records) {
        if (const auto found = index_.find(each.operation); found != index_.end()) {
            roots.push_back(found->second);
        }
    }
    return account_for(roots);
}

// From those that nothing follows, so that the paths are whole. A host guard is no operation.
Backlog::Account Backlog::of_everything() const {
    std::vector<bool> followed(nodes_.size());
    std::vector<std::size_t> roots;
    for (std::size_t index = nodes_.size(); index-- > 0;) {
        const Node& node = nodes_[index];
        const bool is_body = node.operation->kind == Kind::body;
        if (is_body && !followed[index]) {
            roots.push_back(index);
        }
        if (node.state == State::follows && (is_body || followed[index])) {
            std::ranges::for_each(node.awaited, [&](std::size_t earlier) { followed[earlier] = true; });
        }
    }
    return account_for(roots);
}

Backlog::Account Backlog::of_wait(const Operation& step) const { return account_for({index_.at(&step)}); }

}  // namespace rwflow::detail
