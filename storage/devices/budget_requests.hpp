// What the files of `Budget` share about requests.
#pragma once

#include "storage/devices/budget.hpp"

namespace rwflow::detail {

// After a free, so many requests that do not fit end the search. A review looks at all.
inline constexpr std::size_t quick_refusals = 4;

inline std::pair<std::uint64_t, std::uint64_t> key_of(const Request& request) noexcept {
    return {request.staging->operation->origin, request.staging->operation->seq};
}

inline bool is_late(const Request& request) noexcept {
    return request.staging->reservation != nullptr && request.staging->reservation->taking.late;
}

// The replicas that are not granted yet, each once.
template <class Visit>
void Budget::for_each_wanted(const Request& request, Visit&& visit) {
    const std::uint64_t mark = ++mark_;
    const auto offer = [&](Replica& replica) {
        if (!replica.granted.load(std::memory_order_relaxed) && replica.buffer.known_bytes() != 0 &&
            std::exchange(replica.mark, mark) != mark) {
            visit(replica);
        }
    };
    if (request.single != nullptr) {
        offer(*request.single);
        return;
    }
    for (const BufferUse& use : request.staging->uses) {
        if (!use.produces) {
            offer(*use.residency().replica_on(request.staging->device));
        }
    }
}

}  // namespace rwflow::detail
