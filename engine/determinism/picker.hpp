// Which of the ready operations runs next on a `CallerExecutor`, and whether the caller goes on first.
#pragma once

#include <memory>
#include <string>

#include "engine/determinism/script.hpp"
#include "engine/extension.hpp"

namespace rwflow::detail {

class Journal;

/// The executor's lock guards it.
class Picker {
public:
    Picker() = default;
    Picker(const Picker&) = delete;
    Picker& operator=(const Picker&) = delete;
    virtual ~Picker() = default;

    virtual void add(Operation& ready) = 0;
    [[nodiscard]] virtual bool empty() const noexcept = 0;
    /// Whether one may be taken. A picker that follows a plan may have ready operations whose turn has not come.
    [[nodiscard]] virtual bool has_next() const noexcept { return !empty(); }
    virtual Operation& take() noexcept = 0;
    virtual Operation* take_dependency(const Operation& step) noexcept = 0;

    /// Whether the host thread returns from its call now. `event` is empty without a journal.
    virtual bool lets_host_go_on(Executor::Call call, const std::string& event) noexcept = 0;
    /// The same for a body whose wait has ended.
    [[nodiscard]] virtual bool lets_body_go_on(const std::string& /*event*/) const noexcept { return true; }

    /// Under the graph's lock too: somebody is about to wait for `step`.
    virtual void note_wait(Graph& /*graph*/, Operation& /*step*/) {}
    /// Nobody waits any more.
    virtual void note_waits_ended() noexcept {}
    /// The program waits outside the engine, perhaps for what is held back.
    virtual void note_stall() {}
    /// A second thread calls the engine, so the first may be waiting outside it without the engine ever seeming
    /// stalled.
    virtual void note_second_caller() noexcept {}

    // For those that follow a plan. Once they have diverged from it they go on in push order.

    /// Whether the plan orders several threads, so that one may have to wait for another to get to its next call.
    [[nodiscard]] virtual bool spans_threads() const noexcept { return false; }
    /// Whether the body that `take` would give is still waiting when the host thread next goes on.
    [[nodiscard]] virtual bool next_outlasts_call() const { return false; }
    virtual void note_event(const ScheduleEvent& /*event*/) {}
    /// Nothing that the plan allows can happen.
    virtual void give_up() {}
    virtual void note_end() {}
    /// Where it has diverged; empty while it has not.
    [[nodiscard]] const std::string& divergence() const noexcept { return divergence_; }

protected:
    void diverge(std::string where) {
        if (divergence_.empty()) {
            divergence_ = std::move(where);
        }
    }
    [[nodiscard]] bool diverged() const noexcept { return !divergence_.empty(); }

private:
    std::string divergence_;
};

std::unique_ptr<Picker> make_serial_picker(std::size_t expected_backlog);
std::unique_ptr<Picker> make_seeded_picker(std::uint64_t seed);
/// For `swap` and `script`.
std::unique_ptr<Picker> make_planned_picker(const Journal& journal);

}  // namespace rwflow::detail
