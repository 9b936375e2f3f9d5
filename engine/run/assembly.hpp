// What the core needs from the folders above it. `engine/api` gives each core one of these.
#pragma once

#include <memory>
#include <rwflow/var.hpp>
#include <span>
#include <string>

namespace rwflow::detail {

class Executor;
class Probe;

/// Chooses an engine's executor and probe, and owns whatever else the options ask for, such as a watchdog.
/// No member is called for a push or a run.
class Assembly {
public:
    Assembly() = default;
    Assembly(const Assembly&) = delete;
    Assembly& operator=(const Assembly&) = delete;
    virtual ~Assembly() = default;

    /// Whether a journal names the engine's events.
    [[nodiscard]] virtual bool names_events() const noexcept = 0;
    /// Whether the engine will have a probe. If so, the graph must keep one lock.
    [[nodiscard]] virtual bool needs_probe() const = 0;
    /// Called again in a forked child.
    [[nodiscard]] virtual std::unique_ptr<Executor> make_executor() = 0;
    /// Null if nothing observes the engine.
    [[nodiscard]] virtual std::unique_ptr<Probe> make_probe() = 0;

    /// After the executor has started, and also in a forked child.
    virtual void start() = 0;
    /// Around `Executor::stop`. Several threads may call them at once.
    virtual void before_stop() noexcept = 0;
    virtual void after_stop() = 0;
    virtual void recover_in_child() noexcept = 0;

    /// The text of `Engine::explain`. No accesses stand for everything.
    [[nodiscard]] virtual std::string explain(std::span<const Access> accesses) = 0;
};

}  // namespace rwflow::detail
