// Waits, which give every rank the same verdict. They block in the engine, so that a serial executor keeps working.
#include "engine/base/fold.hpp"
#include "engine/base/text.hpp"
#include "mpi/ranks/rank.hpp"

namespace rwflow::detail::net {

template <class WaitFor>
void Rank::block(WaitFor wait_for) {
    using Seconds = std::chrono::duration<double>;
    const Seconds patience = progress_.has_thread() ? Seconds::max() : Seconds{tuning::idle_pause};
    do {
        drive();
    } while (!wait_for(patience));
}

// Carries out the order as an operation, and waits for it. It can fail only by divergence.
void Rank::talk(const std::string& name, std::function<void(Exchange&, Exchange::Done)> order) {
    const Var said = engine.var();
    const auto body = [this, order = std::move(order)](Completion completion) {
        post([order, done = std::make_shared<Completion>(std::move(completion))](Exchange& exchange) {
            order(exchange, [done](const std::exception_ptr&) { done->finish(); });
        });
    };
    engine.push_async(body, {overwrite(said)}, {.name = name + " #" + std::to_string(collectives_)});
    try {
        block([&](auto timeout) { return engine.wait_for(said, timeout); });
    } catch (const OpError& error) {  // Injected. The others would wait for ever.
        leave(error.what());
        throw;
    }
    progress_.flush();
    throw_if_diverged();
}

void Rank::wait_local(const BufferArgument& buffer) {
    block([&](auto timeout) { return storage.wait_for(buffer, timeout); });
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

void Rank::throw_poison(const Spread& spread, const FaultPtr& fault) {
    if (fault->rank == own) {
        seen_.emplace(fault->number, fault->summary());
    }
    const std::string label = spread.name.empty() ? "an unnamed buffer" : quote(spread.name);
    throw Fault::for_waiter(fault, "cannot read " + label + ": " + fault->summary() +
                                       "\n  Fix the cause, then overwrite " + label + " or call clear_error on it.");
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
                block([&](auto timeout) { return engine.wait_for(Access{flag, mode}, timeout); });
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
        block([&](auto timeout) { return engine.wait_all_for(timeout); });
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
    const bool was_seen = divergence_seen_;
    try {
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
