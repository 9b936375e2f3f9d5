// Broadcast and all-reduce.
//
// Note [Collectives]
// Their messages are keyed by the place of the call among the collectives. So ranks agree on which is which whatever
// their schedules, none waits for an unrelated one, and a rank whose input is poisoned takes part by sending the error.
// MPI's own collectives could not be withdrawn when ranks diverge, and do not promise an order of summation.
#include "engine/base/fold.hpp"
#include "engine/extension.hpp"
#include "mpi/ranks/rank.hpp"

namespace rwflow::detail::net {
namespace {

/// One rank's place in a binomial tree.
struct Branch {
    Branch(int rank, int size, int root) {
        const int place = (rank - root + size) % size;
        parent = place == 0 ? -1 : ((place & (place - 1)) + root) % size;
        for (int step = 1; (place & step) == 0 && place + step < size; step *= 2) {
            children.insert(children.begin(), (place + step + root) % size);  // The largest subtree first.
        }
    }

    void pass_on(Exchange& exchange, Address address, std::span<const std::byte> bytes, Exchange::Done done) const {
        const Exchange::Done part = join(children.size() + 1, std::move(done));
        for (const int child : children) {
            exchange.offer(with_peer(address, child), bytes, part);
        }
        part(nullptr);
    }

    void pass_on(Exchange& exchange, Address address, const Fault& fault) const {
        for (const int child : children) {
            exchange.offer_failure(with_peer(address, child), fault);
        }
    }

    int parent;
    std::vector<int> children;
};

/// In the first round each rank collects its piece from all, and combines it in their order. In the second it sends
/// the result to all. Every rank has heard from every other before any changes its buffer.
struct AllReduce {
    /// For a small buffer, each rank's piece is all of it.
    [[nodiscard]] bool has_one_round() const noexcept { return size_bytes <= tuning::one_round_bytes / size; }
    [[nodiscard]] std::size_t piece_bytes() const noexcept {
        const std::size_t count = size_bytes / reducer.element_bytes;
        return has_one_round() ? size_bytes : (count + size - 1) / size * reducer.element_bytes;
    }
    [[nodiscard]] std::span<std::byte> piece(int rank) const noexcept {
        const std::size_t start = has_one_round() ? 0 : std::min(rank * piece_bytes(), size_bytes);
        return bytes.subspan(start, std::min(piece_bytes(), size_bytes - start));
    }
    /// Where that rank's share of this one's piece is.
    [[nodiscard]] std::span<std::byte> term(int rank) const noexcept {
        return rank == own ? piece(own)
                           : terms.subspan((rank - (rank > own ? 1 : 0)) * piece_bytes(), piece(own).size());
    }

    void round(Exchange& exchange, int index, Exchange::Done done) const {
        const Exchange::Done part = join(2 * size - 1, std::move(done));
        for (int step = 1; step < size; ++step) {
            const int peer = (own + step) % size;
            exchange.offer(with_peer(address, peer, index), piece(index == 0 ? peer : own), part);
            exchange.accept(with_peer(address, peer, index), index == 0 ? term(peer) : piece(peer), part);
        }
        part(nullptr);
    }

    void run(Exchange& exchange, const Exchange::Done& done) const {
        round(exchange, 0, [&exchange, done, self = *this](const std::exception_ptr& error) {
            if (error == nullptr) {
                self.combine();
            }
            error != nullptr || self.has_one_round() ? done(error) : self.round(exchange, 1, done);
        });
    }

    void combine() const {
        const std::span<std::byte> total = term(0);
        for (int rank = 1; rank < size; ++rank) {
            reducer.combine(total.data(), term(rank).data(), total.size() / reducer.element_bytes, reducer.how);
        }
        if (own != 0) {
            std::ranges::copy(total, piece(own).begin());
        }
    }

    void excuse(Exchange& exchange, const Fault& fault) const {
        for (int step = 1; step < size; ++step) {
            const Address other = with_peer(address, (own + step) % size);
            exchange.offer_failure(other, fault);
            exchange.decline(other.key);
        }
    }

    int own;
    int size;
    Address address;
    Reducer reducer;
    std::size_t size_bytes;
    std::span<std::byte> bytes{};
    std::span<std::byte> terms{};
};

}  // namespace

void Rank::broadcast(const BufferArgument& buffer, int root) {
    begin_call();
    check_buffer(buffer, "broadcast");
    check_rank(root, "broadcast from");
    enter(Call::broadcast, fold(buffer.slice.size_bytes, root), buffer.buffer->name, buffer.location);
    const Address address = next_collective();
    const std::string name = name_transfer("broadcast #" + std::to_string(collectives_), buffer);
    ViewAccess<std::byte> access{buffer};
    access.mode = own == root ? AccessMode::read : AccessMode::overwrite;
    if (nccl_ != nullptr) {
        push_to_nccl(name, access, address, [this, root](Stream stream, std::span<std::byte> bytes) {
            nccl_->broadcast(stream, bytes, root);
        });
        return;
    }
    const Branch branch{own, size, root};
    WatchPtr watch = new_watch(false);
    watch->excuse = [address, branch](Exchange& exchange, const Fault& fault) {
        if (branch.parent >= 0) {
            exchange.decline(with_peer(address, branch.parent).key);
        }
        branch.pass_on(exchange, address, fault);
    };
    const Access flag = flag_of(*watch);
    auto body = [address, branch, watch = std::move(watch)](Completion completion, View<std::byte> bytes) {
        watch->rank.post([address, branch, bytes, done = watch->start(std::move(completion))](Exchange& exchange) {
            const auto relay = [=, &exchange](const std::exception_ptr& error) {
                if (error == nullptr) {
                    branch.pass_on(exchange, address, bytes, done);
                    return;
                }
                if (const FaultPtr fault = Fault::in(error)) {
                    branch.pass_on(exchange, address, *fault);
                }
                done(error);
            };
            branch.parent < 0 ? relay(nullptr) : exchange.accept(with_peer(address, branch.parent), bytes, relay);
        });
    };
    storage.push_async({.name = name, .priority = transfer_priority}, std::move(body), access, flag);
}

void Rank::all_reduce(const BufferArgument& buffer, const Reducer& reducer) {
    begin_call();
    check_buffer(buffer, "all_reduce");
    const std::uint64_t kind = fold(fold(reducer.element_bytes, static_cast<int>(reducer.number)), reducer.how);
    enter(Call::all_reduce, fold(buffer.slice.size_bytes, kind), buffer.buffer->name, buffer.location);
    const Address address = next_collective();
    const std::string name = name_transfer("allreduce #" + std::to_string(collectives_), buffer);
    if (nccl_ != nullptr && Nccl::can_reduce(reducer)) {
        push_to_nccl(name, buffer, address, [this, reducer](Stream stream, std::span<std::byte> bytes) {
            nccl_->all_reduce(stream, bytes, reducer);
        });
    } else {
        push_all_reduce(name, buffer, address, reducer);
    }
}

void Rank::push_all_reduce(const std::string& name, const BufferArgument& buffer, Address address,
                           const Reducer& reducer) {
    const AllReduce plan{own, size, address, reducer, buffer.slice.size_bytes};
    WatchPtr watch = new_watch(false);
    watch->excuse = [plan](Exchange& exchange, const Fault& fault) { plan.excuse(exchange, fault); };
    const Access flag = flag_of(*watch);
    auto body = [plan, watch = std::move(watch)](Completion completion, View<std::byte> bytes, View<std::byte> terms) {
        AllReduce ready = plan;
        ready.bytes = bytes;
        ready.terms = terms;
        watch->rank.post(
            [ready, done = watch->start(std::move(completion))](Exchange& exchange) { ready.run(exchange, done); });
    };
    const Buffer<std::byte> terms =
        storage.buffer<std::byte>((size - 1) * plan.piece_bytes(), "terms of an all-reduce");
    storage.push_async({.name = name, .priority = transfer_priority}, std::move(body), ViewAccess<std::byte>{buffer},
                       overwrite(terms), flag);
}

}  // namespace rwflow::detail::net
