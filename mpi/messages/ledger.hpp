// What this rank has called, to compare with the others.
//
// Note [Finding divergence]
// 1. Each call that all ranks must make adds an entry, and changes a digest. Each message carries the digest at its
//    call, so none is delivered to a rank that has done something else.
// 2. The entries go to the next rank, round a ring, which compares them with its own. That finds the first call that
//    differs. Waits and the destructor are entries too, so a rank that stops early differs there.
// 3. Sends and receives concern only two ranks. Each counts them, and at `wait_all` tells the other: a fence. The one
//    that has pushed more knows which has no partner.
#pragma once

#include <map>
#include <optional>
#include <rwflow/errors.hpp>

#include "engine/base/spin_lock.hpp"
#include "mpi/messages/records.hpp"

namespace rwflow::detail::net {

enum class Call : std::uint8_t {
    buffer,
    push,
    drop_copies,
    clear_error,
    broadcast,
    all_reduce,
    wait,
    host_read,
    wait_all,
    finish,
};

/// The pusher writes it, and whoever drives the `Exchange` reads it.
class Ledger {
public:
    Ledger(int rank, int size, bool pruned) noexcept : rank_{rank}, size_{size}, pruned_{pruned} {}

    // For the pusher.

    /// `details` stands for the arguments. Returns whether that has filled a batch.
    bool add(Call call, std::uint64_t details, std::string_view name, SourceLocation location);
    [[nodiscard]] std::uint64_t digest() const noexcept { return digest_; }
    /// Of the next message to or from `peer` on that channel.
    Key next_key(bool sends, int peer, std::int32_t channel, SourceLocation location);
    /// Every rank has passed the fence.
    void start_epoch();

    // For the exchange. A string that comes back says how the ranks have diverged.

    /// The entries since the last call, for the next rank.
    std::string take_batch();
    /// With a batch from the rank before this one, which may be empty.
    std::optional<std::string> compare(std::string_view batch);
    [[nodiscard]] std::uint64_t epoch();
    [[nodiscard]] std::string fence_for(int peer);
    /// Only this epoch's tallies are compared, so a fence of another passes.
    std::optional<std::string> check_fence(int peer, std::uint64_t epoch, std::string_view fence);

private:
    struct Tally {
        std::uint64_t count = 0;
        std::string file;  // Of the last.
        int line = 0;
    };
    using Tallies = std::array<Tally, 2>;  // Receives, then sends.
    struct Backlog {
        [[nodiscard]] std::string_view unread() const noexcept { return std::string_view{bytes}.substr(read_bytes); }
        void keep(std::string_view rest);

        std::string bytes;
        std::size_t read_bytes = 0;
    };

    [[nodiscard]] std::string describe_surplus(Key key, bool sends, const Tally& tally, std::uint64_t partners) const;
    [[nodiscard]] bool is_fenced(std::int32_t channel) const noexcept { return pruned_ || channel != Key::versions; }

    const int rank_;
    const int size_;
    const bool pruned_;
    std::uint64_t digest_ = 0;  // The pusher's.

    SpinLock lock_;  // Guards the next three.
    std::string batch_;
    std::map<std::pair<int, std::int32_t>, Tallies> tallies_;  // By peer and channel.
    std::uint64_t epoch_ = 1;

    // The exchange's.
    Backlog own_;
    Backlog theirs_;
    std::uint64_t compared_ = 0;
};

}  // namespace rwflow::detail::net
