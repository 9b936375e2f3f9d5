// Where the engine injects faults. While it does, every operation has `Extras`, and so passes through `screen`.
#include "engine/run/core.hpp"

namespace rwflow::detail {

void Core::plan_faults(Operation& operation, const Operation* pusher) {
    Extras& more = shards_.first().records.extras(operation);
    more.site = (pusher != nullptr ? pusher->extras->site : outside_site_).next();
    if (!operation.has(observer)) {  // That is a wait.
        more.faults = draw_faults(options.faults, more.site.place, operation.name());
    }
}

bool Core::survives_faults(Operation& operation, Outcome& outcome) const noexcept {
    FaultHits& hits = operation.extras->faults;
    // Once only: on a GPU, an operation that has had to wait for memory comes here again.
    std::this_thread::sleep_for(std::chrono::microseconds{std::exchange(hits.delay_us, 0)});
    if (hits.throws) {
        outcome.error = std::make_exception_ptr(InjectedFault{injected(options.faults, "it was made to throw")});
    }
    return !hits.throws;
}

void Core::drop_if_hit(const Operation& operation, std::exception_ptr& error) const noexcept {
    if (operation.extras->faults.drop && error == nullptr) {
        error = std::make_exception_ptr(Abandoned{injected(options.faults, "its Completion was dropped")});
    }
}

}  // namespace rwflow::detail
