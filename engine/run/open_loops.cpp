#include "engine/run/open_loops.hpp"

#include <algorithm>

#include "engine/base/scope_exit.hpp"

namespace rwflow::detail {
namespace {

void wait_for_helpers(LoopGate& gate) noexcept {
    if (gate.shut()) {
        return;
    }
    for (Spinner spinner{tuning::wait_spin_time}; !gate.empty();) {
        if (!spinner.spin()) {
            gate.sleep_until_empty();
        }
    }
}

}  // namespace

OpenLoops::~OpenLoops() {
    for (Board* board = boards_.load(); board != nullptr;) {
        delete std::exchange(board, board->next);
    }
}

// oneTBB adapts best to uneven work, but takes microseconds to start and to end. So a loop whose last run on this
// thread was short is dealt out in shares instead. A wrong guess costs only time.
void OpenLoops::run(Loop& loop, int worker, int leaders, Habits& habits) {
    Board& board = take_board(habits.board);
    const ScopeExit give_back{[&] { board.has_leader.store(false, std::memory_order_release); }};
    habits.board = &board;

    auto* const remembered = std::ranges::find(habits.short_loops, loop.body.invoke);
    const bool was_short = remembered != habits.short_loops.end();
    std::unique_ptr<LoopTeam>& team = was_short ? board.for_short_loops : board.for_long_loops;
    if (team == nullptr) {
        team = was_short ? LoopTeam::with_shares(workers_) : LoopTeam::with_stealing(workers_);
    }
    team->begin(loop);
    board.leaders = leaders;
    board.loop.store(&loop, std::memory_order_relaxed);
    board.team.store(team.get(), std::memory_order_relaxed);
    board.function.store(loop.body.function, std::memory_order_relaxed);
    board.gate.open();
    idle_.notify();

    const ScopeExit closer{[&] { wait_for_helpers(board.gate); }};
    const Clock::time_point start = Clock::now();
    team->lead(worker);
    const bool is_short = Clock::now() - start < tuning::short_loop_time;
    if (is_short && !was_short) {
        habits.short_loops[habits.replaced++ % habits.short_loops.size()] = loop.body.invoke;
    } else if (!is_short) {
        std::ranges::replace(habits.short_loops, loop.body.invoke, nullptr);
    }
}

// Acquire, with the release that gives a board back, hands its teams from one leader to the next.
OpenLoops::Board& OpenLoops::take_board(Board* preferred) {
    const auto take = [](Board& board) {
        return !board.has_leader.load(std::memory_order_relaxed) &&
               !board.has_leader.exchange(true, std::memory_order_acquire);
    };
    if (preferred != nullptr && take(*preferred)) {
        return *preferred;
    }
    for (Board* board = boards_.load(); board != nullptr; board = board->next) {
        if (take(*board)) {
            return *board;
        }
    }
    auto* added = new Board;
    while (!boards_.compare_exchange_weak(added->next, added)) {
    }
    return *added;
}

OpenLoops::Board* OpenLoops::find(int& helpers) const noexcept {
    Board* best = nullptr;
    helpers = workers_;  // A team has room for no more.
    for (Board* board = boards_.load(); board != nullptr; board = board->next) {
        if (const int inside = board->gate.helpers_if_open().value_or(workers_); inside < helpers) {
            best = board;
            helpers = inside;
        }
    }
    return best;
}

OpenLoops::Board* OpenLoops::enter() noexcept {
    int helpers = 0;
    while (Board* board = find(helpers)) {
        prefetch_to_read(board->loop.load(std::memory_order_relaxed));
        prefetch_to_read(board->team.load(std::memory_order_relaxed));
        prefetch_to_read(board->function.load(std::memory_order_relaxed));
        if (board->gate.enter(helpers)) {
            return board;
        }
    }
    return nullptr;
}

void OpenLoops::help(Board& board, int worker, Runner& runner) noexcept {
    LoopTeam& team = *board.team.load(std::memory_order_relaxed);
    board.loop.load(std::memory_order_relaxed)->take_part(&runner, [&] { team.join(worker); });
    board.gate.leave();
}

bool OpenLoops::want_help() const noexcept {
    int helpers = 0;
    return find(helpers) != nullptr;
}

}  // namespace rwflow::detail
