#include "mpi/ranks/watch.hpp"

#include "engine/extension.hpp"
#include "mpi/ranks/rank.hpp"

namespace rwflow::detail::net {
namespace {

FaultPtr fault_behind(const std::exception_ptr& error, int rank, std::uint64_t number) {
    try {
        std::rethrow_exception(error);
    } catch (const OpError& known) {
        return Fault::of(known, rank, number);
    }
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
    taint.number = taint.number == 0 ? watch.number : taint.number;
    for (const std::shared_ptr<Taint>& output : watch.outputs) {
        output->merge(taint);
    }

    Rank& rank = watch.rank;
    const auto follow = [&rank, taint, flag = watch.flag, number = watch.number, distributed = watch.distributed,
                         excuse = std::move(watch.excuse)](Context& context) {
        const std::exception_ptr error = context.error();
        if (error == nullptr) {
            rank.give_up("its storage has refused a push, which the other ranks have made");
            return;
        }
        if (distributed && Frame::of(context).poison->hops == 1) {  // It has failed, and was not skipped.
            rank.engine.on_ready(flag, [](const std::exception_ptr&) {});
            if (taint.relayed == nullptr) {
                rank.keep_unseen(fault_behind(error, rank.own, number));
            }
        }
        if (excuse) {
            const FaultPtr fault =
                taint.relayed != nullptr ? taint.relayed : fault_behind(error, rank.own, taint.number);
            rank.post([excuse, fault](Exchange& exchange) { excuse(exchange, *fault); });
        }
    };
    rank.engine.push(follow, {read(watch.flag)},
                     {.name = "pass an error on", .priority = transfer_priority, .always = true});
}

}  // namespace

// The closure, and so the watch, lives until the `Completion` is settled.
Exchange::Done Watch::start(Completion completion) {
    done = std::move(completion);
    excuse = nullptr;
    ++rank.pusher().open_transfers;
    return [this](const std::exception_ptr& error) {
        --rank.pusher().open_transfers;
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
    if (watch->done) {
        die("the engine was shut down while MPI may use a buffer. Destroy the Communicator first", __FILE__, __LINE__);
    }
    try {
        if (!watch->succeeded) {
            report_failure(*watch);
        }
    } catch (const std::exception& error) {
        watch->rank.give_up(error.what());
    }
}

}  // namespace rwflow::detail::net
