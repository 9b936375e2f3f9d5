#include "engine/run/wait_limit.hpp"

#include "engine/base/scope_exit.hpp"
#include "engine/graph/standstill.hpp"
#include "engine/run/core.hpp"

namespace rwflow::detail {

void WaitLimit::Queue::add(Operation& operation) {
    if (empty() && moved_at == Clock::time_point{}) {
        moved_at = Clock::now();
    }
    by_age.emplace(operation.seq, &operation);
    by_rank.emplace(-std::int64_t{operation.rank()}, operation.seq);
}

void WaitLimit::Queue::remove(const Operation& operation) noexcept {
    by_age.erase(operation.seq);
    by_rank.erase({-std::int64_t{operation.rank()}, operation.seq});
}

Operation& WaitLimit::Queue::next() noexcept {
    Operation& best = *by_age.find(by_rank.begin()->second)->second;
    if ((patience -= tuning::patience_cost(best.is_nested())) > 0) {
        return best;
    }
    patience = tuning::patience_for(0);  // Finding the oldest takes no search here.
    return *by_age.begin()->second;
}

// A schedule that is recorded or followed decides every start itself.
WaitLimit::WaitLimit(Core& core) noexcept
    : core_{core},
      usual_limit_{core.assembly->names_events()
                       ? SIZE_MAX / 4
                       : std::max({tuning::sleepers_per_site, 2 * static_cast<std::size_t>(core.workers()),
                                   2 * static_cast<std::size_t>(core.options.blocking_threads)})} {}

WaitLimit::Sleep::Sleep(WaitLimit& limit, const Operation& started, const Blocked& wait)
    : limit_{limit}, started_{started}, wait_{wait} {
    const Lock lock{limit.mutex};
    Site& site = limit.sites_[key_of(started)];
    limit.sleeps_.insert(this);
    if (++site.sleepers == limit.usual_limit_) {
        ++limit.full_sites_;
        limit.engaged_.store(true, std::memory_order_relaxed);
    }
}

WaitLimit::Sleep::~Sleep() {
    Batch released;
    Lock lock{limit_.mutex};
    limit_.sleeps_.erase(this);
    const auto entry = limit_.sites_.find(key_of(started_));
    Site& site = entry->second;
    for (std::size_t queue = 0; queue < site.queues.size(); ++queue) {
        std::size_t& extra = site.queues[queue].extra_room;
        extra -= extra != 0 && site.sleepers >= limit_.first_limit(queue) + extra ? 1 : 0;
    }
    limit_.full_sites_ -= site.sleepers-- == limit_.usual_limit_ ? 1 : 0;
    limit_.release(site, released);
    if (site.sleepers == 0 && std::ranges::all_of(site.queues, &Queue::empty)) {
        limit_.sites_.erase(entry);
    }
    limit_.finish(lock, released, limit_.core_.own_runner());
}

WaitLimit::SiteKey WaitLimit::key_of(const Operation& operation) noexcept {
    return {operation.body, operation.line, operation.has(blocking)};
}

WaitLimit::Need WaitLimit::need_of(std::uint64_t seq) const noexcept {
    const auto found = needs_.find(seq);
    return found != needs_.end() ? found->second : Need::none;
}

bool WaitLimit::has_room(const Site& site, std::size_t queue) const noexcept {
    return site.sleepers < first_limit(queue) + site.queues[queue].extra_room;
}

void WaitLimit::make_room(Site& site, std::size_t queue, std::size_t count) const noexcept {
    const std::size_t limit = std::max(site.sleepers + count, first_limit(queue));
    site.queues[queue].extra_room = std::max(site.queues[queue].extra_room, limit - first_limit(queue));
}

// An operation that holds claims would keep them from others, and a launch or a flight may have started already.
bool WaitLimit::admit(Operation& operation, Runner& runner) noexcept {
    const bool exempt = runner.help_depth != 0 || operation.body->invoke == nullptr ||
                        (operation.has(claims) && operation.extras->claim == Extras::Claim::held) ||
                        (operation.gpu() != nullptr && operation.extras->flight.stage > Flight::Stage::late);
    Batch released;
    Lock lock{mutex};
    const bool had_its_turn = released_.erase(operation.seq) != 0;
    bool admitted = true;
    if (const auto entry = sites_.find(key_of(operation)); entry != sites_.end()) {
        Site& site = entry->second;
        const Need need = need_of(operation.seq);
        const std::size_t index = need == Need::none ? 0 : 1;
        Queue& queue = site.queues[index];
        admitted = exempt || need == Need::alone || (has_room(site, index) && (had_its_turn || queue.empty())) ||
                   !start_reviews();
        if (!admitted) {
            queue.add(operation);
            held_.emplace(operation.seq, &operation);
        } else if (had_its_turn) {
            queue.moved_at = queue.empty() ? Clock::time_point{} : Clock::now();
            ++moves_;
        }
        release(site, released);
    }
    if (admitted) {
        needs_.erase(operation.seq);
    }
    finish(lock, released, &runner);
    return admitted;
}

void WaitLimit::ask_for(std::span<const Ref> awaited) {
    Batch released;
    Lock lock{mutex};
    const ScopeExit submit{[&] { finish(lock, released, core_.own_runner()); }};
    for (const Ref each : awaited) {
        note_need(each.seq, awaited.size() == 1 ? Need::alone : Need::with_others, released);
    }
}

void WaitLimit::forget(std::span<const Ref> awaited) noexcept {
    const Lock lock{mutex};
    for (const Ref each : awaited) {
        if (!held_.contains(each.seq)) {
            needs_.erase(each.seq);
        }
    }
}

void WaitLimit::recover_in_child() noexcept {
    std::construct_at(&emptied_);  // The old condition variable may count a waiter that is gone.
    sites_.clear();
    sleeps_.clear();
    held_.clear();
    needs_.clear();
    released_.clear();
    full_sites_ = 0;
    reviewing_ = false;
    engaged_.store(false, std::memory_order_relaxed);
}

void WaitLimit::note_need(std::uint64_t seq, Need need, Batch& released) {
    Need& known = needs_[seq];
    const auto held = held_.find(seq);
    if (std::exchange(known, std::max(known, need)) >= need || held == held_.end()) {
        return;
    }
    Operation& operation = *held->second;
    Site& site = sites_.at(key_of(operation));
    site.queues[0].remove(operation);
    if (need == Need::alone) {
        site.queues[1].remove(operation);
        release(operation, released);
    } else {
        site.queues[1].add(operation);
        release(site, released);
    }
}

// Each operation that gets in lets two more try. So a queue drains in parallel while there is room, and few go round
// in vain when there is none.
void WaitLimit::release(Site& site, Batch& released) {
    for (std::size_t index = site.queues.size(), left = 2; index-- > 0;) {
        for (Queue& queue = site.queues[index]; left != 0 && !queue.empty() && has_room(site, index); --left) {
            Operation& operation = queue.next();
            queue.remove(operation);
            release(operation, released);
        }
    }
}

void WaitLimit::release(Operation& operation, Batch& released) {
    released.push_back(&operation);
    released_.insert(operation.seq);
    held_.erase(operation.seq);
}

void WaitLimit::finish(Lock& lock, const Batch& released, Runner* from) noexcept {
    if (held_.empty() && released_.empty()) {
        emptied_.notify_one();
        if (full_sites_ == 0 && engaged()) {
            engaged_.store(false, std::memory_order_relaxed);
            needs_ = {};
        }
    } else if (!engaged()) {
        engaged_.store(true, std::memory_order_relaxed);
    }
    lock.unlock();
    if (!released.empty()) {
        core_.executor().submit(released, from, Executor::Source::pushed);
    }
}

// Without a reviewer, nothing may be held back.
bool WaitLimit::start_reviews() noexcept {
    try {
        if (!reviewing_) {
            core_.executor().spawn([this](int) { review_while_holding(); });
            reviewing_ = true;
        }
    } catch (const std::exception&) {
        return false;
    }
    return true;
}

// A review takes time in proportion to the backlog, and so is followed by a pause in proportion to itself.
void WaitLimit::review_while_holding() noexcept {
    Clock::duration pause = tuning::shortest_review_pause;
    Lock lock{mutex};
    for (std::uint64_t moves = moves_; !emptied_.wait_for(lock, pause, [&] { return held_.empty(); });) {
        Batch released;
        const auto start = Clock::now();
        const bool moved = std::exchange(moves, moves_) != moves_;
        if (!moved) {
            lock.unlock();
            const Edit edit{core_.tracking};
            lock.lock();
            review(released);
        }
        const auto now = Clock::now();
        const bool acted = !released.empty();
        for (auto& [key, site] : sites_) {
            for (std::size_t index = 0; index < site.queues.size(); ++index) {
                if (Queue& queue = site.queues[index];
                    !queue.empty() &&
                    std::chrono::duration<double>{now - queue.moved_at} >= core_.options.stall_interval) {
                    make_room(site, index, moved || saw_running_body_ ? tuning::least_growth : site.sleepers / 4);
                    queue.moved_at = now;
                }
            }
            release(site, released);
        }
        pause = moved || acted ? tuning::shortest_review_pause
                               : std::min<Clock::duration>(2 * pause, tuning::longest_review_pause);
        pause = std::max(pause, (acted ? 2 : 20) * (now - start));
        finish(lock, released, nullptr);
        lock.lock();
    }
    reviewing_ = false;
}

// Under the graph's lock too.
void WaitLimit::review(Batch& released) {
    std::vector<Blocked> waits = core_.waiting.blocked();
    for (const Sleep* sleep : sleeps_) {
        if (sleep->wait_.operation != nullptr) {
            waits.push_back(sleep->wait_);
        }
    }
    const Standstill found =
        find_standstill(waits, core_.shards(), [&](const Operation& each) { return held_.contains(each.seq); });
    saw_running_body_ = found.any_body_runs;
    if (!found.needed.empty()) {  // What an earlier review has asked for and is still wanted is asked for again.
        std::erase_if(needs_,
                      [&](const auto& each) { return each.second != Need::alone && !held_.contains(each.first); });
    }
    for (const Operation* needed : found.needed) {
        if (held_.contains(needed->seq)) {
            Site& site = sites_.at(key_of(*needed));
            make_room(site, 1, std::max(tuning::least_growth, site.sleepers / 8));
        }
        note_need(needed->seq, Need::with_others, released);
    }
    for (auto& [key, site] : sites_) {
        for (std::size_t index = 0; index < site.queues.size(); ++index) {
            if (found.needed.empty() && !found.anything_moves && !site.queues[index].empty()) {
                make_room(site, index, tuning::least_growth);
            }
        }
        release(site, released);
    }
}

}  // namespace rwflow::detail
