// Messages between ranks, matched by key in whatever order they become ready. One thread at a time drives it.
//
// Note [Matching]
// MPI sees two tags. One carries a stream of records to each rank. A small message is a record. A large one is
// offered by a record; once its receive is ready too, the receiver posts it and answers "go". The sender posts in
// the order of those answers, which is the order of the receives, so MPI's own order matches them. Nothing that MPI
// has been given waits for an operation, and so no limit on requests can close a cycle.
//
// Note [Receiving in place]
// Ranks that each send a buffer and then receive into it would wait for ever: each receive follows that rank's send,
// which needs the next rank's receive. So a message that is held up by an unanswered offer of its own destination is
// pulled to the heap at once, and copied when its receive starts. An offer does that only for a receive earlier than
// any that it has helped, so a fast sender cannot fill the heap. A reply never needs it: its request has gone by then.
//
// Note [Breaking]
// A rank that finds divergence, or hears of it, tells all others, and sends no "go" after that. It fails its receives
// at once, but keeps each offer until that peer has told it too: a "go" may be on its way. So MPI finishes whatever
// it has been given, and no buffer is freed under it.
#pragma once

#include <atomic>
#include <deque>
#include <exception>

#include "engine/base/deadline.hpp"
#include "mpi/messages/fault.hpp"
#include "mpi/messages/ledger.hpp"

namespace rwflow::detail::net {

/// A message, and what both ranks must agree on at that point.
struct Address {
    Key key;
    std::uint64_t signature = 0;
};

/// The bytes of a `send` or a `receive`, and its place among those calls. Other messages have none, and `order` 0.
struct Spot {
    std::pair<std::uint64_t, std::size_t> start{};  // The id of the buffer's variable, and the offset.
    std::uint64_t order = 0;
};

class Exchange {
public:
    /// Gets null, or the error. It may be called before the call that takes it returns.
    using Done = std::function<void(std::exception_ptr error)>;

    Exchange(Wire& wire, Ledger& ledger, bool pruned);

    /// A sender makes one of these two calls. The bytes must stay until `done`.
    void offer(Address address, std::span<const std::byte> bytes, Done done, const Spot& spot = {});
    void offer_failure(Address address, const Fault& fault);
    /// An empty message, or the failure, without which that rank does not leave its call.
    void offer_verdict(Address address, const Fault* fault);
    /// A receiver makes one of these two. A failure of the sender comes as a `RankError`, and leaves the bytes alone.
    void accept(Address address, std::span<std::byte> bytes, Done done);
    void decline(Key key);
    /// Before those: until the sender has made its call.
    void await(Address address, Done done, const Spot& spot);

    /// Sends the ledger's entries on.
    void audit();
    /// Tells every rank what this one has pushed for it.
    void send_fence();
    /// Until every rank's fence of this epoch has come, and has passed.
    void await_fences(Done done);
    void break_off(const std::string& reason);
    /// This rank has no message pending, and will have none.
    void close();

    /// Returns whether anything has happened.
    bool poll();
    /// Whether it needs polls.
    [[nodiscard]] bool is_busy() const noexcept;
    /// Whether a verdict waits for room. Its rank is sure to make some, which it need not do for other records.
    [[nodiscard]] bool owes_verdict() const noexcept { return divergence() == nullptr && records_.has_due(); }
    /// Whether MPI is moving a large message, which some transports do only a little at each poll.
    [[nodiscard]] bool is_moving() const noexcept { return payloads_ > 0; }
    /// Whether all ranks have closed, and MPI has nothing left to do.
    [[nodiscard]] bool is_finished() const noexcept;
    /// Any thread may ask. Null unless the ranks have diverged.
    [[nodiscard]] const std::string* divergence() const noexcept {
        return broken_.load(std::memory_order_acquire) ? &reason_ : nullptr;
    }

private:
    struct Offer {
        std::span<const std::byte> bytes;
        Done done;
        Spot spot;
    };
    struct Want {
        enum class Kind : std::uint8_t { await, accept, decline };

        Kind kind = Kind::accept;
        std::uint64_t signature = 0;
        std::span<std::byte> bytes{};
        Done done{};
        Spot spot{};
    };
    struct Arrival {
        Record record;
        std::string body;
        Spot spot{};          // Once its receive has awaited it.
        bool pulled = false;  // An offer whose bytes are in `body`.
    };
    /// What is pending at one `Spot::start`, by `Spot::order`.
    struct Crossing {
        std::map<std::uint64_t, std::uint64_t> offers;  // To the earliest receive that each has helped.
        std::map<std::uint64_t, Key> arrivals;
    };
    struct Peer {
        std::size_t lent_bytes = 0;  // Data that it may still be keeping for its receives.
        std::size_t owed_bytes = 0;
        std::uint64_t fence_epoch = 0;
        std::string fence;
    };

    void read(const Record& record, std::string_view body);
    void want(Key key, Want wish);
    void match(Key key);
    void deliver(const Arrival& arrival, Want wish);
    void start_pulls();
    Offer take_offer(Key key);
    void serve(Key key);
    void relieve(const Spot& spot);
    void pull_early(Key key);
    void leave_crossing(const Spot& spot);
    void check_fences();
    void compare(std::string_view batch);
    [[nodiscard]] std::exception_ptr diverged() const;

    Wire& wire_;
    Ledger& ledger_;
    const bool pruned_;
    RecordStreams records_;
    std::vector<Peer> peers_;
    std::map<Key, Offer> offers_;
    std::map<Key, Want> wants_;
    std::map<Key, Arrival> arrivals_;
    std::map<decltype(Spot::start), Crossing> crossings_;
    int early_pulls_ = 0;
    std::deque<std::pair<Key, Want>> waiting_pulls_;
    int pulls_ = 0;
    int payloads_ = 0;  // Large sends and receives that MPI has.
    Done fences_done_;
    bool closed_ = false;
    int closed_peers_ = 0;
    Deadline next_audit_{};
    Deadline mismatch_due_ = never;
    int mismatched_peer_ = 0;
    std::string reason_;  // Set once, before `broken_`, whose release publishes it.
    std::atomic<bool> broken_{false};
};

}  // namespace rwflow::detail::net
