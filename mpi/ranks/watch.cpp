#include "mpi/ranks/watch.hpp"

#include "mpi/ranks/rank.hpp"

namespace rwflow::detail::net {
namespace {

// Without an error, the push itself has thrown.
FaultPtr fault_behind(const std::exception_ptr& error, const Taint& taint, int rank) {
    if (taint.relayed != nullptr) {
        return taint.relayed;
    }
    try {
        if (error != nullptr) {
            std::rethrow_exception(error);
        }
    } catch (const OpError& known) {
        return Fault::of(known, rank, taint.number);
    }
    return std::make_shared<Fault>(Fault{taint.number, rank, 0, "unknown", "", "its push was refused", 0, nullptr});
}

// The engine gets an exception of its own: ThreadSanitizer cannot see the count of one that two threads share.
std::exception_ptr renewed(const std::exception_ptr& error) {
    if (FaultPtr fault = Fault::in(error)) {
        return Fault::exception(std::move(fault));
    }
    try {
        std::rethrow_exception(error);
    } catch (const mpi::Diverged& divergence) {
        return std::make_exception_ptr(mpi::Diverged{divergence.what()});
    } catch (const std::invalid_argument& mismatch) {
        return std::make_exception_ptr(std::invalid_argument{mismatch.what()});
    }
}

void report_failure(Watch& watch) {
    Taint taint{watch.relayed != nullptr ? watch.relayed->number : 0, watch.relayed};
    for (const std::shared_ptr<Taint>& input : watch.inputs) {
        taint.merge(*input);
    }
    const bool is_cause = taint.number == 0;
    taint.number = is_cause ? watch.number : taint.number;
    for (const std::shared_ptr<Taint>& output : watch.outputs) {
        output->merge(taint);
    }

    Rank& rank = watch.rank;
    auto follow = [&rank, taint, keep = is_cause && watch.distributed,
                   excuse = std::move(watch.excuse)](const std::exception_ptr& error) {
        const FaultPtr fault = fault_behind(error, taint, rank.own);
        if (keep && error != nullptr) {
            rank.keep_unseen(fault);
        }
        if (excuse) {
            rank.post([excuse, fault](Exchange& exchange) { excuse(exchange, *fault); });
        }
    };
    if (watch.distributed) {
        rank.engine.on_ready(watch.flag, std::move(follow));
    } else {
        rank.engine.push([follow](Context& context) { follow(context.error()); }, {read(watch.flag)},
                         {.name = "pass an error on", .priority = transfer_priority, .always = true});
    }
}

}  // namespace

// The closure, and so the watch, lives until the `Completion` is settled.
Exchange::Done Watch::start(Completion completion) {
    done = std::move(completion);
    excuse = nullptr;
    return [this](const std::exception_ptr& error) {
        Completion settled = std::move(done);
        succeeded = error == nullptr;
        relayed = succeeded ? nullptr : Fault::in(error);
        succeeded ? settled.finish() : settled.fail(renewed(error));
    };
}

void note_success(Watch& watch) noexcept { watch.succeeded = true; }

Access flag_of(const Watch& watch) noexcept { return overwrite(watch.flag); }

void EndWatch::operator()(Watch* watch) const noexcept {
    const std::unique_ptr<Watch> owned{watch};
    try {
        if (!watch->succeeded) {
            report_failure(*watch);
        }
    } catch (const std::exception& error) {
        watch->rank.give_up(error.what());
    }
}

}  // namespace rwflow::detail::net
