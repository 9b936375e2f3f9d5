// Who may take memory on one device, and when.
//
// Note [Granting out of order]
// The timeline lists what pending operations will take and what dropped buffers will free, in push order. What
// is held now, plus the events up to a taking, is what a serial run would hold there. Granting an operation early
// raises that level at every earlier taking, so it is granted only if all of those still fit. The earliest
// operation therefore needs no more room than it has in the serial run, and gets it when the frees before it have
// happened: no grant starves an earlier operation.
//
// Note [Giving up]
// A request that cannot be granted waits as long as something may still free memory, which the graph tells
// (`find_outlook`). Only the earliest is judged, since its failure lets others run. The engine cannot see through
// a `Completion`: a request waits for those without end if the serial run fits, and otherwise for a while.
#pragma once

#include <exception>
#include <map>
#include <set>
#include <vector>

#include "engine/extension.hpp"
#include "storage/residency/staging.hpp"

namespace rwflow::detail {

/// An operation's wish for memory: for all its buffers before it starts, or for one from inside its body.
struct Request {
    enum class State : std::uint8_t { open, waiting, granted, refused };

    Staging* staging = nullptr;
    Replica* single = nullptr;
    Signal* signal = nullptr;  // With `single`: the body sleeps on it.
    /// The budget has agreed but the resource has not, when there had been so many frees.
    std::optional<std::uint64_t> exhausted_at{};

    State state = State::open;
    std::exception_ptr error{};
    std::uint64_t horizon = 0;
    Clock::time_point next_review{};
    Clock::time_point held_up_since{};
    bool warned = false;
    bool woken_late = false;
};

/// An operation's place in the timeline.
struct Reservation {
    std::uint64_t number = 0;
    Timeline::Event taking{};
    Request request{};
};

/// How many bytes the replicas hold, with `other_bytes`, and which are the largest.
std::string describe_use(std::vector<const Replica*> live, std::size_t other_bytes = 0);

/// The storage's lock guards a budget.
class Budget {
public:
    /// A limit of 0 is none.
    Budget(Core& core, std::size_t limit_bytes, std::string device_label);

    /// Blocks below this size may come from the host's pool without the budget's knowledge, if there is no limit.
    static constexpr std::size_t always_counted_bytes = std::size_t{16} << 20;
    /// Names that pool, for the sum in messages. Its resource must be ours, since the storage's lock is held then.
    void share_with(const Pool& pool) noexcept { shared_pool_ = &pool; }

    [[nodiscard]] bool limited() const noexcept { return limit_bytes_ != SIZE_MAX; }
    [[nodiscard]] bool has_waiting() const noexcept { return !waiting_.empty(); }
    [[nodiscard]] std::uint64_t frees() const noexcept { return frees_; }

    /// `plan` is for the push; `forget` for when the operation has ended or the push has failed.
    void plan(Staging& staging);
    void forget(Staging& staging) noexcept;
    /// The last handle of the replica's buffer is gone.
    void expect_free(Replica& replica) noexcept;
    /// The replica's block, if it had one, is back in the pool.
    void release(Replica& replica) noexcept;
    /// A block that this budget has not counted is back in the pool.
    void note_free() noexcept;
    /// An object that owned so much now owns so much. This may take the level past the limit.
    void recount_objects(std::size_t before_bytes, std::size_t after_bytes) noexcept;

    /// Grants the request, refuses it, or leaves it waiting. Later, a request that waits is woken: its signal is
    /// raised, or its operation submitted again.
    void submit(Request& request);
    /// For a block that no plan has: grants it if there is room now. Returns whether it is granted.
    bool grant_now(Replica& replica) noexcept;
    /// Whether granting the replica would leave room for all that is planned.
    [[nodiscard]] bool has_room_to_spare(const Replica& replica) const noexcept;
    /// The error for a replica that this budget or the resource has refused.
    [[nodiscard]] OutOfMemory refusal_of(Replica& replica);
    /// Takes back a request that waits, and refuses it.
    void withdraw(Request& request) noexcept;
    /// Judges the earliest request, if it is time to. Returns whether there is a verdict.
    bool review(std::string& warning);

    void recover_in_child() noexcept;

private:
    using Key = std::pair<std::uint64_t, std::uint64_t>;

    template <class Visit>
    void for_each_wanted(const Request& request, Visit&& visit);
    Wide wanted_bytes(const Request& request);
    [[nodiscard]] std::size_t planned_bytes(const Replica& replica) const noexcept;
    void replan(Replica& replica) noexcept;
    Timeline::Summary before(const Request& request);
    bool may_grant(const Request& request, bool in_order);
    bool serial_run_fits(const Request& request);
    void grant(Request& request) noexcept;
    void grant(Replica& replica) noexcept;
    void refuse(Request& request) noexcept;
    void unlist(Request& request) noexcept;
    void wake(Request& request) noexcept;
    void note_start(Request& request) noexcept;
    void grant_waiting(std::size_t most_refusals) noexcept;
    bool judge(Request& request, std::string& warning);
    std::string explain(const Request& request);

    Core& core_;
    const std::size_t limit_bytes_;
    const std::string device_label_;
    const Pool* shared_pool_ = nullptr;
    Wide held_bytes_ = 0;
    Wide object_bytes_ = 0;  // A part of `held_bytes_`.
    std::uint64_t frees_ = 0;
    std::uint64_t mark_ = 0;
    std::uint64_t reservations_ = 0;
    std::uint64_t reservations_at_fork_ = 0;
    Clock::time_point next_search_;
    std::vector<Replica*> granted_;
    Timeline timeline_;
    std::multimap<Key, Request*> waiting_;  // By origin, then push order: what an earlier body waits for is first.
    std::multiset<Key> waiting_bodies_;
    int woken_late_ = 0;  // Producers of unknown size that were woken, and have not asked for theirs yet.
};

}  // namespace rwflow::detail
