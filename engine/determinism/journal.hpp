// Names the events of one engine (see Note [Naming events]), and records them. An engine has one only while it
// is recorded, or follows a schedule that names events.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "engine/determinism/session.hpp"
#include "engine/extension.hpp"

namespace rwflow::detail {

/// Any thread may call any member. Its lock is a leaf.
class Journal {
public:
    explicit Journal(std::shared_ptr<ScheduleSession> shared);

    /// Before the operation can start. `pusher` is null for a push from outside.
    void note_push(const Operation& operation, const Operation* pusher);
    [[nodiscard]] std::string id_of(const Operation& operation) const;
    /// An operation on a GPU can come to the executor again after its start.
    [[nodiscard]] bool has_started(const Operation& operation) const;
    [[nodiscard]] ScheduleEvent start_of(const Operation& operation) const;

    /// These give the event that is about to happen. `start` gives it only once.
    [[nodiscard]] std::optional<ScheduleEvent> start(const Operation& operation);
    [[nodiscard]] ScheduleEvent after_push();
    [[nodiscard]] ScheduleEvent after_wait(const Operation* waiter, std::string what);

    void record(const ScheduleEvent& event) const;
    /// Something that makes the run depend on more than its schedule.
    void note(std::string_view text) const;
    /// Returns why the record is incomplete, if it is.
    [[nodiscard]] std::string end();

    const std::shared_ptr<ScheduleSession> session;
    const int engine;
    std::atomic<int> unsettled_completions{0};

private:
    struct Actor {
        std::string id{};  // For a thread, what the ids of its pushes start with.
        std::uint64_t pushes = 0;
        std::uint64_t waits = 0;
        bool started = false;
    };

    /// The calling thread, outside any body. Both need the lock.
    Actor& caller(const Operation* first_push);
    [[nodiscard]] std::string place_of(const Actor& thread) const;

    const std::string prefix_;
    const std::uint64_t owner_;  // The thread that has made the engine; 0 if every thread counts as that one.
    mutable std::mutex mutex_;   // Guards all below.
    Actor host_;
    std::unordered_map<std::uint64_t, Actor> guests_;  // The other threads.
    std::unordered_map<std::uint64_t, std::uint64_t> namesakes_;
    std::unordered_map<const Operation*, Actor> actors_;  // A record that is reused replaces its entry.
    bool ended_ = false;
};

}  // namespace rwflow::detail
