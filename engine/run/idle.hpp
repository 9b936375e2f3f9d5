// Which workers look for work, which sleep, and who wakes whom.
//
// Note [Sleeping]
// A worker is running, searching or asleep. A submitter wakes a sleeper only if nobody is searching, so a
// stream of pushes pays for no wake-up. In return, every searcher looks at all queues once more after it
// has stopped counting as one: before it sleeps, and, if it was the last, when it has found work (it then
// wakes the next). Ready work is therefore never left while a worker sleeps, unless both of these miss:
//
//     submitter                          searcher
//     A1 take the queue's lock           B1 change `state_`
//     A2 add the work, unlock            B2 see the queue's lock free
//     A3 read `state_`                   B3 read the queue's size
//
// A1, A3, B1 and B2 are sequentially consistent, so they have one order. If B2 comes before A1, then B1 comes
// before A3, and the submitter sees the change. If not, B2 reads the unlock of A2 or a later one, which is a
// release, and B3 sees the work, or that someone has taken it. Taking the lock is the submitter's only fence.
//
// Note [Dozing]
// Every searcher reads every queue, which takes cache lines from the busy workers. So only some may keep searching.
// A worker beyond that cap looks once and then dozes: it counts as asleep, but spins on its own signal for as long as
// it would have searched. Waking it costs no system call. To Note [Sleeping] a doze is a sleep after a short search, so
// no wake-up is lost, whatever the cap and however stale the count.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "engine/base/signal.hpp"

namespace rwflow::detail {

class alignas(2 * cache_line_bytes) Idle {
public:
    struct Sleeper {
        int slot = 0;  // Lower ones are woken first: they are on the better cores.
        bool substitute = false;
        Signal signal;
        bool within_cap = false;  // Set by its waker.
        bool dozing = false;      // Guarded by `mutex_`. A dozing worker is woken before any other.
    };

    explicit Idle(std::size_t workers) : Idle{workers, std::max(tuning::least_searchers, (workers + 1) / 2)} {}
    Idle(std::size_t workers, std::size_t max_searchers) : max_searchers_{max_searchers} {
        sleepers_.reserve(2 * workers);
    }

    /// Relaxed: it is a hint.
    [[nodiscard]] bool any() const noexcept { return state_.load(std::memory_order_relaxed) != 0; }

    /// Call after adding work.
    void notify() noexcept {
        if (needs_searcher(state_.load(std::memory_order_seq_cst))) [[unlikely]] {
            wake_one();
        }
    }

    /// Returns whether the caller is within the cap.
    bool start_searching() noexcept {
        return state_.fetch_add(one_searching, std::memory_order_seq_cst) % one_asleep < max_searchers_;
    }
    template <class AnyWork>
    void stop_searching(AnyWork&& any_work) noexcept {
        if (needs_searcher(state_.fetch_sub(one_searching, std::memory_order_seq_cst) - one_searching) && any_work()) {
            wake_one();
        }
    }

    /// For a searcher, who is one again afterwards. Returns whether it is then within the cap.
    /// If `self` is dozing, `spin` is called first, and returns whether it has seen the signal raised.
    /// `rest` is called before the sleep, and again at the deadline that it returns.
    template <class StayAwake, class Spin, class Rest = Deadline (*)()>
    bool sleep(
        Sleeper& self, StayAwake&& stay_awake, Spin&& spin, Rest rest = [] { return never; }) noexcept {
        const bool dozing = self.dozing;
        self.signal.lower();
        {
            const std::lock_guard guard{mutex_};
            sleepers_.push_back(&self);
            state_.fetch_add(one_asleep - one_searching, std::memory_order_seq_cst);
        }
        if (stay_awake()) {
            wake_if([&](const Sleeper& sleeper) { return &sleeper == &self; });
        } else if (dozing && !spin()) {
            const std::lock_guard guard{mutex_};
            self.dozing = false;
        }
        while (!self.signal.sleep(rest())) {
        }
        return self.within_cap;
    }

    /// A sleeper that this misses takes the lock later, and so its `stay_awake` sees what the caller has changed.
    template <class Predicate>
    void wake_if(Predicate&& wanted) noexcept {
        const std::lock_guard guard{mutex_};
        for (std::size_t index = sleepers_.size(); index-- > 0;) {
            if (wanted(*sleepers_[index])) {
                remove(sleepers_[index]).signal.raise();
            }
        }
    }

private:
    static constexpr std::uint64_t one_searching = 1;
    static constexpr std::uint64_t one_asleep = std::uint64_t{1} << 32;

    static bool needs_searcher(std::uint64_t state) noexcept { return state != 0 && state % one_asleep == 0; }

    [[gnu::noinline]] void wake_one() noexcept {
        std::unique_lock lock{mutex_};
        if (needs_searcher(state_.load(std::memory_order_seq_cst))) {
            const auto rank = [](const Sleeper* each) { return std::pair{!each->dozing, each->slot}; };
            Sleeper& sleeper = remove(*std::ranges::min_element(sleepers_, {}, rank));
            lock.unlock();
            sleeper.signal.raise();
        }
    }

    // It counts as searching from now on, so that nobody else pays for a wake-up while it gets up.
    Sleeper& remove(Sleeper*& entry) noexcept {
        Sleeper& sleeper = *entry;
        entry = sleepers_.back();
        sleepers_.pop_back();
        const std::uint64_t before = state_.fetch_sub(one_asleep - one_searching, std::memory_order_seq_cst);
        sleeper.within_cap = before % one_asleep < max_searchers_;
        return sleeper;
    }

    std::atomic<std::uint64_t> state_{0};
    const std::size_t max_searchers_;
    std::mutex mutex_;
    std::vector<Sleeper*> sleepers_;
};

}  // namespace rwflow::detail
