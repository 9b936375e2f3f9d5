// Communication as operations, and operations on distributed buffers (docs/reference/mpi.md).
//
//     rwflow::mpi::Communicator ranks{world, engine, storage};
//     storage.push(backward, read(batch), overwrite(gradient));
//     ranks.all_reduce(gradient);  // After `backward`, and beside whatever does not need it.
//     storage.push(step, read(gradient), write(weights));
#pragma once

#include <atomic>
#include <rwflow/mpi/detail/pushing.hpp>
#include <rwflow/mpi/errors.hpp>
#include <rwflow/mpi/world.hpp>

namespace rwflow::mpi {

/// How `all_reduce` combines two elements.
enum class Reduction : std::uint8_t { sum, product, min, max };

/// Fields are only ever appended.
struct CommunicatorOptions {
    /// Each rank may then leave out the pushes that do not concern it.
    bool pruned = false;
    /// If every rank gives a GPU of its own and can load NCCL, the collectives run there.
    Device gpu{};
};

/// What this rank has pushed. Fields are only ever appended.
struct Traffic {
    /// By `send`, and as versions of distributed buffers.
    std::uint64_t sends = 0;
    std::uint64_t sent_bytes = 0;
    std::uint64_t receives = 0;
    std::uint64_t received_bytes = 0;
    /// The collectives that have gone to NCCL.
    std::uint64_t nccl_collectives = 0;
};

/// Joins one `Storage` on each rank. Its calls use the storage and the engine.
///
/// All ranks make the same calls in the same order, except for `send`, `receive`, `progress`, `give_up` and `wait` on
/// a `Buffer`. Only the waits block. Each call throws `Diverged` once the ranks have, and `std::invalid_argument` for
/// a rank that does not exist or a foreign buffer. It throws `std::logic_error` inside an operation, while another
/// thread is in a call, and inside a `capture`; `progress` and `give_up` are allowed in a `capture`. So it does on a
/// thread that MPI's level of threads excludes.
class RWFLOW_API Communicator {
public:
    /// Waits until all ranks make it.
    /// @throws std::invalid_argument  on all ranks, if they differ in `pruned`.
    Communicator(const World& world, Engine& engine, Storage& storage, const CommunicatorOptions& options = {});
    Communicator(const Communicator&) = delete;
    Communicator& operator=(const Communicator&) = delete;
    /// As `wait_all`, but logs what that would throw. If the engine has ended, as `give_up`.
    ~Communicator();

    /// Those of its `World`.
    [[nodiscard]] int rank() const noexcept;
    [[nodiscard]] int size() const noexcept;

    /// A reader of `buffer`. The nth send to a rank with a tag meets the nth receive there from this rank with that
    /// tag, whichever is ready first. If it is skipped or fails, the receive fails with a `RankError`.
    template <class T>
    void send(const Buffer<T>& buffer, int to, int tag = 0, detail::Caller caller = detail::here()) {
        send_bytes(read(buffer, caller), to, tag);
    }
    /// Overwrites `buffer`, which must have the size of the one that is sent.
    template <class T>
    void receive(const Buffer<T>& buffer, int from, int tag = 0, detail::Caller caller = detail::here()) {
        receive_bytes(overwrite(buffer, caller), from, tag);
    }
    /// Reads `buffer` on `root`, and overwrites it on the others.
    template <class T>
    void broadcast(const Buffer<T>& buffer, int root, detail::Caller caller = detail::here()) {
        broadcast_bytes(overwrite(buffer, caller), root);
    }
    /// Writes `buffer`: each element becomes that of rank 0 combined with that of rank 1, then 2, and so on.
    /// If it is poisoned on any rank, it keeps its elements and is poisoned on all.
    template <class T>
    void all_reduce(const Buffer<T>& buffer, Reduction how = Reduction::sum, detail::Caller caller = detail::here()) {
        static_assert(std::is_arithmetic_v<T> && !std::is_same_v<T, bool>, "only numbers can be reduced");
        reduce_bytes(write(buffer, caller), detail::net::reducer<T>(static_cast<int>(how)));
    }

    /// `count` elements on `owner`, not yet written.
    template <class T>
    [[nodiscard]] Distributed<T> buffer(std::size_t count, int owner, std::string_view name = {},
                                        detail::Caller caller = detail::here()) {
        static_assert(alignof(T) <= Storage::default_alignment_bytes);
        return detail::net::Spreads::make<T>(make(detail::size_in_bytes(count, sizeof(T)), owner, name, caller));
    }

    /// As `Storage::push`, on the owner of the distributed buffers that it writes, or if there are none, of the first
    /// that it reads. The others are sent there. Buffers and variables of that rank may be among the accesses.
    /// @throws std::invalid_argument  if it writes buffers of two owners, or is marked `always`.
    template <class Body, detail::net::RankArgument... Accesses>
    void push(const PushOptions& options, Body&& body, const Accesses&... accesses) {
        push_to(nullptr, options, std::forward<Body>(body), accesses...);
    }
    template <class Body, detail::net::RankArgument... Accesses>
    void push(Body&& body, const Accesses&... accesses) {
        push_to(nullptr, {}, std::forward<Body>(body), accesses...);
    }
    /// The same on a rank of your choice, which must own what it writes.
    template <class Body, detail::net::RankArgument... Accesses>
    void push_on(int rank, const PushOptions& options, Body&& body, const Accesses&... accesses) {
        push_to(&rank, options, std::forward<Body>(body), accesses...);
    }

    /// Frees the copies on other ranks, after the readers pushed so far. A later reader has it sent again.
    template <class T>
    void drop_copies(const Distributed<T>& buffer, detail::Caller caller = detail::here()) {
        forget(read(buffer, caller), false);
    }
    /// Heals it for later pushes, on all ranks.
    template <class T>
    void clear_error(const Distributed<T>& buffer, detail::Caller caller = detail::here()) {
        forget(read(buffer, caller), true);
    }

    /// Waits for its writers, and moves no data.
    /// @throws OpError  on every rank, if it is poisoned. The cause is a `RankError`.
    template <class T>
    void wait(const Distributed<T>& buffer, detail::Caller caller = detail::here()) {
        wait_spread(read(buffer, caller));
    }
    /// Brings it to the host of every rank. Otherwise as `wait`, and as `Storage::host_read`.
    template <class T>
    [[nodiscard]] HostGuard<T> host_read(const Distributed<T>& buffer, detail::Caller caller = detail::here()) {
        return storage_.host_read(detail::Buffers::make<T>(bring_everywhere(read(buffer, caller))), caller);
    }
    /// `Storage::wait`, on this rank alone.
    template <class T>
    void wait(const Buffer<T>& buffer) {
        wait_local(read(buffer));
    }
    /// Waits for all operations on all ranks. Every send must have its receive by now.
    /// @throws OpError  on every rank, for the earliest failure that no waiter has seen. The cause is a `RankError`.
    void wait_all(detail::Caller caller = detail::here());

    /// Moves messages, and does not block. Below `MPI_THREAD_MULTIPLE`, they move only in calls and waits.
    void progress();
    /// For a rank that cannot go on: all get a `Diverged` with this reason.
    void give_up(std::string_view reason);

    /// Counted at the push.
    [[nodiscard]] Traffic traffic() const noexcept;

private:
    /// Spans a call. Its constructor refuses an operation, and a second thread.
    class RWFLOW_API Turn {
    public:
        explicit Turn(Communicator& ranks);
        Turn(const Turn&) = delete;
        Turn& operator=(const Turn&) = delete;
        ~Turn() { in_call_.store(false, std::memory_order_release); }

    private:
        std::atomic<bool>& in_call_;
    };

    template <class Body, class... Accesses>
    void push_to(const int* rank, const PushOptions& options, Body&& body, const Accesses&... accesses) {
        const Turn turn{*this};
        uses_.clear();
        (detail::net::list_uses(uses_, accesses), ...);
        if (detail::net::WatchPtr watch = plan(rank, options)) {
            const Access flag = flag_of(*watch);
            storage_.push(options, detail::net::Watched<std::decay_t<Body>>{std::forward<Body>(body), std::move(watch)},
                          detail::net::localise(accesses)..., flag);
        }
    }

    void send_bytes(const detail::BufferArgument& buffer, int to, int tag);
    void receive_bytes(const detail::BufferArgument& buffer, int from, int tag);
    void broadcast_bytes(const detail::BufferArgument& buffer, int root);
    void reduce_bytes(const detail::BufferArgument& buffer, const detail::net::Reducer& reducer);
    std::shared_ptr<detail::net::Spread> make(std::size_t size_bytes, int owner, std::string_view name,
                                              detail::Caller caller);
    detail::net::WatchPtr plan(const int* rank, const PushOptions& options);
    void forget(const detail::net::SpreadUse& buffer, bool heal);
    void wait_spread(const detail::net::SpreadUse& buffer);
    detail::BufferRange bring_everywhere(const detail::net::SpreadUse& buffer);
    void wait_local(const detail::BufferArgument& buffer);

    Storage& storage_;
    std::unique_ptr<detail::net::Rank> rank_;
    std::vector<detail::net::SpreadUse> uses_;
    std::atomic<bool> in_call_{false};  // Its release and acquire show one call's writes to the next.
};

}  // namespace rwflow::mpi
