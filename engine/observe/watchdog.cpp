#include "engine/observe/watchdog.hpp"

#include "engine/base/units.hpp"
#include "engine/observe/explain.hpp"

namespace rwflow::detail {

void Watchdog::start() {
    if (!thread_.started()) {
        thread_.start(core_.options.stack_bytes, [this] { watch(); });
    }
}

void Watchdog::stop() noexcept {
    {
        const std::lock_guard guard{mutex_};
        stopping_ = true;
        changed_.notify_one();
        if (own_thread_ == std::this_thread::get_id()) {
            return;
        }
    }
    const std::lock_guard guard{join_mutex_};
    thread_.join();
}

void Watchdog::watch() noexcept {
    using namespace std::chrono_literals;
    os::name_this_thread("rwflow-watchdog");
    const auto least_pause = std::clamp<std::chrono::duration<double>>(core_.options.watchdog / 4, 1ms, 1h);
    std::unique_lock lock{mutex_};
    own_thread_ = std::this_thread::get_id();
    for (auto pause = least_pause; !changed_.wait_for(lock, pause, [&] { return stopping_; });) {
        lock.unlock();
        try {
            const auto start = Clock::now();
            const std::vector<std::string> messages = anyone_waits() ? look() : std::vector<std::string>{};
            // A look holds up the pushers, for a time in proportion to the backlog.
            pause = std::max<decltype(pause)>(least_pause, 20 * (Clock::now() - start));
            for (const std::string& message : messages) {
                core_.log.write(LogLevel::warning, message);
            }
        } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it looks again.
        }
        lock.lock();
    }
    own_thread_ = {};
}

bool Watchdog::anyone_waits() const {
    bool found = false;
    core_.tracking.with_graph([&](Graph& graph) {
        graph.shards.for_each_live([&](const Operation& each) {
            found = each.kind == Kind::wait && Waiter::of(each.status.load(std::memory_order_relaxed)) != nullptr;
            return !found;
        });
    });
    return found;
}

// A thread that polls with timeouts takes over one step each time, and so counts as one long wait.
std::vector<std::string> Watchdog::look() {
    constexpr std::size_t max_watched = 16;  // Each costs a search.
    std::vector<std::string> messages;
    std::map<std::uint64_t, Watched> current;
    with_backlog(core_, [&](const Backlog& backlog) {
        const auto now = Clock::now();
        std::size_t searches = 0;
        for (const Operation* step : backlog.waits()) {
            const auto known = watched_.find(step->seq);
            if (step->status.load(std::memory_order_relaxed) == Waiter::given_up) {
                current.insert(watched_.extract(step->seq));
                continue;
            }
            if (searches++ >= max_watched && known == watched_.end()) {
                continue;
            }
            const Backlog::Account account = backlog.of_wait(*step);
            const bool same = known != watched_.end() && known->second.fingerprint == account.fingerprint;
            Watched& wait = current[step->seq] = same ? known->second : Watched{account.fingerprint, now};
            if (now - wait.since >= wait.patience * core_.options.watchdog && !account.text.empty()) {
                wait.patience *= 4;
                const std::chrono::duration<double, std::nano> stalled = now - wait.since;
                const std::string subject = step->use_count != 0 ? " for " + step->uses()[0].variable().label() : "";
                messages.push_back("a wait" + subject + " has made no progress for " + duration_text(stalled.count()) +
                                   ". It " + account.text);
            }
        }
    });
    watched_ = std::move(current);
    return messages;
}

}  // namespace rwflow::detail
