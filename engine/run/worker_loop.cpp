// The part of `ThreadedExecutor` that a worker runs: choosing the next operation, searching for one, and sleeping.
#include <array>

#include "engine/run/core.hpp"
#include "engine/run/tasks.hpp"
#include "engine/run/threaded_executor.hpp"

namespace rwflow::detail {

void ThreadedExecutor::work(Worker self) noexcept {
    if (!self.substitute) {
        self.seat.worker = self.index;
        steering_.start(self.seat);
    }
    if (core_.options.watchdog.count() == 0) {
        self.stamper.allow_inheriting();
    }
    Operation* next = nullptr;
    while (true) {
        steering_.between_operations(self.seat);
        next = choose(self, next);
        if (next == nullptr) {
            next = search(self);
        }
        if (next != nullptr) {
            next = core_.running.run(*next, self);
        }
        if (should_leave(self)) [[unlikely]] {
            if (next != nullptr) {
                enqueue(self.slot->queue, std::array{std::exchange(next, nullptr)}, End::front);
            }
            if (leave(self)) {
                return;
            }
        }
    }
}

inline Operation* ThreadedExecutor::choose(Worker& self, Operation* successor) noexcept {
    if (++self.turn % tuning::fairness_period == 0) [[unlikely]] {
        self.fair_at_ms = self.stamper.milliseconds() + tuning::fairness_milliseconds;
        return be_fair(self, successor != nullptr ? successor : self.slot->queue.pop());
    }
    Operation* next = take_best(self, successor);
    if (self.stamper.milliseconds() >= self.fair_at_ms && next != nullptr) [[unlikely]] {
        return give_way(self, next);
    }
    return next;
}

// Counting operations is no measure of fairness if they are slow. The first call after a sleep only sets the clock.
[[gnu::noinline]] Operation* ThreadedExecutor::give_way(Worker& self, Operation* next) noexcept {
    const bool is_urgent = next->rank() > 0;
    if (is_urgent && next->is_nested() && self.turn - self.fair_turn < tuning::nested_turns) {
        return next;
    }
    self.fair_turn = self.turn;
    if (std::exchange(self.fair_at_ms, StartStamp::now(0).milliseconds() + tuning::fairness_milliseconds) == 0) {
        return next;
    }
    if (next->is_nested()) {
        std::array<Operation*, tuning::steal_batch> room;  // NOLINT(*-member-init): only the part taken is read.
        if (const auto taken = take_pushed(self, room); !taken.empty()) {
            enqueue(self.slot->queue, taken, End::back);
        }
        return be_fair(self, next);
    }
    if (is_urgent) {
        return next;
    }
    const std::size_t pushed = pushed_count();
    if (pushed != 0 && pushed <= tuning::few_waiting) {
        return answer_urge(self, next);
    }
    if (WorkQueue& own = self.slot->queue; !own.looks_empty() && own.size() <= tuning::few_waiting) {
        if (Operation* waiting = own.pop()) {
            enqueue(own, std::array{next}, End::back);
            return waiting;
        }
    }
    return next;
}

Operation* ThreadedExecutor::let_others_pass(Runner& runner, Operation& next) noexcept {
    auto& self = static_cast<Worker&>(runner);
    if (self.slot != nullptr) {
        std::array<Operation*, tuning::steal_batch> room;  // NOLINT(*-member-init): only the part taken is read.
        if (const auto taken = take_pushed(self, room); !taken.empty()) {
            enqueue(self.slot->queue, taken, End::back);
        }
        if (self.slot->queue.looks_empty()) {
            return &next;
        }
    }
    submit(std::array{&next}, &runner, Source::released);
    return nullptr;
}

// The successor of the last operation finds its inputs warm, and passes through no queue.
inline Operation* ThreadedExecutor::take_best(Worker& self, Operation* successor) noexcept {
    for (PriorityQueues::Top top; (top = prioritised_.top(self.slot->index)).priority > 0;) {
        if (Operation* urgent = prioritised_.pop(top)) {
            if (successor != nullptr) {
                enqueue(self.slot->queue, std::array{successor}, End::front);
            }
            return urgent;
        }
    }
    Operation* next = successor != nullptr ? successor : self.slot->queue.pop();
    return next != nullptr && urge_.load(std::memory_order_relaxed) != self.seen_urge ? answer_urge(self, next) : next;
}

// Somebody has begun to wait, most likely for what it has just pushed. A busy worker would not see that for long.
[[gnu::noinline]] Operation* ThreadedExecutor::answer_urge(Worker& self, Operation* next) noexcept {
    self.seen_urge = urge_.load(std::memory_order_acquire);
    std::array<Operation*, tuning::steal_batch> room;  // NOLINT(*-member-init): only the part taken is read.
    const auto taken = take_pushed(self, room);
    if (taken.empty()) {
        return next;
    }
    enqueue(self.slot->queue, std::array{next}, End::front);
    return keep(self, taken);
}

// Work that keeps renewing itself must not starve the rest. Every other time, the oldest operation of one heap
// of priorities runs. In between, the worker's queue moves on, and takes in one operation from places that a busy
// worker never looks at.
Operation* ThreadedExecutor::be_fair(Worker& self, Operation* next) noexcept {
    WorkQueue& own = self.slot->queue;
    const unsigned round = ++self.fair_round;
    if (round % 2 == 0) {
        if (Operation* oldest = prioritised_.pop_oldest(round / 2)) {
            if (next != nullptr) {
                enqueue(own, std::array{next}, End::front);
            }
            return oldest;
        }
        prioritised_.forget_if_empty();
    }
    std::array<Operation*, 3> waiting{};
    std::size_t count = take_pushed(self, std::span{waiting}.first(1)).size();
    if (const auto& victims = self.slot->victims; !victims.empty()) {
        WorkQueue& victim = slots_[victims[round / 2 % victims.size()]].queue;
        count += victim.steal(std::span{waiting}.subspan(count, 1), End::front).size();
    }
    if (count == 0 && own.looks_empty()) {
        return next;
    }
    if (next != nullptr) {
        waiting[count++] = next;
    }
    if (count != 0) {
        enqueue(own, std::span{waiting}.first(count), End::back);
    }
    return own.pop();
}

// Returns null if it has only helped with loops or tasks, or should leave.
Operation* ThreadedExecutor::search(Worker& self) noexcept {
    Spinner spinner{tuning::search_time};
    if (Operation* found = look_around(self, spinner.now())) {
        return found;
    }
    if (Operation* found = look_nearby(self, spinner.now())) {
        return found;
    }
    if (!forks.looks_empty()) {
        return run_stolen_task(self);
    }
    Operation* found = nullptr;
    OpenLoops::Board* loop = nullptr;
    bool within_cap = idle_.start_searching();
    while (!should_leave(self)) {
        if (!within_cap || !spinner.spin()) {
            within_cap = sleep(self, !within_cap);
            spinner = Spinner{tuning::search_time};
        }
        steering_.between_operations(self.seat);
        found = look_around(self, spinner.now());
        loop = found == nullptr ? loops_.enter() : nullptr;
        if (found != nullptr || loop != nullptr || !forks.looks_empty()) {
            break;
        }
    }
    idle_.stop_searching([&] { return any_work(); });
    if (loop != nullptr) {
        return help_with_loops(self, loop);
    }
    return found != nullptr || should_leave(self) ? found : run_stolen_task(self);
}

// Returns whether the worker may keep searching afterwards: see Note [Dozing].
bool ThreadedExecutor::sleep(Worker& self, bool doze) noexcept {
    Idle::Sleeper sleeper{.slot = self.slot->index, .substitute = self.substitute, .signal = {}, .dozing = doze};
    const auto spin = [&] {
        for (Spinner spinner{tuning::search_time}; !sleeper.signal.raised() && spinner.spin();) {
        }
        return sleeper.signal.raised();
    };
    steering_.leave(self.seat);
    const bool within_cap = idle_.sleep(
        sleeper, [&] { return should_leave(self) || any_work(); }, spin, [&] { return self.scratch.rest(); });
    steering_.sit(self.seat);
    self.stamper.expire();
    self.fair_at_ms = 0;
    if (!within_cap) {
        self.poll_at = {};  // It has only one look, which must not leave out the inboxes.
    }
    return within_cap;
}

// One loop is often followed by the next at once. So a helper watches for that for a moment, and does not count as
// searching meanwhile. Any operation that it finds comes first.
Operation* ThreadedExecutor::help_with_loops(Worker& self, OpenLoops::Board* board) noexcept {
    while (board != nullptr) {
        {
            const Loop& loop = *board->loop.load(std::memory_order_relaxed);
            const ProbedSpan span{core_, trace::Event::loop, core_.probe != nullptr ? loop.operation().seq : 0, &self};
            self.stamper.expire();
            self.leaders = board->leaders;
            OpenLoops::help(*std::exchange(board, nullptr), self.slot->index, self);
            self.leaders = 0;
        }
        for (Spinner spinner{tuning::next_loop_time}; board == nullptr && !should_leave(self);) {
            steering_.between_operations(self.seat);
            if (Operation* found = look_around(self, spinner.now())) {
                return found;
            }
            board = loops_.enter();
            if (board == nullptr && !spinner.spin()) {
                break;
            }
        }
    }
    return nullptr;
}

// Between dependent operations a worker is idle only for a moment. Counting it as searching would move the line of
// that count twice for each, with both threads waiting for it.
Operation* ThreadedExecutor::look_nearby(Worker& self, Clock::time_point now) noexcept {
    const auto& victims = self.slot->victims;
    for (int look = 0; look < tuning::quick_looks && !victims.empty(); ++look) {
        if (Operation* offered = slots_[victims[look % victims.size()]].queue.take_offer()) {
            return offered;
        }
        if (urge_.load(std::memory_order_relaxed) != self.seen_urge) {
            return look_around(self, now);
        }
        relax();
    }
    return nullptr;
}

// Note [Polling]
// A worker that takes each operation the moment it is pushed makes every push wait for cache lines. So it
// looks at the pushers' queue only every few microseconds, and then finds a batch, unless somebody waits. While the
// worker runs several operations between two looks and still runs out, it is outrunning a stream, and the pause grows.
Operation* ThreadedExecutor::look_around(Worker& self, Clock::time_point now) noexcept {
    const PriorityQueues::Top top = prioritised_.top(self.slot->index);
    if (top.priority > 0) {
        return prioritised_.pop(top);
    }
    if (Operation* own = self.slot->queue.pop()) {  // A substitute may have left it there.
        return own;
    }
    const unsigned urge = urge_.load(std::memory_order_acquire);  // Shows the pushes before that wait.
    std::array<Operation*, tuning::steal_batch> room;             // NOLINT(*-member-init): only the part taken is read.
    if (now >= self.poll_at || urge != self.seen_urge || top.priority < 0) {
        self.seen_urge = urge;
        const auto pushed = take_pushed(self, room);
        const bool in_stream = self.turn - std::exchange(self.polled_turn, self.turn) >= tuning::stream_operations;
        self.poll_pause = in_stream ? std::min(2 * self.poll_pause, tuning::longest_poll_pause) : tuning::poll_pause;
        self.poll_at = pushed.size() < room.size() ? now + self.poll_pause : now;
        if (!pushed.empty()) {
            return keep(self, pushed);
        }
    }
    for (const int victim : self.slot->victims) {
        if (const auto stolen = slots_[victim].queue.steal(room, End::back); !stolen.empty()) {
            return keep(self, stolen);
        }
    }
    return top.priority < 0 ? prioritised_.pop(top) : nullptr;
}

// The sources take turns, so that no pusher starves another.
std::span<Operation*> ThreadedExecutor::take_pushed(Worker& self, std::span<Operation*> room) noexcept {
    const auto shards = static_cast<unsigned>(core_.shards().size());
    for (unsigned tried = 0; tried <= shards; ++tried) {
        self.source = self.source < shards ? self.source + 1 : 0;
        const auto taken = self.source < shards ? inboxes_[self.source].take(room) : incoming_.steal(room, End::front);
        if (!taken.empty()) {
            return taken;
        }
    }
    return {};
}

// Returns the first, and queues the rest.
Operation* ThreadedExecutor::keep(Worker& self, std::span<Operation* const> taken) noexcept {
    for (const Operation* operation : taken) {
        operation->prefetch();
    }
    if (taken.size() > 1) {
        enqueue(self.slot->queue, taken.subspan(1), End::back);
    }
    return taken.front();
}

std::size_t ThreadedExecutor::pushed_count() const noexcept {
    std::size_t count = incoming_.size();
    for (const Inbox& inbox : std::span{inboxes_}.first(core_.shards().size())) {
        count += inbox.size();
    }
    return count;
}

bool ThreadedExecutor::any_work() noexcept {
    const Shards& shards = core_.shards();
    for (std::size_t shard = 0; shard < shards.size(); ++shard) {
        if (!inboxes_[shard].looks_empty() || !inboxes_[shard].surely_empty(shards[shard].lock)) {
            return true;
        }
    }
    return !incoming_.surely_empty() || !prioritised_.surely_empty() || loops_.want_help() || !forks.surely_empty() ||
           std::ranges::any_of(slots_, [](const Slot& slot) { return !slot.queue.surely_empty(); });
}

// Relaxed: whoever changes either then calls `wake_if`, whose lock shows it to a thread that is going to sleep.
bool ThreadedExecutor::should_leave(const Worker& self) const noexcept {
    return stopping_.load(std::memory_order_relaxed) ||
           (self.substitute && self.slot->surplus.load(std::memory_order_relaxed) > 0);
}

bool ThreadedExecutor::leave(Worker& self) noexcept {
    const std::lock_guard guard{self.slot->mutex};
    if (!should_leave(self)) {
        return false;
    }
    self.slot->surplus.fetch_sub(1, std::memory_order_relaxed);
    return true;
}

}  // namespace rwflow::detail
