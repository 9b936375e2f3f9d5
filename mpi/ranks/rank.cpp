#include "mpi/ranks/rank.hpp"

#include "engine/extension.hpp"
#include "mpi/machine/world.hpp"

namespace rwflow::detail::net {
namespace {

bool agreed_pruning(const Wire& wire, bool pruned) {
    const std::vector<std::vector<int>> choices = wire.gather({pruned ? 1 : 0});
    const auto rank_with = [&](int choice) {
        return std::ranges::find(choices, std::vector{choice}) - choices.begin();
    };
    if (rank_with(pruned ? 0 : 1) != wire.size()) {
        throw std::invalid_argument{"cannot make the Communicator: `pruned` is true on rank " +
                                    std::to_string(rank_with(1)) + " and false on rank " +
                                    std::to_string(rank_with(0)) + ". Give all ranks the same."};
    }
    return pruned;
}

}  // namespace

Rank::Rank(const mpi::World& world, Engine& used_engine, Storage& used_storage, const mpi::CommunicatorOptions& options)
    : world_{world.state_},
      core_{Internals::core(used_engine)},
      wire_{world_->wire.fortran_handle()},
      engine{used_engine},
      storage{used_storage},
      own{wire_.rank()},
      size{wire_.size()},
      pruned_{agreed_pruning(wire_, options.pruned)},
      log_{core_->log},
      nccl_{Nccl::connect(wire_, engine, options.gpu, log_)},
      ledger_{own, size, pruned_},
      exchange_{wire_, ledger_, pruned_, [this] { return progress_.stance(); }},
      progress_{exchange_, *core_, world.cpus()} {}

Exchange::Done Rank::hand_over(Completion completion) {
    ++pusher().open_transfers;
    return [this, done = std::make_shared<Completion>(std::move(completion))](const std::exception_ptr&) {
        --pusher().open_transfers;
        done->finish();
    };
}

// A program that never calls `wait_all` must not keep every error for ever.
void Rank::keep_unseen(FaultPtr fault) {
    constexpr std::size_t most_kept = 1024;
    FaultPtr dropped;
    const std::lock_guard guard{unseen_mutex_};
    unseen_.emplace(fault->number, fault);
    if (unseen_.size() > most_kept) {
        dropped = unseen_.extract(std::prev(unseen_.end())).mapped();
        ++more_unseen_;
    }
}

std::string Rank::give_up(std::string_view reason) {
    std::string text = "rank " + std::to_string(own) +
                       " has given up: " + describe(std::make_exception_ptr(std::runtime_error{std::string{reason}}));
    post([text](Exchange& exchange) { exchange.break_off(text); });
    return text;
}

void Rank::leave(std::string_view reason) {
    divergence_seen_ = true;
    std::string text = give_up(reason);
    if (farewell_.empty()) {
        farewell_ = std::move(text);
    }
    drive();
}

void Rank::drive() {
    if (!progress_.has_thread()) {
        progress_.drive();
        next_drive_ = Clock::now() + tuning::idle_pause;
    }
}

void Rank::begin_call() {
    // Each message has a key of its own, and each closure reports one end. A second launch would have neither.
    refuse_in_capture("use a Communicator");
    if (!progress_.has_thread() && has_passed(next_drive_)) {
        drive();
    }
    throw_if_diverged();
}

void Rank::throw_if_diverged() {
    if (const std::string* reason = exchange_.divergence()) [[unlikely]] {
        divergence_seen_ = true;
        throw mpi::Diverged{*reason};
    }
    if (!farewell_.empty()) [[unlikely]] {
        throw mpi::Diverged{farewell_};
    }
}

void Rank::check_rank(int rank, const char* action) const {
    if (rank < 0 || rank >= size) {
        throw std::invalid_argument{std::string{"cannot "} + action + " rank " + std::to_string(rank) +
                                    ": the ranks are 0 to " + std::to_string(size - 1)};
    }
}

// The storage would refuse it too, but only after the call has been counted.
void Rank::check_buffer(const BufferArgument& buffer, const char* action) {
    const auto refuse = [&](const std::string& reason) {
        throw std::invalid_argument{std::string{"cannot "} + action + ": " + reason};
    };
    if (buffer.buffer == nullptr) {
        refuse("a Buffer is empty or moved from. Get one from Storage::buffer.");
    }
    if (storage_core_ == nullptr) {
        storage_core_ = PushList::variable(Buffers::range(storage.buffer<std::byte>(0)).handle)->owner;
    }
    const std::string label = buffer.buffer->name.empty() ? "an unnamed buffer" : quote(buffer.buffer->name);
    if (buffer.buffer->owner != storage_core_) {
        refuse(label + " belongs to another Storage than the Communicator");
    }
    if (buffer.slice.size_bytes == unknown_size) {
        refuse(label + " has no fixed size. Copy it to a buffer that has.");
    }
}

Spread& Rank::check_spread(const SpreadUse& use, const char* action) const {
    if (use.spread == nullptr) {
        throw std::invalid_argument{std::string{"cannot "} + action +
                                    ": a Distributed is empty or moved from. Get one from Communicator::buffer."};
    }
    if (use.spread->communicator != identity_) {
        throw std::invalid_argument{std::string{"cannot "} + action + ": " + quote(use.spread->name) +
                                    " belongs to another Communicator"};
    }
    return *use.spread;
}

void Rank::enter(Call call, std::uint64_t details, std::string_view name, SourceLocation location) {
    ++number_;
    if (!farewell_.empty()) [[unlikely]] {
        return;  // An audit might overtake the reason, and report this call instead.
    }
    if ((!pruned_ || call >= Call::broadcast) && (ledger_.add(call, details, name, location) || call >= Call::wait)) {
        post([](Exchange& exchange) { exchange.audit(); });
    }
}

WatchPtr Rank::new_watch(bool distributed) {
    return WatchPtr{new Watch{*this, engine.var(), std::max<std::uint64_t>(number_, 1), distributed}};
}

Address Rank::next_collective() { return {{0, Key::collectives, 2 * ++collectives_}, ledger_.digest()}; }

Exchange::Done join(std::size_t count, Exchange::Done done) {
    struct State {
        std::size_t left;
        Exchange::Done done;
        std::exception_ptr error;
        FaultPtr fault;
    };
    return [state = std::make_shared<State>(State{count, std::move(done), {}, {}})](const std::exception_ptr& error) {
        if (error != nullptr) {
            FaultPtr fault = Fault::in(error);
            if (state->error == nullptr || fault == nullptr ||
                (state->fault != nullptr &&
                 std::tie(fault->number, fault->rank) < std::tie(state->fault->number, state->fault->rank))) {
                state->error = error;
                state->fault = std::move(fault);
            }
        }
        if (--state->left == 0) {
            state->done(std::exchange(state->error, nullptr));
        }
    };
}

std::string name_transfer(std::string start, const BufferArgument& buffer) {
    const std::string& name = buffer.buffer->name;
    return name.empty() ? std::move(start) : std::move(start.append(" ").append(name));
}

}  // namespace rwflow::detail::net
