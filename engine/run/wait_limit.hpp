// Bounds the threads that sleep in bodies (rule 12).
//
// Note [Holding back]
// A body that sleeps in a wait keeps its thread, and a substitute then starts the next operation. If that is of the
// same kind, it will sleep too. So once enough bodies of one *site* (one function, pushed from one line to one lane)
// sleep, the further operations of that site are held back, and start as those waits end. Other work is not delayed.
//
// A wait may depend on an operation that is held back. That must never hang:
// 1. A waiter runs what it depends on itself if it can, which takes no thread.
// 2. The only predecessor of a wait always starts. Several predecessors have a queue and a limit of their own, since
//    a body may wait for thousands that all wait.
// 3. While nothing gets out of the queues, a reviewer looks at the graph. If a wait can only go on through what is
//    held back, it moves that to the second queue, and makes room there.
// 4. The graph does not show what a `Completion`, a latch or another engine waits for. So a queue that has not moved
//    for a stall interval gets more room anyway. The room is taken back as waits end.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "engine/graph/deadlock.hpp"
#include "engine/run/executor.hpp"

namespace rwflow::detail {

class WaitLimit {
public:
    /// Spans a sleep of the calling thread.
    class Sleep {
    public:
        /// `started` is the operation that took the thread, and `wait` is empty unless it is one of this engine's.
        Sleep(WaitLimit& limit, const Operation& started, const Blocked& wait);
        Sleep(const Sleep&) = delete;
        Sleep& operator=(const Sleep&) = delete;
        ~Sleep();

    private:
        friend class WaitLimit;
        WaitLimit& limit_;
        const Operation& started_;
        const Blocked wait_;
    };

    explicit WaitLimit(Core& core) noexcept;

    /// Whether any site is at its limit. Relaxed: it is a hint, and the reviewer makes up for what a waiter misses.
    [[nodiscard]] bool engaged() const noexcept { return engaged_.load(std::memory_order_relaxed); }
    /// Returns false if it holds the ready operation back. It submits that again later.
    [[nodiscard]] bool admit(Operation& operation, Runner& runner) noexcept;
    /// A body begins to wait for these records, or has done so.
    void ask_for(std::span<const Ref> awaited);
    void forget(std::span<const Ref> awaited) noexcept;
    void recover_in_child() noexcept;

    /// It comes after the graph's lock.
    alignas(2 * cache_line_bytes) std::mutex mutex;

private:
    using Lock = std::unique_lock<std::mutex>;
    using SiteKey = std::tuple<const BodyType*, int, bool>;
    using Batch = std::vector<Operation*>;
    enum class Need : std::uint8_t { none, with_others, alone };

    /// By priority, but now and then the oldest.
    struct Queue {
        void add(Operation& operation);
        void remove(const Operation& operation) noexcept;
        [[nodiscard]] Operation& next() noexcept;
        [[nodiscard]] bool empty() const noexcept { return by_age.empty(); }

        std::map<std::uint64_t, Operation*> by_age;
        std::set<std::pair<std::int64_t, std::uint64_t>> by_rank;
        std::size_t extra_room = 0;  // How many more sleepers it allows than it did at first.
        Clock::time_point moved_at{};
        int patience = tuning::patience_for(0);
    };
    struct Site {
        std::size_t sleepers = 0;
        std::array<Queue, 2> queues;  // For `Need::none` and `Need::with_others`.
    };

    [[nodiscard]] static SiteKey key_of(const Operation& operation) noexcept;
    [[nodiscard]] Need need_of(std::uint64_t seq) const noexcept;
    [[nodiscard]] std::size_t first_limit(std::size_t queue) const noexcept { return (queue + 1) * usual_limit_; }
    [[nodiscard]] bool has_room(const Site& site, std::size_t queue) const noexcept;
    void make_room(Site& site, std::size_t queue, std::size_t count) const noexcept;
    void note_need(std::uint64_t seq, Need need, Batch& released);
    void release(Site& site, Batch& released);
    void release(Operation& operation, Batch& released);
    void finish(Lock& lock, const Batch& released, Runner* from) noexcept;
    bool start_reviews() noexcept;
    void review_while_holding() noexcept;
    void review(Batch& released);

    alignas(2 * cache_line_bytes) std::atomic<bool> engaged_{false};  // Every run reads this line.
    Core& core_;
    const std::size_t usual_limit_;

    // Guarded by `mutex`.
    alignas(2 * cache_line_bytes) std::condition_variable emptied_;
    std::map<SiteKey, Site> sites_;
    std::unordered_set<const Sleep*> sleeps_;
    // These three go by `seq`.
    std::unordered_map<std::uint64_t, Operation*> held_;
    std::unordered_map<std::uint64_t, Need> needs_;
    std::unordered_set<std::uint64_t> released_;  // On their way back to `admit`.
    std::size_t full_sites_ = 0;
    std::uint64_t moves_ = 0;
    bool reviewing_ = false;
    bool saw_running_body_ = false;  // At the last review.
};

}  // namespace rwflow::detail
