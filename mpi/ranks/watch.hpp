// How the end of an operation reaches other ranks.
//
// Note [Errors across ranks]
// The engine skips a send whose buffer is poisoned, but the receiver must hear of it. So each closure owns a `Watch`,
// whose end sees that the body has not succeeded. It then pushes a reader of a variable that only this operation
// writes, and so gets the error.
//
// The engine would choose among causes by the order of its own pushes, where one from another rank stands at its
// receive. So each version of a distributed buffer also has a `Taint`, with the cause's place in the sequence that all
// ranks share. Its writer's watch sets it before that operation ends, and so before any reader's watch looks at it.
// For the same reason the engine is told that the failure of a distributed operation is seen, and `Rank` keeps it for
// `wait_all`.
#pragma once

#include <rwflow/mpi/detail/pushing.hpp>

#include "mpi/messages/exchange.hpp"

namespace rwflow::detail::net {

struct Taint {
    /// Keeps the earlier.
    void merge(const Taint& other) {
        if (other.number != 0 && (number == 0 || other.number < number)) {
            *this = other;
        }
    }

    std::uint64_t number = 0;  // 0: none.
    FaultPtr relayed;          // Null for a cause on this rank, which the engine knows.
};

struct Watch {
    /// For the body of a transfer: what ends it. From then on the exchange answers for it.
    Exchange::Done start(Completion completion);

    Rank& rank;
    Var flag;
    std::uint64_t number = 0;
    bool distributed = false;
    std::vector<std::shared_ptr<Taint>> inputs{};
    std::vector<std::shared_ptr<Taint>> outputs{};
    /// Tells the other ranks, if the body of a transfer has not run.
    std::function<void(Exchange&, const Fault&)> excuse{};

    Completion done{};
    bool succeeded = false;
    FaultPtr relayed{};
};

}  // namespace rwflow::detail::net
