#include "storage/core/storage_core.hpp"

namespace rwflow::detail {

StorageCore::StorageCore(std::shared_ptr<Core> engine, const StorageOptions& options)
    : core{std::move(engine)},
      devices{*core, mutex, options},
      objects{*core, mutex, devices, lifeline, options.pooled},
      checked{core->options.checked_access
                  ? std::make_unique<CheckedAccess>(*core, devices, options.resource == nullptr)
                  : nullptr} {
    if (devices.has_budget(0) || checked != nullptr || core->injects_faults) {
        planner.attend();
    }
    join_forks();
    core->lifeline.acquire();
}

StorageCore::~StorageCore() {
    leave_forks();
    core->lifeline.release();  // `core` keeps the engine's state alive until the parts are gone.
}

void StorageCore::lock_for_fork() noexcept {
    partial_rings.lock_for_fork();
    mutex.lock_for_fork();
    stager.lock_for_fork();
}

void StorageCore::unlock_after_fork() noexcept {
    stager.unlock_after_fork();
    mutex.unlock_after_fork();
    partial_rings.unlock_after_fork();
}

void StorageCore::recover_in_child() noexcept {
    mutex.recover_in_child();
    reviewer.recover_in_child();
    pager.recover_in_child();
    devices.recover_in_child();
    partial_rings.recover_in_child();
}

}  // namespace rwflow::detail
