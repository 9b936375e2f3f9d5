// What a `Communicator` is: it turns calls into operations, whose bodies hand their work to the exchange.
#pragma once

#include <climits>
#include <rwflow/mpi/communicator.hpp>
#include <set>

#include "engine/base/fold.hpp"
#include "engine/base/log.hpp"
#include "mpi/gpu/nccl.hpp"
#include "mpi/messages/progress.hpp"
#include "mpi/ranks/watch.hpp"

namespace rwflow::detail::net {

/// Starting a transfer takes a moment, and another rank may be waiting for it.
inline constexpr int transfer_priority = INT_MAX;

class Rank {
    const std::shared_ptr<const WorldState> world_;  // Keeps MPI running.
    const std::shared_ptr<Core> core_;               // The engine may be destroyed first.
    Wire wire_;

public:
    // rank.cpp. Any thread may call the first five.
    void post(Progress::Order order) { progress_.post(std::move(order)); }
    [[nodiscard]] Pusher& pusher() const noexcept { return progress_.pusher(); }
    /// For a body whose operation the exchange is to end, and never fails.
    Exchange::Done hand_over(Completion completion);
    void keep_unseen(FaultPtr fault);
    /// Returns what the ranks are told.
    std::string give_up(std::string_view reason);

    Rank(const mpi::World& world, Engine& used_engine, Storage& used_storage, const mpi::CommunicatorOptions& options);
    void drive();
    /// For the pusher, which needs no `Diverged` to tell it.
    void leave(std::string_view reason);

    // transfers.cpp
    void send(const BufferArgument& buffer, int to, int tag);
    void receive(const BufferArgument& buffer, int from, int tag);

    // collectives.cpp
    void broadcast(const BufferArgument& buffer, int root);
    void all_reduce(const BufferArgument& buffer, const Reducer& reducer);

    // distributed.cpp
    std::shared_ptr<Spread> make(std::size_t size_bytes, int owner, std::string_view name, SourceLocation location);
    /// Pushes the transfers that an operation needs. Returns its watch, if it runs here. Changes `uses`.
    WatchPtr plan(const int* chosen, const PushOptions& options, std::vector<SpreadUse>& uses);
    void forget(const SpreadUse& use, bool heal);

    // waits.cpp
    void wait_local(const BufferArgument& buffer);
    void wait(const SpreadUse& use);
    BufferRange bring_everywhere(const SpreadUse& use);
    void wait_all(SourceLocation location);
    void finish() noexcept;

    Engine& engine;
    Storage& storage;
    const int own;
    const int size;
    mpi::Traffic traffic;

private:
    // rank.cpp
    void begin_call();
    void throw_if_diverged();
    void check_rank(int rank, const char* action) const;
    void check_buffer(const BufferArgument& buffer, const char* action);
    Spread& check_spread(const SpreadUse& use, const char* action) const;
    /// For a call that all ranks make.
    void enter(Call call, std::uint64_t details, std::string_view name, SourceLocation location);
    WatchPtr new_watch(bool distributed);
    /// For the next collective, which has two rounds. The peer is left to fill in.
    Address next_collective();

    // transfers.cpp
    void push_send(const BufferArgument& buffer, Address address, WatchPtr watch);
    void push_receive(const BufferArgument& buffer, Address address, WatchPtr watch);

    // collectives.cpp
    void push_all_reduce(const std::string& name, const BufferArgument& buffer, Address address,
                         const Reducer& reducer);

    // gpu_collectives.cpp
    void push_to_nccl(const std::string& name, const BufferArgument& buffer, Address address,
                      std::function<void(Stream, std::span<std::byte>)> issue);

    // distributed.cpp
    void bring(const SpreadUse& use, int to);
    int choose_rank(const int* chosen, const PushOptions& options, std::span<const SpreadUse> uses) const;

    // waits.cpp
    template <class Wait>
    void block(Wait wait);
    void talk(const std::string& name, std::function<void(Exchange&, Exchange::Done)> order);
    void tell_all(Exchange& exchange, Address address, const FaultPtr& fault) const;
    FaultPtr hear_owner(int owner, FaultPtr own_verdict);
    FaultPtr wait_here(Spread& spread);
    void finish_sends(Spread& spread);
    [[nodiscard]] std::string advise(const Spread& spread, const Fault& fault) const;
    [[noreturn]] void throw_poison(const Spread& spread, const FaultPtr& fault);
    FaultPtr drain();
    std::vector<FaultPtr> meet(Call call, SourceLocation location);

    const bool pruned_;
    const std::shared_ptr<const void> identity_ = std::make_shared<char>();  // Its buffers keep the address taken.
    const void* storage_core_ = nullptr;
    const Log& log_;
    const std::unique_ptr<Nccl> nccl_;  // Mostly null.
    const Var nccl_order_ = engine.var("order of collectives");
    std::uint64_t number_ = 0;  // Of the current call, among those that all ranks make.
    std::uint64_t collectives_ = 0;
    std::uint64_t buffers_ = 0;
    std::vector<std::weak_ptr<Spread>> spreads_;  // The oldest first.
    Deadline next_drive_{};
    bool divergence_seen_ = false;
    std::string farewell_;  // From `leave`. The exchange hears of it a little later.
    // This rank's faults that a wait has thrown since `wait_all`. That of a plain operation only borrows its number.
    std::set<std::pair<std::uint64_t, std::string>> seen_;

    std::mutex unseen_mutex_;  // Guards the next two.
    std::map<std::uint64_t, FaultPtr> unseen_;
    std::uint64_t more_unseen_ = 0;

    Ledger ledger_;
    Exchange exchange_;
    Progress progress_;
};

inline Address with_peer(Address address, int peer, int round = 0) noexcept {
    address.key.peer = peer;
    address.key.index += round;
    return address;
}

/// The bit of `Spread::lineage` for the operations of that name on that rank.
inline std::uint64_t lineage_bit(std::uint64_t name_and_rank) noexcept {
    return std::uint64_t{1} << (fold(name_and_rank, 0) % 64);
}

/// The callback for `count` parts, at least one, which calls `done` after the last with the earliest error.
Exchange::Done join(std::size_t count, Exchange::Done done);

/// `start`, and then the buffer's name.
std::string name_transfer(std::string start, const BufferArgument& buffer);

}  // namespace rwflow::detail::net
