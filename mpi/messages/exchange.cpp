#include "mpi/messages/exchange.hpp"

#include <algorithm>

namespace rwflow::detail::net {

Exchange::Exchange(Wire& wire, Ledger& ledger, bool pruned, std::function<Stance()> ask_engine)
    : wire_{wire},
      ledger_{ledger},
      pruned_{pruned},
      ask_engine_{std::move(ask_engine)},
      records_{wire, [this](const Record& record, std::string_view body) { read(record, body); }},
      lookout_{*this, records_, wire.rank(), wire.size()},
      peers_(wire.size()) {}

std::exception_ptr Exchange::diverged() const { return std::make_exception_ptr(mpi::Diverged{reason_}); }

void Exchange::offer(Address address, std::span<const std::byte> bytes, Done done) {
    std::size_t& lent_bytes = peers_[address.key.peer].lent_bytes;
    if (divergence() != nullptr) {
        done(diverged());
    } else if (bytes.empty() || (bytes.size() <= tuning::inline_bytes && lent_bytes < tuning::credit_bytes)) {
        lent_bytes += sizeof(Record) + bytes.size();
        records_.write({Record::Type::data, address.key, address.signature, bytes.size()}, as_text(bytes));
        done(nullptr);
    } else {
        records_.write({Record::Type::offer, address.key, address.signature, bytes.size()});
        offers_.emplace(address.key, Offer{bytes, std::move(done)});
        if (address.key.is_plain()) {
            offers_moved_ = offered_bytes_ == 0 ? Clock::now() : offers_moved_;
            offered_bytes_ += bytes.size();
        }
    }
}

void Exchange::offer_failure(Address address, const Fault& fault) {
    records_.write({Record::Type::failure, address.key, address.signature}, fault.encode());
}

void Exchange::offer_verdict(Address address, const Fault* fault) {
    fault != nullptr ? offer_failure(address, *fault) : offer(address, {}, [](const std::exception_ptr&) {});
    records_.make_due(address.key.peer);
}

void Exchange::accept(Address address, std::span<std::byte> bytes, Done done) {
    want(address.key, {Want::Kind::accept, address.signature, bytes, std::move(done)});
}

void Exchange::decline(Key key) { want(key, {Want::Kind::decline}); }

void Exchange::await(Address address, Done done) {
    want(address.key, {Want::Kind::await, address.signature, {}, std::move(done)});
}

void Exchange::want(Key key, Want wish) {
    if (divergence() == nullptr) {
        wants_.emplace(key, std::move(wish));
        match(key);
    } else if (wish.done) {
        wish.done(diverged());
    }
}

void Exchange::match(Key key) {
    const auto wanted = wants_.find(key);
    const auto arrived = wanted != wants_.end() ? arrivals_.find(key) : arrivals_.end();
    if (arrived == arrivals_.end()) {
        return;
    }
    const Want::Kind kind = wanted->second.kind;
    if (kind != Want::Kind::decline && wanted->second.signature != arrived->second.record.signature) {
        const bool ring_will_tell = !pruned_ || key.channel != Key::versions;
        mismatch_due_ = std::min(mismatch_due_, ring_will_tell ? Clock::now() + tuning::mismatch_patience : Deadline{});
        mismatched_peer_ = key.peer;
        next_audit_ = {};
        return;
    }
    Want wish = std::move(wants_.extract(wanted).mapped());
    if (kind == Want::Kind::await) {
        arrived->second.awaited = true;
        awaited_offers_ += key.is_plain() && arrived->second.is_unanswered() ? 1 : 0;
        wish.done(nullptr);
    } else {
        deliver(take_arrival(key), std::move(wish));
    }
}

void Exchange::deliver(const Arrival& arrival, Want wish) {
    const Record& record = arrival.record;
    const bool fits = wish.kind == Want::Kind::accept && record.size_bytes == wish.bytes.size();
    if (record.type == Record::Type::data) {
        std::size_t& owed_bytes = peers_[record.key.peer].owed_bytes;
        if ((owed_bytes += sizeof(Record) + record.size_bytes) >= tuning::credit_bytes / 4) {
            records_.write({Record::Type::credit, record.key, 0, std::exchange(owed_bytes, 0)});
        }
    } else if (arrival.pulled) {
        held_bytes_ -= record.size_bytes;
        granted_bytes_ = held_bytes_ != 0 ? granted_bytes_ : 0;
    } else if (record.type == Record::Type::offer && !fits) {
        records_.write({Record::Type::declined, record.key});
    }
    if (wish.kind == Want::Kind::decline) {
        return;
    }
    if (record.type == Record::Type::failure) {
        wish.done(Fault::exception(Fault::decode(arrival.body)));
    } else if (!fits) {
        wish.done(std::make_exception_ptr(std::invalid_argument{
            "rank " + std::to_string(record.key.peer) + " has sent " + std::to_string(record.size_bytes) +
            " bytes, and the buffer has " + std::to_string(wish.bytes.size()) + ". Give both the same size."}));
    } else if (record.type == Record::Type::data || arrival.pulled) {
        std::ranges::copy(std::as_bytes(std::span{arrival.body}), wish.bytes.begin());
        wish.done(nullptr);
    } else {
        waiting_pulls_.emplace_back(record.key, std::move(wish));
        start_pulls();
    }
}

void Exchange::start_pulls() {
    for (; pulls_ < tuning::pulls_in_flight && !waiting_pulls_.empty(); waiting_pulls_.pop_front()) {
        auto& [key, wish] = waiting_pulls_.front();
        ++pulls_;
        ++payloads_;
        wire_.receive(key.peer, Wire::Tag::payload, wish.bytes, [this, done = std::move(wish.done)](int, std::size_t) {
            --pulls_;
            --payloads_;
            start_pulls();
            done(nullptr);
        });
        records_.write({Record::Type::go, key});
    }
}

Exchange::Arrival Exchange::take_arrival(Key key) {
    Arrival arrival = std::move(arrivals_.extract(key).mapped());
    unanswered_.erase(arrival.place);
    awaited_offers_ -= arrival.awaited && key.is_plain() && arrival.is_unanswered() ? 1 : 0;
    return arrival;
}

Exchange::Offer Exchange::take_offer(Key key) {
    Offer offered = std::move(offers_.extract(key).mapped());
    if (key.is_plain()) {
        offered_bytes_ -= offered.bytes.size();
        offers_moved_ = Clock::now();
    }
    return offered;
}

void Exchange::serve(Key key) {
    Offer offered = take_offer(key);
    ++payloads_;
    wire_.send(key.peer, Wire::Tag::payload, offered.bytes, [this, done = std::move(offered.done)](int, std::size_t) {
        --payloads_;
        done(nullptr);
    });
}

void Exchange::read(const Record& record, std::string_view body) {
    Peer& peer = peers_[record.key.peer];
    switch (record.type) {
        case Record::Type::data:
        case Record::Type::offer:
        case Record::Type::failure:
            if (divergence() == nullptr) {
                Arrival& arrival = arrivals_.emplace(record.key, Arrival{record, std::string{body}}).first->second;
                if (arrival.is_unanswered()) {
                    arrival.place = records_.counted();
                    arrival.since = Clock::now();
                    if (record.key.is_plain()) {
                        unanswered_.emplace(arrival.place, record.key);
                    }
                }
                match(record.key);
            }
            break;
        case Record::Type::go:
            serve(record.key);
            break;
        case Record::Type::declined:  // The receiver reports why.
            take_offer(record.key).done(nullptr);
            break;
        case Record::Type::credit:
            peer.lent_bytes -= record.size_bytes;
            break;
        case Record::Type::calls:
            compare(body);
            break;
        case Record::Type::fence:
            peer.fence_epoch = record.key.index;
            peer.fence = body;
            if (fences_done_) {
                check_fences();
            }
            break;
        case Record::Type::broken:
            break_off(std::string{body});
            for (auto entry = offers_.begin(); entry != offers_.end();) {
                if (const auto each = entry++; each->first.peer == record.key.peer) {
                    take_offer(each->first).done(diverged());
                }
            }
            break;
        case Record::Type::probe:
        case Record::Type::take_in:
            lookout_.read(record, body);
            break;
        case Record::Type::last:
            ++closed_peers_;
            break;
    }
}

void Exchange::compare(std::string_view batch) {
    if (const auto difference = divergence() == nullptr ? ledger_.compare(batch) : std::nullopt) {
        break_off(*difference);
    }
}

void Exchange::audit() {
    if (const std::string batch = ledger_.take_batch(); !batch.empty()) {
        records_.write({Record::Type::calls, {(wire_.rank() + 1) % wire_.size()}}, batch);
        compare({});
    }
}

void Exchange::send_fence() {
    for (int peer = 0; peer < wire_.size(); ++peer) {
        records_.write({Record::Type::fence, {peer, 0, ledger_.epoch()}}, ledger_.fence_for(peer));
    }
}

void Exchange::await_fences(Done done) {
    if (divergence() != nullptr) {
        done(diverged());
        return;
    }
    fences_done_ = std::move(done);
    check_fences();
}

void Exchange::check_fences() {
    const std::uint64_t epoch = ledger_.epoch();
    const bool all_here = std::ranges::all_of(peers_, [&](const Peer& peer) { return peer.fence_epoch == epoch; });
    if (!all_here && !has_passed(next_audit_)) {
        return;
    }
    for (int peer = 0; peer < wire_.size(); ++peer) {
        if (const auto difference = ledger_.check_fence(peer, peers_[peer].fence_epoch, peers_[peer].fence)) {
            break_off(*difference);
            return;
        }
    }
    // An early pull may outlast a receive that has failed, and the next epoch uses its key again.
    if (all_here && fences_done_ && early_pulls_ == 0) {
        std::exchange(fences_done_, nullptr)(nullptr);
    }
}

void Exchange::break_off(const std::string& reason) {
    if (divergence() != nullptr) {
        return;
    }
    reason_ = reason;
    broken_.store(true, std::memory_order_release);
    mismatch_due_ = never;
    for (int peer = 0; peer < wire_.size(); ++peer) {
        records_.write({Record::Type::broken, {peer}}, reason_);
    }
    arrivals_.clear();
    unanswered_.clear();
    awaited_offers_ = 0;
    for (const auto& [key, wish] : std::exchange(wants_, {})) {
        if (wish.done) {
            wish.done(diverged());
        }
    }
    for (const auto& [key, wish] : std::exchange(waiting_pulls_, {})) {
        wish.done(diverged());
    }
    if (fences_done_) {
        std::exchange(fences_done_, nullptr)(diverged());
    }
}

void Exchange::close() {
    closed_ = true;
    for (int peer = 0; peer < wire_.size(); ++peer) {
        records_.write({Record::Type::last, {peer}});
    }
}

bool Exchange::poll(bool has_idle_worker) {
    const auto start = Clock::now();
    if (start >= next_audit_ && divergence() == nullptr) {
        audit();
        check_fences();
        next_audit_ = start + tuning::audit_period;
    }
    if (start >= mismatch_due_) {
        break_off("the ranks have diverged: rank " + std::to_string(wire_.rank()) + " has got a message from rank " +
                  std::to_string(mismatched_peer_) + " for another call or buffer than it expects" +
                  (pruned_ ? ". One of them has left out a push that concerns it."
                           : ". Every rank must make the same calls in the same order."));
    }
    records_.flush();
    const bool completed = wire_.poll();
    if (!completed) {
        relieve(start, has_idle_worker);
    }
    lookout_.look(start, moves(), !offers_.empty() || !wants_.empty() || fences_done_);
    records_.flush();
    return completed || (payloads_ > 0 && Clock::now() - start > tuning::working_poll);
}

// The wire always has one request, which listens for records.
bool Exchange::is_busy() const noexcept {
    return wire_.open_requests() > 1 || records_.has_unsent() || !offers_.empty() || !wants_.empty() || fences_done_ ||
           closed_ || awaited_offers_ > 0;
}

bool Exchange::is_finished() const noexcept {
    return closed_ && closed_peers_ == wire_.size() && wire_.open_requests() == 1 && !records_.has_unsent();
}

}  // namespace rwflow::detail::net
