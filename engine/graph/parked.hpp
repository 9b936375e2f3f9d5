// The operations that wait for one claim, as a pairing heap (Fredman, Sedgewick, Sleator and Tarjan, 1986).
//
// Its links are in the records, so parking allocates nothing. Joining two heaps takes one step, and taking the best
// operation takes logarithmic time on average. A heap is named by its best operation, and null is the empty one.
#pragma once

#include <tuple>
#include <utility>

#include "engine/graph/operation.hpp"

namespace rwflow::detail::parked {

inline Extras::Parking& links(const Operation& operation) noexcept { return operation.extras->parking; }

inline bool outranks(const Operation& one, const Operation& other) noexcept {
    return std::tie(links(one).rank, links(other).seq) > std::tie(links(other).rank, links(one).seq);
}

[[nodiscard]] inline Operation* join(Operation* one, Operation* other) noexcept {
    if (one == nullptr || other == nullptr) {
        return one != nullptr ? one : other;
    }
    if (outranks(*other, *one)) {
        std::swap(one, other);
    }
    links(*other).sibling = std::exchange(links(*one).child, other);
    return one;
}

/// Takes `best` out of its heap, and returns the heap that is left.
[[nodiscard]] inline Operation* without(Operation& best) noexcept {
    Operation* pairs = nullptr;
    for (Operation* next = std::exchange(links(best).child, nullptr); next != nullptr;) {
        Operation* const one = next;
        Operation* const other = links(*one).sibling;
        next = other != nullptr ? links(*other).sibling : nullptr;
        Operation* const pair = join(one, other);
        links(*pair).sibling = std::exchange(pairs, pair);
    }
    Operation* rest = nullptr;
    while (pairs != nullptr) {
        rest = join(rest, std::exchange(pairs, links(*pairs).sibling));
    }
    return rest;
}

/// Takes the heap apart, followers too, and returns its operations linked by `next`.
[[nodiscard]] inline Operation* dissolve(Operation& best) noexcept {
    Operation* last = &best;
    const auto append = [&](Operation* operation) {
        last = last->next = operation;
        last->next = nullptr;
    };
    best.next = nullptr;
    for (const Operation* each = &best; each != nullptr; each = each->next) {
        for (Operation* child = std::exchange(links(*each).child, nullptr); child != nullptr;
             child = links(*child).sibling) {
            append(child);
        }
        if (Operation* followers = std::exchange(links(*each).followers, nullptr)) {
            append(followers);
        }
    }
    return &best;
}

}  // namespace rwflow::detail::parked
