// The part of `Exchange` that keeps ranks from waiting for each other for ever.
//
// Note [Taking offers in]
// A send of a large message lasts until its receive starts, which may in turn wait for a send: of the same bytes, for
// one. So a rank may pull an offered message to the heap, and copy it when its receive starts. That is always right,
// but a fast sender must not fill the heap. So there is an allowance:
// 1. A rank whose own sends are unanswered may hold as much as they offer, or `early_bytes`. That needs no other
//    rank's word, and so is quick.
// 2. At a standstill (Note [Finding a standstill]) it takes at least one more, and may hold twice as much as it does.
//    That ends when it holds nothing.
#include <algorithm>

#include "mpi/messages/exchange.hpp"

namespace rwflow::detail::net {
namespace {

std::string describe_message(Key key) {
    const std::string from = " from rank " + std::to_string(key.peer);
    if (key.is_plain()) {
        return "a message" + from + " with tag " + std::to_string(key.channel);
    }
    return (key.channel == Key::versions ? "a distributed buffer" : "a collective or a wait") + from;
}

}  // namespace

void Exchange::relieve(Clock::time_point now, bool has_idle_worker) {
    const std::size_t allowed_bytes =
        std::max(granted_bytes_, offered_bytes_ != 0 ? std::max(offered_bytes_, tuning::early_bytes) : 0);
    while (allowed_bytes != 0 && !unanswered_.empty()) {
        const Key key = unanswered_.begin()->second;
        const Arrival& arrival = arrivals_.at(key);
        const std::size_t size_bytes = arrival.record.size_bytes;
        const Clock::duration patience = (has_idle_worker ? tuning::early_patience : tuning::busy_early_patience) +
                                         std::chrono::nanoseconds{size_bytes / tuning::early_bytes_per_nanosecond};
        if (held_bytes_ + size_bytes > allowed_bytes || now < std::max(arrival.since, offers_moved_) + patience) {
            return;
        }
        if (!pull_early(key)) {
            unanswered_.erase(unanswered_.begin());  // Only a standstill tries again.
        }
    }
}

void Exchange::take_in(bool only_for_now, const std::vector<int>& from) {
    std::vector<const Arrival*> offers;
    for (const auto& [key, arrival] : arrivals_) {
        if (arrival.is_unanswered() && (!only_for_now || arrival.is_for_now()) &&
            std::ranges::binary_search(from, key.peer)) {
            offers.push_back(&arrival);
        }
    }
    // Distributed buffers alone never stand still, so their copies come last.
    std::ranges::sort(offers, {}, [](const Arrival* each) {
        return std::tuple{each->record.key.channel == Key::versions, !each->is_for_now(), each->place};
    });
    granted_bytes_ = std::max(2 * held_bytes_, tuning::early_bytes);
    for (bool first = true; const Arrival* offer : offers) {
        const Record record = offer->record;
        if (!std::exchange(first, false) && held_bytes_ + record.size_bytes > granted_bytes_) {
            return;
        }
        if (!pull_early(record.key)) {
            break_off("rank " + std::to_string(wire_.rank()) + " has no memory to keep " +
                      std::to_string(record.size_bytes) + " bytes from rank " + std::to_string(record.key.peer) +
                      " until its receive can start. Receive earlier, or into a buffer that it is not sending.");
            return;
        }
    }
}

bool Exchange::pull_early(Key key) {
    std::string room;
    try {
        room.resize(arrivals_.at(key).record.size_bytes);
    } catch (const std::bad_alloc&) {
        return false;
    }
    const auto arrival = std::make_shared<Arrival>(take_arrival(key));
    arrival->body = std::move(room);
    arrival->pulled = true;
    held_bytes_ += arrival->body.size();
    ++early_pulls_;
    const auto arrive = [this, key, arrival](const std::exception_ptr&) {
        --early_pulls_;
        if (divergence() == nullptr) {
            arrivals_.emplace(key, std::move(*arrival));
            match(key);
        }
    };
    waiting_pulls_.emplace_back(key, Want{.bytes = std::as_writable_bytes(std::span{arrival->body}), .done = arrive});
    start_pulls();
    return true;
}

bool Exchange::moves() const noexcept { return payloads_ > 0 || mismatch_due_ != never || divergence() != nullptr; }

Stance Exchange::stance() { return moves() ? Stance::moving : ask_engine_(); }

void Exchange::describe(Report& report) const {
    for (const auto& [key, wish] : wants_) {  // The last is a plain message, if there is one from that rank.
        if (wish.kind != Want::Kind::decline) {
            report.links[key.peer].awaited = true;
            report.wish = key.is_plain() || report.wish.empty() ? describe_message(key) : report.wish;
        }
    }
    for (const auto& [key, offered] : offers_) {
        report.links[key.peer].awaited = true;
    }
    for (const auto& [key, arrival] : arrivals_) {
        report.links[key.peer].offers_any |= arrival.is_unanswered();
        report.links[key.peer].offers_for_now |= arrival.is_unanswered() && arrival.is_for_now();
    }
    const std::uint64_t epoch = ledger_.epoch();
    for (Link& link : report.links) {
        link.awaited |= fences_done_ && peers_[link.peer].fence_epoch != epoch;
    }
    if (report.wish.empty()) {
        report.wish = fences_done_ ? "the others in wait_all" : "its own operations";
    }
}

}  // namespace rwflow::detail::net
