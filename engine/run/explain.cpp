// What the host can ask of a running engine: why it waits, and how much it has done.
#include "engine/graph/internals.hpp"
#include "engine/run/backlog.hpp"
#include "engine/run/core.hpp"

namespace rwflow::detail {

// Note [Naming what may end]
// A holder of the graph's lock may look at any record, but not at its variables: an operation can end at any moment,
// and a worker may then free them. So each passes `naming_` before it is freed. Whoever holds that, and then finds an
// operation pending, knows that its variables will stay.
void Core::with_backlog(const std::function<void(const Backlog&)>& look) {
    const Edit edit{*this};
    const std::lock_guard names{naming_};
    const std::lock_guard units{claims_.mutex};
    look(Backlog{shards_, blocked_, !runs_on_callers_});
}

std::string Core::explain(AccessSource* source) {
    std::string text;
    with_backlog([&](const Backlog& backlog) {
        const auto accesses = source != nullptr ? source->list(shards_.first()) : std::span<const Access>{};
        const Backlog::Account account = source != nullptr ? backlog.of_accesses(accesses) : backlog.of_everything();
        text = accesses.empty() ? "the engine" : Internals::variable(accesses[0])->label();
        text += ' ' + (account.text.empty() ? "waits for nothing" : account.text);
    });
    return text;
}

std::string Core::explain(Access access) {
    struct Only final : AccessSource {
        std::span<const Access> list(Graph& /*graph*/) override { return {&access, 1}; }
        Access access;
    } only;
    own_variable(access, "explain");
    only.access = access;
    return explain(&only);
}

Counters Core::counters() {
    Counters counted{.failed = rare_counts_.failed.load(std::memory_order_relaxed),
                     .skipped = rare_counts_.skipped.load(std::memory_order_relaxed)};
    const Clock::duration throttled{rare_counts_.throttled.load(std::memory_order_relaxed)};
    counted.throttled_seconds = std::chrono::duration<double>{throttled}.count();
    const Edit edit{*this};
    counted.pushed = back_pressure_.pushed();
    counted.ended = back_pressure_.ended();
    counted.pending = counted.pushed - counted.ended;
    return counted;
}

}  // namespace rwflow::detail
