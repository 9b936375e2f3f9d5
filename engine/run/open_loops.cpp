#include "engine/run/open_loops.hpp"

#include "engine/base/scope_exit.hpp"

namespace rwflow::detail {

void OpenLoops::run(Loop& loop, int leaders) {
    Entry entry{loop, leaders, nullptr};
    std::unique_lock lock{lock_};
    if (unused_teams_.empty()) {
        lock.unlock();
        entry.team = LoopTeam::create(workers_ + 1);  // The leader may be on the blocking lane.
        lock.lock();
    } else {
        entry.team = std::move(unused_teams_.back());
        unused_teams_.pop_back();
    }
    entry.team->begin(loop);
    open_.push_back(&entry);
    count_.store(open_.size(), std::memory_order_relaxed);
    lock.unlock();
    idle_.notify();
    {
        const ScopeExit closer{[&] { close(entry); }};
        entry.team->lead();
    }
    lock.lock();
    unused_teams_.push_back(std::move(entry.team));
}

void OpenLoops::close(Entry& entry) noexcept {
    std::unique_lock lock{lock_};
    std::erase(open_, &entry);
    count_.store(open_.size(), std::memory_order_relaxed);
    entry.closed = true;
    const bool helped = entry.helpers != 0;
    lock.unlock();
    if (helped && !entry.helpers_gone.spin()) {
        entry.helpers_gone.sleep();
    }
}

OpenLoops::Entry* OpenLoops::find() const noexcept {
    Entry* best = nullptr;
    for (Entry* entry : open_) {
        if (entry->helpers < (best != nullptr ? best->helpers : workers_) && entry->team->wants_help()) {
            best = entry;
        }
    }
    return best;
}

OpenLoops::Entry* OpenLoops::reserve() noexcept {
    if (count_.load(std::memory_order_relaxed) == 0) {
        return nullptr;
    }
    const std::lock_guard guard{lock_};
    Entry* entry = find();
    if (entry != nullptr) {
        ++entry->helpers;
    }
    return entry;
}

void OpenLoops::help(Entry& entry, Runner& runner) noexcept {
    entry.loop.take_part(&runner, [&] { entry.team->join(); });
    std::unique_lock lock{lock_};
    if (--entry.helpers == 0 && entry.closed) {
        lock.unlock();
        entry.helpers_gone.raise();
    }
}

bool OpenLoops::want_help() noexcept {
    lock_.wait_until_free();
    if (count_.load(std::memory_order_relaxed) == 0) {
        return false;
    }
    const std::lock_guard guard{lock_};
    return find() != nullptr;
}

}  // namespace rwflow::detail
