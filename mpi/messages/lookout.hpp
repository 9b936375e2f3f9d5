// Finds ranks that wait for each other.
//
// Note [Finding a standstill]
// A rank is still if its engine can end nothing and MPI moves none of its messages. Once it has been so for a while, it
// sends a probe to a rank that it waits for. A still rank adds its report, and passes the probe to a rank that a report
// waits for and that has given none. Any other rank sends it back. So a probe that runs out of ranks has a set that
// waits only for its own members.
//
// The reports are from different moments, so each counts the records to and from every peer. Take the first member to
// move after its report. A record from another member has woken it. If the counts agree, that was sent after the
// sender's report, and so the sender had moved earlier. So if they agree, no member moves until a pusher does.
//
// Members that have unanswered offers from others are then told to take some in. If there are none, and no pusher can
// go on, the ranks wait in a cycle.
#pragma once

#include <optional>

#include "engine/base/deadline.hpp"
#include "mpi/messages/records.hpp"

namespace rwflow::detail::net {

/// What a rank's engine and pusher are doing. Each from `still` on implies those before it.
enum class Stance : std::uint8_t {
    moving,
    still,     // No operation runs, or is ready to.
    blocked,   // The pusher is in a wait that has no timeout.
    hopeless,  // Nothing but a message can end that wait.
};

/// A still rank's view of another rank.
struct Link {
    std::int32_t peer = 0;
    bool awaited = false;
    bool offers_any = false;      // That rank has an offer that this one has not answered,
    bool offers_for_now = false;  // and this one has pushed its receive, or it is small.
    std::uint64_t sent = 0;
    std::uint64_t received = 0;
};

struct Report {
    std::int32_t rank = 0;
    Stance stance = Stance::moving;
    std::uint64_t records = 0;  // Sent and received so far.
    std::string wish;           // What it waits for, in words.
    std::vector<Link> links;    // By peer.
};

class Lookout {
public:
    /// The exchange.
    class Subject {
    public:
        /// Asks the engine, which takes a pass over its pending operations.
        virtual Stance stance() = 0;
        /// Fills in `wish`, and the flags of `links`, which has all peers.
        virtual void describe(Report& report) const = 0;
        virtual void take_in(bool only_for_now, const std::vector<int>& from) = 0;
        virtual void break_off(const std::string& reason) = 0;

    protected:
        ~Subject() = default;
    };

    Lookout(Subject& subject, RecordStreams& records, int own, int size) noexcept
        : subject_{subject}, records_{records}, own_{own}, size_{size} {}

    /// For each poll. `waits`: a message is due from another rank, or an answer.
    void look(Clock::time_point now, bool moves, bool waits);
    /// For the records `probe` and `take_in`.
    void read(const Record& record, std::string_view body);

private:
    std::optional<Report> report();
    void pass_on(int origin, std::string_view probe);
    void judge(const std::vector<Report>& reports);

    Subject& subject_;
    RecordStreams& records_;
    const int own_;
    const int size_;
    std::uint64_t counted_ = 0;  // The records up to `quiet_since_`.
    Clock::time_point quiet_since_ = Clock::now();
    Deadline next_probe_ = never;  // `never` while this rank's probe is under way.
    Deadline next_survey_{};
    Stance surveyed_ = Stance::moving;  // By the latest survey since `quiet_since_`.
};

}  // namespace rwflow::detail::net
