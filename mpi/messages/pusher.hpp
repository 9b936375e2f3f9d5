// The thread that has made the latest call of a communicator, and what it does while it is blocked in the engine.
#pragma once

#include <mutex>
#include <thread>

#include "engine/extension.hpp"
#include "mpi/messages/lookout.hpp"

namespace rwflow::detail::net {

class Pusher final : public Errand {
public:
    /// Moves messages, and returns when to do so again.
    using Drive = std::function<Deadline(bool afresh)>;

    explicit Pusher(Core& core) noexcept : core_{core} {}

    /// For each call of the communicator.
    /// @throws std::logic_error  if the thread may not call MPI.
    void claim() {
        if (!is_for_this_thread()) [[unlikely]] {
            change_thread();
        }
    }
    /// Empty if a thread of ours moves the messages. Once this returns, the former function is not running.
    void set_drive(Drive drive);
    /// Does nothing inside itself. `afresh`: the program has just made a call.
    Deadline drive(bool afresh);

    /// For whoever drives the exchange. Orders that are posted but not yet taken are the caller's to look for.
    [[nodiscard]] Stance stance();

    [[nodiscard]] bool is_for_this_thread() const noexcept override {
        return thread_.load(std::memory_order_relaxed) == std::this_thread::get_id();
    }
    Deadline run() override;
    void note_wait(Ref step, bool begins) noexcept override;

    /// The `Completion`s that the exchange has, or has been posted.
    std::atomic<int> open_transfers{0};
    /// Whether the thread waits inside a call of the communicator, so that no other thread can make one.
    std::atomic<bool> waits_in_call{false};

private:
    void change_thread();

    Core& core_;
    std::atomic<std::thread::id> thread_{std::this_thread::get_id()};  // Relaxed: it publishes nothing.
    std::atomic<bool> begins_wait_{false};                             // Relaxed: a hint.

    std::mutex wait_mutex_;  // Guards the next three. After the graph's lock.
    Ref step_;
    Clock::time_point waits_since_;
    bool has_changed_ = false;

    std::recursive_mutex drive_mutex_;  // Guards the next two.
    Drive drive_;
    bool driving_ = false;
};

}  // namespace rwflow::detail::net
