// Waits, which give every rank the same verdict. They block in the engine, so that a serial executor keeps working.
#include "engine/base/fold.hpp"
#include "engine/base/scope_exit.hpp"
#include "engine/base/text.hpp"
#include "mpi/ranks/rank.hpp"

namespace rwflow::detail::net {
namespace {

std::string label_of(const Spread& spread) { return spread.name.empty() ? "an unnamed buffer" : quote(spread.name); }

}  // namespace

template <class Wait>
void Rank::block(Wait wait) {
    drive();
    pusher().waits_in_call = true;
    const ScopeExit leave_wait{[&] { pusher().waits_in_call = false; }};
    wait();
}

// Carries out the order as an operation, and waits for it. It can fail only by divergence.
void Rank::talk(const std::string& name, std::function<void(Exchange&, Exchange::Done)> order) {
    const Var said = engine.var();
    const auto body = [this, order = std::move(order)](Completion completion) {
        post([order, done = hand_over(std::move(completion))](Exchange& exchange) { order(exchange, done); });
    };
    engine.push_async(body, {overwrite(said)}, {.name = name + " #" + std::to_string(collectives_)});
    try {
        block([&] { engine.wait(said); });
    } catch (const OpError& error) {  // Injected. The others would wait for ever.
        leave(error.what());
        throw;
    }
    progress_.flush();
    throw_if_diverged();
}

void Rank::wait_local(const BufferArgument& buffer) {
    block([&] { storage.wait(buffer); });
    drive();
}

FaultPtr Rank::wait_here(Spread& spread) {
    spread.taint_before_commutes = nullptr;
    try {
        wait_local(read(Buffers::make<std::byte>(spread.local)));
        return nullptr;
    } catch (const OpError& error) {
        const Taint& taint = *spread.taint;
        return taint.relayed != nullptr ? taint.relayed
                                        : Fault::of(error, own, taint.number != 0 ? taint.number : number_);
    } catch (const std::exception& error) {  // The others would wait for this rank's answer.
        leave(error.what());
        throw;
    }
}

// No rank sees all the poison, and some of it is still to come. So this goes by the pushes: it names what has been
// written since the failure, from the output of an operation of that name. Healing one too many does no harm.
std::string Rank::advise(const Spread& spread, const Fault& fault) const {
    constexpr std::size_t list_bytes = 3000;
    // The bit is missing if a plain operation has failed. Then any buffer that is written since may be poisoned.
    const std::uint64_t bit = spread.lineage & lineage_bit(fold_text(fault.operation, fault.rank));
    std::vector<std::string> labels;
    std::map<std::string, std::size_t> namesakes{{label_of(spread), 1}};
    for (const std::weak_ptr<Spread>& each : spreads_) {
        const std::shared_ptr<const Spread> other = each.lock();
        if (other != nullptr && other.get() != &spread &&
            other->written_at >= std::max<std::uint64_t>(fault.number, 1) && (other->lineage & bit) == bit &&
            ++namesakes[label_of(*other)] == 1) {
            labels.push_back(label_of(*other));
        }
    }
    if (labels.empty() && namesakes.begin()->second == 1) {
        return "Fix the cause, then overwrite " + label_of(spread) + " or call clear_error on it.";
    }
    const auto counted = [&](const std::string& label) {
        return namesakes[label] > 1 ? label + " (" + std::to_string(namesakes[label]) + " of that name)" : label;
    };
    std::string list;
    for (const std::string& label : labels) {
        if (list.size() > list_bytes) {
            list += "..., ";
            break;
        }
        list.append(counted(label)).append(", ");
    }
    return "Fix the cause, then overwrite or call clear_error on all that it may have poisoned: " + list +
           counted(label_of(spread)) + '.';
}

void Rank::throw_poison(const Spread& spread, const FaultPtr& fault) {
    if (fault->rank == own) {
        seen_.emplace(fault->number, fault->summary());
    }
    throw Fault::for_waiter(
        fault, "cannot read " + label_of(spread) + ": " + fault->summary() + "\n  " + advise(spread, *fault));
}

void Rank::wait(const SpreadUse& use) {
    begin_call();
    Spread& spread = check_spread(use, "wait");
    enter(Call::wait, pruned_ ? fold_text(spread.name) : spread.id, spread.name, use.location);
    if (const FaultPtr verdict = hear_owner(spread.owner, spread.owner == own ? wait_here(spread) : nullptr)) {
        throw_poison(spread, verdict);
    }
}

FaultPtr Rank::hear_owner(int owner, FaultPtr own_verdict) {
    const Address address = next_collective();
    const auto verdict = std::make_shared<FaultPtr>(std::move(own_verdict));
    talk("wait", [this, address, verdict, owner](Exchange& exchange, const Exchange::Done& done) {
        if (owner != own) {
            exchange.accept(with_peer(address, owner), {}, [verdict, done](const std::exception_ptr& error) {
                *verdict = error != nullptr ? Fault::in(error) : nullptr;
                done(nullptr);
            });
            return;
        }
        tell_all(exchange, address, *verdict);
        done(nullptr);
    });
    return *verdict;
}

void Rank::tell_all(Exchange& exchange, Address address, const FaultPtr& fault) const {
    for (int step = 1; step < size; ++step) {
        exchange.offer_verdict(with_peer(address, (own + step) % size), fault.get());
    }
}

// Without a thread, nobody would move the owner's messages once it has returned.
void Rank::finish_sends(Spread& spread) {
    for (const Var& flag : std::exchange(spread.sends, {})) {
        // A send that fails pushes a reader of its flag as it ends, and that tells the receiver.
        for (const AccessMode mode : {AccessMode::read, AccessMode::write}) {
            try {
                block([&] { engine.wait(Access{flag, mode}); });
            } catch (const OpError&) {
                continue;  // `wait_here` or `wait_all` reports it.
            }
            break;
        }
    }
}

BufferRange Rank::bring_everywhere(const SpreadUse& use) {
    begin_call();
    Spread& spread = check_spread(use, "read");
    enter(Call::host_read, pruned_ ? fold_text(spread.name) : spread.id, spread.name, use.location);
    for (int rank = 0; rank < size; ++rank) {
        bring(use, rank);
    }
    const FaultPtr fault = wait_here(spread);
    finish_sends(spread);
    hear_owner(spread.owner, nullptr);  // It follows the data, which thus leaves the owner before that returns.
    if (fault != nullptr) {
        throw_poison(spread, fault);
    }
    return spread.local;
}

// Waits for this rank's operations. Returns the earliest of its unseen failures, with the count of the others.
FaultPtr Rank::drain() {
    std::vector<FaultPtr> found;
    std::uint64_t others = 0;
    try {
        block([&] { engine.wait_all(); });
    } catch (const OpError& error) {
        found.push_back(Fault::of(error, own, number_));
        others = error.others();
    } catch (const std::exception& error) {
        leave(error.what());
        throw;
    }
    std::map<std::uint64_t, FaultPtr> unseen;
    {
        const std::lock_guard guard{unseen_mutex_};
        unseen.swap(unseen_);
        others += std::exchange(more_unseen_, 0);
    }
    for (const auto& [number, fault] : unseen) {
        if (!seen_.contains({number, fault->summary()})) {
            found.push_back(fault);
        }
    }
    seen_.clear();
    if (found.empty()) {
        return nullptr;
    }
    auto first = std::make_shared<Fault>(**std::ranges::min_element(found, {}, &Fault::number));
    first->others = others + found.size() - 1;
    return first;
}

// Returns what `drain` has found on each rank.
std::vector<FaultPtr> Rank::meet(Call call, SourceLocation location) {
    enter(call, 0, {}, location);
    const Address address = next_collective();
    post([](Exchange& exchange) { exchange.send_fence(); });
    const auto faults = std::make_shared<std::vector<FaultPtr>>(size);
    (*faults)[own] = drain();
    talk("wait_all", [this, address, faults](Exchange& exchange, const Exchange::Done& done) {
        exchange.await_fences([this, address, faults, done, &exchange](const std::exception_ptr&) {
            tell_all(exchange, address, (*faults)[own]);
            const Exchange::Done part = join(size, done);
            for (int step = 1; step < size; ++step) {
                const int peer = (own + step) % size;
                exchange.accept(with_peer(address, peer), {}, [faults, part, peer](const std::exception_ptr& error) {
                    (*faults)[peer] = error != nullptr ? Fault::in(error) : nullptr;
                    part(nullptr);
                });
            }
            part(nullptr);
        });
    });
    ledger_.start_epoch();
    return *faults;
}

void Rank::wait_all(SourceLocation location) {
    begin_call();
    std::vector<FaultPtr> faults = meet(Call::wait_all, location);
    std::erase(faults, nullptr);
    if (faults.empty()) {
        return;
    }
    std::ranges::stable_sort(faults, {}, &Fault::number);
    constexpr std::size_t most_listed = 9;
    std::set<std::string> listed;  // A failure that a message has carried is found on both ranks.
    std::string message;
    std::size_t unlisted = 0;
    for (const FaultPtr& fault : faults) {
        unlisted += fault->others;
        if (listed.size() == most_listed) {
            ++unlisted;
        } else if (const auto [summary, is_new] = listed.insert(fault->summary()); is_new) {
            message += (message.empty() ? "" : "\n  also: ") + *summary;
        }
    }
    message += unlisted != 0 ? "\n  and " + std::to_string(unlisted) + " more" : "";
    throw Fault::for_waiter(faults.front(), message, listed.size() - 1 + unlisted);
}

void Rank::finish() noexcept {
    try {
        pusher().claim();
    } catch (const std::exception& error) {
        die(error.what(), __FILE__, __LINE__);
    }
    const bool was_seen = divergence_seen_;
    try {
        if (core_->tracking.is_closed()) {
            leave("its engine has ended before its Communicator. Destroy the Communicator first.");
            throw_if_diverged();
        }
        if (const FaultPtr fault = meet(Call::finish, {"", 0})[own]) {
            log_.write(LogLevel::error, "nobody waited for this error: " + fault->summary());
        }
    } catch (const std::exception& error) {
        if (!was_seen) {
            log_.write(LogLevel::error, error.what());
        }
    }
}

}  // namespace rwflow::detail::net
