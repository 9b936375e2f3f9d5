// A stream of records to each rank, in order. Small ones share an MPI message.
#pragma once

#include <array>
#include <compare>
#include <string>
#include <utility>

#include "mpi/messages/bytes.hpp"
#include "mpi/messages/wire.hpp"
#include "mpi/tuning.hpp"

namespace rwflow::detail::net {

/// Names a message between two ranks. Both work it out from their own pushes.
struct Key {
    /// The channels that are no tag of the user's.
    static constexpr std::int32_t versions = -1;
    static constexpr std::int32_t collectives = -2;

    std::int32_t peer = 0;
    std::int32_t channel = 0;
    std::uint64_t index = 0;

    /// Whether it is from a `send`.
    [[nodiscard]] bool is_plain() const noexcept { return channel >= 0; }

    friend auto operator<=>(const Key&, const Key&) = default;
};

struct Record {
    enum class Type : std::uint64_t {
        data,      // A whole message.
        offer,     // A message is ready.
        failure,   // In place of a message: a `Fault`.
        go,        // Answers an offer: the receive is posted.
        declined,  // Answers an offer: the receive has failed.
        credit,    // So much of `data` has been taken.
        calls,     // A batch from the `Ledger`.
        fence,     // The sender is in `wait_all`: its tallies.
        broken,    // The ranks have diverged: why.
        probe,     // Reports of still ranks, for the `Lookout`. This and the later types are not counted.
        take_in,   // The ranks stand still: whose offers to pull.
        last,
    };

    Type type = Type::data;
    Key key{};
    std::uint64_t signature = 0;
    std::uint64_t size_bytes = 0;
    std::uint64_t body_bytes = 0;
};

class RecordStreams {
public:
    /// Gets each record that arrives, with its sender as `key.peer`.
    using Reader = std::function<void(const Record& record, std::string_view body)>;

    RecordStreams(Wire& wire, Reader reader);

    /// To `record.key.peer`. After a `last` one, does nothing.
    void write(Record record, std::string_view body = {});
    /// Hands what has been written to MPI, as far as there is room.
    void flush();
    [[nodiscard]] bool has_unsent() const noexcept { return !unsent_.empty(); }
    /// All that has been written to that rank so far is due, until MPI has it.
    void make_due(int to) noexcept { peers_[to].due_bytes = peers_[to].out.size() - peers_[to].sent_bytes; }
    [[nodiscard]] bool has_due() const noexcept;

    /// The records that may make a rank move: written to that rank, read from it, and the sum over all ranks.
    [[nodiscard]] std::uint64_t sent(int to) const noexcept { return peers_[to].sent; }
    [[nodiscard]] std::uint64_t received(int from) const noexcept { return peers_[from].received; }
    [[nodiscard]] std::uint64_t counted() const noexcept { return counted_; }

private:
    struct Peer {
        std::string out;
        std::size_t sent_bytes = 0;
        std::size_t due_bytes = 0;  // From there on.
        int packets = 0;
        bool closed = false;
        std::string in;  // The start of a record.
        std::uint64_t sent = 0;
        std::uint64_t received = 0;
    };

    void listen();
    void read(int from, std::string_view packet);

    Wire& wire_;
    Reader reader_;
    std::vector<Peer> peers_;
    std::vector<int> unsent_;
    std::uint64_t counted_ = 0;
    std::array<std::byte, tuning::packet_bytes> packet_{};
};

}  // namespace rwflow::detail::net
