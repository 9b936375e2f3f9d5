// The public `Communicator`, and what its templates call.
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

void Communicator::wait_all(detail::Caller caller) { rank_->wait_all(caller.location); }

void Communicator::progress() { rank_->drive(); }

void Communicator::give_up(std::string_view reason) { rank_->leave(reason); }

void Communicator::send_bytes(const BufferArgument& buffer, int to, int tag) { rank_->send(buffer, to, tag); }

void Communicator::receive_bytes(const BufferArgument& buffer, int from, int tag) { rank_->receive(buffer, from, tag); }

void Communicator::broadcast_bytes(const BufferArgument& buffer, int root) { rank_->broadcast(buffer, root); }

void Communicator::reduce_bytes(const BufferArgument& buffer, const detail::net::Reducer& reducer) {
    rank_->all_reduce(buffer, reducer);
}

std::shared_ptr<detail::net::Spread> Communicator::make(std::size_t size_bytes, int owner, std::string_view name,
                                                        detail::Caller caller) {
    return rank_->make(size_bytes, owner, name, caller.location);
}

detail::net::WatchPtr Communicator::plan(const int* rank, const PushOptions& options) {
    return rank_->plan(rank, options, uses_);
}

void Communicator::forget(const SpreadUse& buffer, bool heal) { rank_->forget(buffer, heal); }

void Communicator::wait_spread(const SpreadUse& buffer) { rank_->wait(buffer); }

detail::BufferRange Communicator::bring_everywhere(const SpreadUse& buffer) { return rank_->bring_everywhere(buffer); }

void Communicator::wait_local(const BufferArgument& buffer) { rank_->wait_local(buffer); }

}  // namespace rwflow::mpi
