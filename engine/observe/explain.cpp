#include "engine/observe/explain.hpp"

#include <mutex>

namespace rwflow::detail {

void with_backlog(Core& core, const std::function<void(const Backlog&)>& look) {
    const Edit edit{core.tracking};
    const std::lock_guard units{core.claims.mutex};
    look(Backlog{core.shards(), core.waiting.blocked(), !core.runs_on_callers});
}

std::string explain(Core& core, std::span<const Access> accesses) {
    std::string text;
    with_backlog(core, [&](const Backlog& backlog) {
        const Backlog::Account account = accesses.empty()
                                             ? backlog.of_everything()
                                             : backlog.of_records(core.shards().first().find_awaited(accesses));
        text = accesses.empty() ? "the engine" : Internals::variable(accesses[0])->label();
        text += ' ' + (account.text.empty() ? "waits for nothing" : account.text);
    });
    return text;
}

}  // namespace rwflow::detail
