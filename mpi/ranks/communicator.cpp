// The public `Communicator`, and what its templates call.
#include "engine/extension.hpp"
#include "mpi/ranks/rank.hpp"

namespace rwflow::mpi {

using detail::BufferArgument;
using detail::net::SpreadUse;

Communicator::Communicator(const World& world, Engine& engine, Storage& storage, const CommunicatorOptions& options)
    : storage_{storage}, rank_{std::make_unique<detail::net::Rank>(world, engine, storage, options)} {}

Communicator::~Communicator() { rank_->finish(); }

int Communicator::rank() const noexcept { return rank_->own; }

int Communicator::size() const noexcept { return rank_->size; }

Traffic Communicator::traffic() const noexcept { return rank_->traffic; }

Communicator::Turn::Turn(Communicator& ranks) : in_call_{ranks.in_call_} {
    if (detail::is_in_operation(*detail::Internals::core(ranks.rank_->engine))) [[unlikely]] {
        throw std::logic_error{
            "cannot use a Communicator inside an operation: operations run in another order on each rank, so the "
            "calls would not match. Make the call from the thread that pushes."};
    }
    if (in_call_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
        throw std::logic_error{
            "cannot use the Communicator: another thread is in one of its calls, and their order would differ between "
            "the ranks. Use it from one thread at a time, or make a Communicator for each."};
    }
    try {
        ranks.rank_->pusher().claim();
    } catch (...) {
        in_call_.store(false, std::memory_order_release);
        throw;
    }
}

void Communicator::wait_all(detail::Caller caller) {
    const Turn turn{*this};
    rank_->wait_all(caller.location);
}

void Communicator::progress() {
    const Turn turn{*this};
    rank_->drive();
}

void Communicator::give_up(std::string_view reason) {
    const Turn turn{*this};
    rank_->leave(reason);
}

void Communicator::send_bytes(const BufferArgument& buffer, int to, int tag) {
    const Turn turn{*this};
    rank_->send(buffer, to, tag);
}

void Communicator::receive_bytes(const BufferArgument& buffer, int from, int tag) {
    const Turn turn{*this};
    rank_->receive(buffer, from, tag);
}

void Communicator::broadcast_bytes(const BufferArgument& buffer, int root) {
    const Turn turn{*this};
    rank_->broadcast(buffer, root);
}

void Communicator::reduce_bytes(const BufferArgument& buffer, const detail::net::Reducer& reducer) {
    const Turn turn{*this};
    rank_->all_reduce(buffer, reducer);
}

std::shared_ptr<detail::net::Spread> Communicator::make(std::size_t size_bytes, int owner, std::string_view name,
                                                        detail::Caller caller) {
    const Turn turn{*this};
    return rank_->make(size_bytes, owner, name, caller.location);
}

detail::net::WatchPtr Communicator::plan(const int* rank, const PushOptions& options) {
    return rank_->plan(rank, options, uses_);
}

void Communicator::forget(const SpreadUse& buffer, bool heal) {
    const Turn turn{*this};
    rank_->forget(buffer, heal);
}

void Communicator::wait_spread(const SpreadUse& buffer) {
    const Turn turn{*this};
    rank_->wait(buffer);
}

detail::BufferRange Communicator::bring_everywhere(const SpreadUse& buffer) {
    const Turn turn{*this};
    return rank_->bring_everywhere(buffer);
}

void Communicator::wait_local(const BufferArgument& buffer) {
    const Turn turn{*this};
    rank_->wait_local(buffer);
}

}  // namespace rwflow::mpi
