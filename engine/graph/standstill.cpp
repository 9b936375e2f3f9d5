#include "engine/graph/standstill.hpp"

#include <algorithm>
#include <unordered_map>

namespace rwflow::detail {
namespace {

struct WaitState {
    bool follows = false;  // It has a pending predecessor.
    bool held = false;     // These two hold for the record itself, or for one that it depends on.
    bool active = false;
    bool waits = false;
    bool needed = false;
};

template <class Visit>
void visit_successors(const Operation& record, Visit&& visit) {
    record.for_each_successor(record.successor_count(), [&](auto all) { std::ranges::for_each(all, visit); });
}

}  // namespace

// Edges point forwards. So the first pass sees each record after its predecessors, and cannot miss the moment at which
// one ends and the next becomes ready.
Standstill find_standstill(std::span<const Blocked> waits, const Shards& shards,
                           const std::function<bool(const Operation&)>& is_held) {
    std::vector<const Operation*> newest_first;
    shards.for_each_live_backwards([&](const Operation& record) {
        newest_first.push_back(&record);
        return true;
    });
    std::unordered_map<const Operation*, WaitState> standings{newest_first.size()};
    std::vector<const Operation*> active;
    std::for_each(newest_first.rbegin(), newest_first.rend(), [&](const Operation* record) {
        if (record->ended()) {
            return;
        }
        WaitState& own = standings[record];
        if (is_held(*record)) {
            own.held = true;
        } else if (!own.follows) {
            own.active = true;
            active.push_back(record);
        }
        visit_successors(*record, [&](const Operation* successor) {
            WaitState& next = standings[successor];
            next = {true, next.held || own.held, next.active || own.active};
        });
    });

    Standstill found;
    for (const Blocked& wait : waits) {
        if (wait.step.pending()) {
            standings[wait.operation].waits |= standings[wait.step.operation].follows;
        }
    }
    for (const Operation* record : newest_first) {
        WaitState& own = standings[record];
        own.needed = record->kind == Kind::wait && own.held && !own.active;
        visit_successors(*record, [&](const Operation* successor) { own.needed |= standings[successor].needed; });
        if (own.needed && record->kind == Kind::body) {
            found.needed.push_back(record);
        }
    }
    for (const Operation* record : active) {
        if (!standings[record].waits && record->starved.load(std::memory_order_relaxed) == 0) {
            found.anything_moves = true;
            found.any_body_runs |= record->status.load(std::memory_order_relaxed) != record->seq;
        }
    }
    return found;
}

}  // namespace rwflow::detail
