#include "engine/api/assemble.hpp"

#include "engine/api/probe_pair.hpp"
#include "engine/base/settings.hpp"
#include "engine/determinism/caller_executor.hpp"
#include "engine/determinism/fault_probe.hpp"
#include "engine/determinism/journal_probe.hpp"
#include "engine/determinism/schedule_settings.hpp"
#include "engine/observe/explain.hpp"
#include "engine/observe/trace_probe.hpp"
#include "engine/observe/watchdog.hpp"
#include "engine/run/threaded_executor.hpp"

namespace rwflow::detail {
namespace {

std::unique_ptr<Journal> make_journal() {
    auto session = schedule_session();
    const bool needed = session != nullptr && (session->records || session->plan.names_events());
    return needed ? std::make_unique<Journal>(std::move(session)) : nullptr;
}

/// Makes a probe, which is told after those in `all`.
template <class Kind, class... Arguments>
Kind* add_probe(std::unique_ptr<Probe>& all, Arguments&... arguments) {
    auto added = std::make_unique<Kind>(arguments...);
    Kind* const made = added.get();
    if (all == nullptr) {
        all = std::move(added);
    } else {
        all = std::make_unique<ProbePair>(std::move(all), std::move(added));
    }
    return made;
}

class EngineAssembly final : public Assembly {
public:
    /// Of `core`, only the options exist yet.
    explicit EngineAssembly(Core& core)
        : core_{core},
          journal_{make_journal()},  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): it loses track of the member.
          watchdog_{core.options.watchdog.count() > 0 ? std::make_unique<Watchdog>(core) : nullptr} {}

    [[nodiscard]] bool names_events() const noexcept override { return journal_ != nullptr; }

    [[nodiscard]] bool needs_probe() const override {
        return core_.injects_faults || journal_ != nullptr || TraceProbe::is_wanted(core_.options);
    }

    std::unique_ptr<Executor> make_executor() override {
        if (core_.runs_on_callers) {
            return std::make_unique<CallerExecutor>(core_, journal_.get());
        }
        return std::make_unique<ThreadedExecutor>(core_, core_.placement);
    }

    std::unique_ptr<Probe> make_probe() override {
        std::unique_ptr<Probe> all;
        if (core_.injects_faults) {
            add_probe<FaultProbe>(all, core_.options.faults);
        }
        if (journal_ != nullptr) {
            journal_probe_ = add_probe<JournalProbe>(all, core_, *journal_);
        }
        if (TraceProbe::is_wanted(core_.options)) {
            trace_probe_ = add_probe<TraceProbe>(all, core_);
        }
        return all;
    }

    void start() override {
        if (watchdog_ != nullptr) {
            watchdog_->start();
        }
    }

    void before_stop() noexcept override {
        if (watchdog_ != nullptr) {
            watchdog_->stop();
        }
        if (trace_probe_ != nullptr) {
            trace_probe_->note_thread_times();
        }
    }

    void after_stop() override {
        if (trace_probe_ != nullptr) {
            trace_probe_->finish();
        }
        if (const std::string failure = journal_ != nullptr ? journal_->end() : ""; !failure.empty()) {
            core_.log.write(LogLevel::error, "the file of RWFLOW_RECORD is incomplete: " + failure);
        }
    }

    void recover_in_child() noexcept override {
        if (journal_ != nullptr) {
            journal_probe_->detach();
            forked_journal_ = journal_.release();
        }
        if (trace_probe_ != nullptr) {
            trace_probe_->recover_in_child();
        }
        if (watchdog_ != nullptr) {
            forked_watchdog_ = std::exchange(watchdog_, std::make_unique<Watchdog>(core_)).release();
        }
    }

    std::string explain(std::span<const Access> accesses) override { return detail::explain(core_, accesses); }

private:
    Core& core_;
    // Each of these four is mostly null. The core owns the probes.
    std::unique_ptr<Journal> journal_;
    std::unique_ptr<Watchdog> watchdog_;
    JournalProbe* journal_probe_ = nullptr;
    TraceProbe* trace_probe_ = nullptr;
    // Those of a parent process, which cannot be destroyed.
    Journal* forked_journal_ = nullptr;
    Watchdog* forked_watchdog_ = nullptr;
};

std::unique_ptr<Assembly> make_assembly(Core& core) { return std::make_unique<EngineAssembly>(core); }

}  // namespace

std::shared_ptr<Core> make_core(const Options& options) {
    return std::make_shared<Core>(resolve_schedule(resolve_options(options)), make_assembly);
}

}  // namespace rwflow::detail
