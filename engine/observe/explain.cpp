#include "engine/observe/explain.hpp"

#include <mutex>

namespace rwflow::detail {

// Note [Naming what may end]
// A holder of the graph's lock may look at any record, but not at its variables: an operation can end at any moment,
// and a worker may then free them. So each passes the naming lock before it is freed. Whoever holds that, and then
// finds an operation pending, knows that its variables will stay.
void with_backlog(Core& core, const std::function<void(const Backlog&)>& look) {
    const Edit edit{core.tracking};
    const std::lock_guard names{core.tracking.naming_lock()};
    const std::lock_guard units{core.claims.mutex};
    look(Backlog{core.shards(), core.waiting.blocked(), !core.runs_on_callers});
}

std::string explain(Core& core, AccessSource* source) {
    std::string text;
    with_backlog(core, [&](const Backlog& backlog) {
        const auto accesses = source != nullptr ? source->list(core.shards().first()) : std::span<const Access>{};
        const Backlog::Account account = source != nullptr ? backlog.of_accesses(accesses) : backlog.of_everything();
        text = accesses.empty() ? "the engine" : Internals::variable(accesses[0])->label();
        text += ' ' + (account.text.empty() ? "waits for nothing" : account.text);
    });
    return text;
}

std::string explain(Core& core, Access access) {
    struct Only final : AccessSource {
        std::span<const Access> list(Graph& /*graph*/) override { return {&access, 1}; }
        Access access;
    } only;
    core.tracking.own_variable(access, "explain");
    only.access = access;
    return explain(core, &only);
}

}  // namespace rwflow::detail
