// What a Python `Engine` is, and how it ends: closed, dropped, or with the interpreter.
#pragma once

#include <atomic>
#include <memory>
#include <rwflow/storage.hpp>

#include "bindings/python/src/regions.hpp"

namespace rwflow::python {

struct Runtime {
    Runtime(const Options& options, const StorageOptions& storage_options)
        : engine{options}, storage{engine, storage_options} {}

    /// Drains and joins, without the GIL. Ctrl-C ends the call, which may then be repeated.
    void shutdown(double timeout_seconds);
    /// What `wait_all` throws, unless that only reports the cancelling.
    std::optional<OpError> take_unseen_error();
    void log_unseen_error();

    Engine engine;
    Storage storage;
    Regions regions{engine};
    /// Python bodies that have not started fail with `Cancelled`. Relaxed: it publishes nothing.
    std::atomic<bool> cancelling{false};
    bool has_gpu = false;
};

/// Only Python objects hold one. When the last goes, another thread drains the engine, so no finaliser blocks.
using Owner = std::shared_ptr<Runtime>;

Owner start_runtime(Options options, const StorageOptions& storage_options);

/// For `atexit`. After Ctrl-C it only waits for the bodies that have started.
void stop_runtimes(bool interrupted);

}  // namespace rwflow::python
