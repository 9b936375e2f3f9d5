// A depth-first search that replays the scenario for each path. Its threads are fibers. Two paths on which every
// load has read the same store, and the stores have the same order, lead to one state, which is searched once.
#undef _FORTIFY_SOURCE  // It forbids a jump to another stack.

#include "tests/models/checker.hpp"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstring>
#include <stdexcept>
#include <unordered_set>

namespace rwflow::model {
namespace {

constexpr std::size_t max_cells = 44;
constexpr std::size_t max_steps = 250;  // So clocks and indexes of stores fit in a byte.
constexpr std::size_t stack_bytes = std::size_t{256} << 10;

std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
    hash = (hash ^ (value + 0x9e3779b97f4a7c15)) * 0xff51afd7ed558ccd;
    hash = (hash ^ (hash >> 32)) * 0xc4ceb9fe1a85ec53;
    return hash ^ (hash >> 29);
}

struct View {
    std::array<std::uint8_t, max_cells> oldest{};
    std::array<std::uint8_t, max_threads> clock{};

    void join(const View& other) {
        const auto larger = [](std::uint8_t a, std::uint8_t b) { return std::max(a, b); };
        std::ranges::transform(oldest, other.oldest, oldest.begin(), larger);
        std::ranges::transform(clock, other.clock, clock.begin(), larger);
    }
};

struct Store {
    std::uint64_t value = 0;
    std::uint64_t identity = 0;  // Of the step that made it, and of the stores before it.
    View released{};
};

struct Location {
    std::vector<Store> stores;
    std::uint8_t oldest_for_seq_cst = 0;
    bool destroyed = false;

    [[nodiscard]] std::uint8_t last() const { return static_cast<std::uint8_t>(stores.size() - 1); }
};

struct Thread {
    enum class State : std::uint8_t { ready, locking, spinning, asleep, returned };

    State state = State::ready;
    Cell cell = 0;            // That it locks, or has loaded last,
    std::uint64_t value = 0;  // with this result
    bool seq_cst = false;     // and order.
    const void* address = nullptr;
    View view;
    std::uint64_t history = 0;
};

struct Fiber {
    std::vector<char> stack = std::vector<char>(stack_bytes);
    std::jmp_buf start{};
    std::jmp_buf resume{};
};

struct Step {
    int thread;
    const char* function;
    const char* action;
    Cell cell;
    std::uint64_t value;
};

struct Choice {
    std::size_t taken = 0;
    std::size_t count = 0;
};

bool acquires(std::memory_order order) {
    return order != std::memory_order_relaxed && order != std::memory_order_release;
}
bool releases(std::memory_order order) {
    return order != std::memory_order_relaxed && order != std::memory_order_acquire;
}

// Fibers are switched with jumps, because swapcontext would make a system call at every step.
class Search {
public:
    static inline Search* current = nullptr;

    explicit Search(int threads, Damage damage) : damage_{damage}, fibers_(threads), threads_(threads) {
        current = this;
        for (running_ = 0; running_ < threads; ++running_) {
            start_fiber();
        }
        running_ = -1;
    }

    Result explore(const std::function<std::unique_ptr<Scenario>()>& make) {
        do {
            depth_ = cell_count_ = 0;
            steps_.clear();
            outside_ = {};
            const std::unique_ptr<Scenario> scenario = make();
            scenario_ = scenario.get();
            run_once();
            while (!path_.empty() && ++path_.back().taken == path_.back().count) {
                path_.pop_back();
            }
        } while (failure_.empty() && !path_.empty());
        return {seen_.size(), failure_, failure_.empty() ? "" : trace()};
    }

    void fail(const char* failure) {
        failure_ = failure_.empty() ? failure : failure_;
        if (in_thread()) {
            pause(Thread::State::returned);
        }
    }

    [[nodiscard]] bool in_thread() const { return running_ >= 0; }
    [[nodiscard]] int running() const { return running_; }
    /// Before and after the threads, the scenario sees the last of everything.
    Thread& self() { return in_thread() ? threads_[running_] : outside_; }

    void pause(Thread::State state = Thread::State::ready) {
        if (in_thread()) {
            self().state = state;
            if (_setjmp(fibers_[running_].resume) == 0) {
                _longjmp(scheduler_, 1);
            }
        }
    }

    Cell make_cell(std::uint64_t value) {
        if (cell_count_ == max_cells) {
            throw std::length_error{"the scenario has too many atomics"};
        }
        Location& location = locations_[cell_count_];
        location.stores.assign(1, {value, in_thread() ? self().history = mix(self().history, 0) : cell_count_});
        location.oldest_for_seq_cst = 0;
        location.destroyed = false;
        return static_cast<Cell>(cell_count_++);
    }
    Location& at(Cell cell) {
        expect(!locations_[cell].destroyed, "an atomic is used after its destruction");
        return locations_[cell];
    }

    [[nodiscard]] bool is_damaged(Site site, Damage::Kind kind) const {
        if (damage_.kind != kind || damage_.function.empty()) {
            return false;
        }
        const std::string_view function = site.function;
        return damage_.function == function.substr(0, function.find('<'));
    }
    [[nodiscard]] Site weakened(Site site) const {
        if (is_damaged(site, Damage::Kind::relaxed)) {
            site.order = std::memory_order_relaxed;
        } else if (is_damaged(site, Damage::Kind::not_seq_cst) && site.order == std::memory_order_seq_cst) {
            site.order = std::memory_order_acq_rel;
        }
        return site;
    }

    std::uint64_t read(Cell cell, Site site, bool last) {
        Location& location = at(cell);
        Thread& thread = self();
        const bool seq_cst = site.order == std::memory_order_seq_cst;
        std::uint8_t index = location.last();
        if (!last && in_thread()) {
            std::array<std::uint8_t, max_steps> readable;  // NOLINT(*-member-init): only the part filled is read.
            std::size_t count = 0;
            for (int each = index; each >= oldest_readable(thread, cell, seq_cst); --each) {
                readable[count] = static_cast<std::uint8_t>(each);
                count += thread.state != Thread::State::spinning || location.stores[each].value != thread.value ? 1 : 0;
            }
            index = readable[choose(count)];
        }
        const Store& store = location.stores[index];
        thread.view.oldest[cell] = index;
        location.oldest_for_seq_cst = seq_cst ? index : location.oldest_for_seq_cst;
        if (acquires(site.order)) {
            thread.view.join(store.released);
        }
        thread.cell = cell;
        thread.value = store.value;
        thread.seq_cst = seq_cst;
        thread.state = Thread::State::ready;
        thread.history = mix(thread.history, store.identity);
        note(site, index == location.last() ? "reads" : "reads the outdated", cell, store.value);
        return store.value;
    }

    void write(Cell cell, std::uint64_t value, Site site, bool modifies) {
        Location& location = at(cell);
        Thread& thread = self();
        thread.history = mix(thread.history, location.stores.back().identity);
        Store store{value, thread.history, modifies ? location.stores.back().released : View{}};
        thread.view.oldest[cell] = location.last() + 1;
        if (releases(site.order) && in_thread()) {
            store.released.join(thread.view);
            ++thread.view.clock[running_];
        }
        location.stores.push_back(store);
        if (site.order == std::memory_order_seq_cst || !in_thread()) {
            location.oldest_for_seq_cst = location.last();
        }
        note(site, "writes", cell, value);
    }

    void wake_all(const void* address) {
        self().history = mix(self().history, 1);
        for (Thread& thread : threads_) {
            if (thread.state == Thread::State::asleep && thread.address == address) {
                thread.state = Thread::State::ready;
            }
        }
    }

private:
    void start_fiber() {
        ucontext_t context{};
        getcontext(&context);
        context.uc_stack.ss_sp = fibers_[running_].stack.data();
        context.uc_stack.ss_size = stack_bytes;
        makecontext(&context, fiber_main, 0);
        if (_setjmp(scheduler_) == 0) {
            setcontext(&context);
        }
    }

    // A run that is cut short leaves its frames behind, so a thread's locals must own nothing.
    static void fiber_main() {
        if (_setjmp(current->fibers_[current->running_].start) == 0) {
            _longjmp(current->scheduler_, 1);
        }
        current->scenario_->run(current->running_);
        current->pause(Thread::State::returned);
    }

    void enter(int thread, std::jmp_buf& place) {
        running_ = thread;
        if (_setjmp(scheduler_) == 0) {
            _longjmp(place, 1);
        }
        running_ = -1;
    }

    void run_once() {
        View initial;
        for (std::size_t cell = 0; cell < cell_count_; ++cell) {
            initial.oldest[cell] = locations_[cell].last();
        }
        for (int index = 0; Thread & thread : threads_) {
            thread = {.view = initial, .history = mix(1, index)};
            thread.view.clock[index++] = 1;
        }
        for (int index = 0; Fiber & fiber : fibers_) {
            enter(index++, fiber.start);
        }
        for (bool leading = scenario_->last_starts_alone(); failure_.empty();) {
            if (depth_ >= path_.size() && !seen_.insert(state()).second) {
                return;
            }
            std::array<int, max_threads> enabled{};
            std::size_t count = 0;
            for (int index = 0; index < std::ssize(threads_); ++index) {
                enabled[count] = index;
                count += can_go_on(threads_[index]) ? 1 : 0;
            }
            if (count == 0) {
                scenario_->check(std::ranges::count(threads_, Thread::State::returned, &Thread::state) ==
                                 std::ssize(threads_));
                return;
            }
            expect(steps_.size() < max_steps, "the run does not end");
            leading = leading && enabled[count - 1] == std::ssize(threads_) - 1;
            const int chosen = enabled[leading ? count - 1 : choose(count)];
            enter(chosen, fibers_[chosen].resume);
        }
    }

    [[nodiscard]] std::uint8_t oldest_readable(const Thread& thread, Cell cell, bool seq_cst) const {
        return std::max(thread.view.oldest[cell], seq_cst ? locations_[cell].oldest_for_seq_cst : std::uint8_t{0});
    }

    [[nodiscard]] bool can_go_on(const Thread& thread) const {
        const Location& location = locations_[thread.cell];
        const auto differs = [&](const Store& store) { return store.value != thread.value; };
        return thread.state == Thread::State::ready ||
               (thread.state == Thread::State::locking && location.stores.back().value == 0) ||
               (thread.state == Thread::State::spinning &&
                std::any_of(location.stores.begin() + oldest_readable(thread, thread.cell, thread.seq_cst),
                            location.stores.end(), differs));
    }

    // A thread's history names every store that it has read or followed, so the histories give the memory too.
    [[nodiscard]] std::uint64_t state() const {
        std::uint64_t hash = 0;
        for (const Thread& thread : threads_) {
            hash = mix(mix(hash, thread.history), static_cast<std::uint64_t>(thread.state));
        }
        return hash;
    }

    std::size_t choose(std::size_t count) {
        if (count == 1) {
            return 0;
        }
        if (depth_ == path_.size()) {
            path_.push_back({0, count});
        }
        expect(path_[depth_].count == count, "the scenario does not repeat itself");
        return path_[depth_++].taken;
    }

    void note(Site site, const char* action, Cell cell, std::uint64_t value) {
        if (in_thread()) {
            steps_.push_back({running_, site.function, action, cell, value});
        }
    }

    [[nodiscard]] std::string trace() const {
        std::string text;
        for (const Step& step : steps_) {
            text += "  thread " + std::to_string(step.thread) + ", atomic " + std::to_string(step.cell) + ": " +
                    std::string{step.function, std::strcspn(step.function, "<")} + ' ' + step.action + ' ' +
                    std::to_string(step.value) + '\n';
        }
        return text;
    }

    const Damage damage_;
    std::vector<Fiber> fibers_;
    std::jmp_buf scheduler_{};
    std::vector<Choice> path_;
    std::unordered_set<std::uint64_t> seen_;
    std::string failure_;

    // Of one run.
    Scenario* scenario_ = nullptr;
    std::vector<Thread> threads_;
    Thread outside_;
    int running_ = -1;
    std::array<Location, max_cells> locations_;
    std::size_t cell_count_ = 0;
    std::size_t depth_ = 0;
    std::vector<Step> steps_;
};

Search& search() { return *Search::current; }

void expect_after(const std::array<std::uint8_t, max_threads>& accesses) {
    expect(std::ranges::equal(accesses, search().self().view.clock, std::less_equal{}), "a data race");
}

}  // namespace

Result explore(int threads, const std::function<std::unique_ptr<Scenario>()>& make, Damage damage) {
    return std::make_unique<Search>(threads, damage)->explore(make);
}

void expect(bool condition, const char* failure) {
    if (!condition) {
        search().fail(failure);
    }
}

void Plain::read() {
    expect_after(written_at_);
    read_at_[search().running()] = search().self().view.clock[search().running()];
}

void Plain::write() {
    expect_after(written_at_);
    expect_after(read_at_);
    written_at_[search().running()] = search().self().view.clock[search().running()];
}

Cell make_cell(std::uint64_t value) { return search().make_cell(value); }

void destroy_cell(Cell cell) { search().at(cell).destroyed = true; }

std::uint64_t load(Cell cell, Site site) {
    if (search().self().state != Thread::State::spinning) {
        search().pause();
    }
    return search().read(cell, search().weakened(site), false);
}

void store(Cell cell, std::uint64_t value, Site site) {
    search().pause();
    search().write(cell, value, search().weakened(site), false);
}

std::uint64_t modify(Cell cell, Change change, Site site) {
    site = search().weakened(site);
    search().pause();
    const std::uint64_t before = search().read(cell, site, true);
    if (search().is_damaged(site, Damage::Kind::split)) {
        search().pause();
    }
    if (change.kind == Change::Kind::bit_and) {
        search().write(cell, before & change.operand, site, true);
    } else if (change.kind != Change::Kind::compare_exchange || before == change.expected) {
        search().write(cell, change.operand + (change.kind == Change::Kind::add ? before : 0), site, true);
    }
    return before;
}

void lock(Cell cell) {
    search().self().cell = cell;
    search().pause(Thread::State::locking);
    search().read(cell, {std::memory_order_acquire, "lock"}, true);
    search().write(cell, 1, {std::memory_order_relaxed, "lock"}, true);
}

// No other thread could tell that it came later.
void unlock(Cell cell) { search().write(cell, 0, {std::memory_order_release, "unlock"}, false); }

void spin() { search().pause(Thread::State::spinning); }

void sleep_if(Cell cell, std::uint64_t expected, const void* address) {
    search().pause();
    if (search().read(cell, {std::memory_order_relaxed, "futex_wait"}, true) == expected) {
        search().self().address = address;
        search().pause(Thread::State::asleep);
        search().self().history = mix(search().self().history, 2);
    }
}

void unlock_and_sleep(Cell cell, const void* address) {
    search().pause();  // A wake-up that does not take the lock may come just before.
    unlock(cell);
    search().self().address = address;
    search().pause(Thread::State::asleep);
}

void wake_all(const void* address) {
    search().pause();
    search().wake_all(address);
}

}  // namespace rwflow::model
