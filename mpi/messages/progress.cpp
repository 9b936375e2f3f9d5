#include "mpi/messages/progress.hpp"

#include <sys/prctl.h>

namespace rwflow::detail::net {

Progress::Progress(Exchange& exchange, const Executor& executor, std::vector<int> cpus)
    : exchange_{exchange}, executor_{executor} {
    if (Wire::allows_any_thread()) {
        thread_ = std::thread{[this, cpus = std::move(cpus)] {
            os::name_this_thread("rwflow mpi");
            os::bind_this_thread(cpus);
            prctl(PR_SET_TIMERSLACK, 1000);  // In nanoseconds. By default each pause would be 50 µs longer.
            run();
        }};
    }
}

Progress::~Progress() {
    post([](Exchange& exchange) { exchange.close(); });
    has_thread() ? thread_.join() : run();
}

void Progress::post(Order order) {
    {
        const std::lock_guard guard{mutex_};
        posted_.push_back(std::move(order));
    }
    doorbell_.ring();
}

bool Progress::turn() {
    if (doorbell_.answer()) {
        const std::lock_guard guard{mutex_};
        taken_.swap(posted_);
    }
    const bool ordered = !taken_.empty();
    for (const Order& order : taken_) {
        order(exchange_);
    }
    taken_.clear();
    return exchange_.poll() || ordered;
}

void Progress::drive() {
    while (turn()) {
    }
}

void Progress::run() {
    bool had_event = false;
    for (auto last_event = Clock::now(); !exchange_.is_finished();) {
        if (turn()) {
            last_event = Clock::now();
            had_event = true;
        } else if (!exchange_.is_busy()) {
            doorbell_.sleep(never);
        } else {
            const auto now = Clock::now();
            // Just after an event, the worker that has posted it has had no time to become idle.
            const bool is_fresh = std::exchange(had_event, false);
            last_event = exchange_.is_moving() ? now : last_event;
            const bool has_core = executor_.has_idle_worker();
            if (has_core && now - last_event < tuning::spin_time) {
                std::this_thread::yield();
            } else {
                const auto least = has_core || is_fresh ? tuning::idle_pause : tuning::busy_pause;
                doorbell_.sleep(now + std::clamp<Clock::duration>((now - last_event) / tuning::pause_divisor, least,
                                                                  tuning::longest_pause));
            }
        }
    }
}

}  // namespace rwflow::detail::net
