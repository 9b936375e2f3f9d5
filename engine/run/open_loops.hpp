// The `parallel_for` calls that idle workers can join.
//
// A leader puts its loop on a board, and idle workers read all boards. There are as many as loops have ever run at
// once, and each lasts as long as the engine. So loops share no lock, and a worker may read any board at any time.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "engine/run/idle.hpp"
#include "engine/run/loop.hpp"
#include "engine/run/loop_gate.hpp"

namespace rwflow::detail {

class alignas(2 * cache_line_bytes) OpenLoops {
public:
    struct alignas(2 * cache_line_bytes) Board {
        LoopGate gate;
        // The leader sets these four before it opens the gate. The atomics are relaxed: they can be read earlier, to
        // fetch what a helper will need.
        int leaders = 0;  // See Note [Substituting].
        std::atomic<Loop*> loop{nullptr};
        std::atomic<LoopTeam*> team{nullptr};
        std::atomic<const void*> function{nullptr};
        Board* next = nullptr;

        alignas(2 * cache_line_bytes) std::atomic<bool> has_leader{true};  // Guards the teams.
        std::unique_ptr<LoopTeam> for_short_loops;
        std::unique_ptr<LoopTeam> for_long_loops;
    };
    /// What a thread remembers of the loops that it has led.
    struct Habits {
        Board* board = nullptr;
        std::array<decltype(LoopBody::invoke), tuning::short_loops_remembered> short_loops{};
        std::size_t replaced = 0;  // How many have been entered in `short_loops`.
    };

    OpenLoops(int workers, Idle& idle) : workers_{workers}, idle_{idle} {}
    OpenLoops(const OpenLoops&) = delete;
    OpenLoops& operator=(const OpenLoops&) = delete;
    ~OpenLoops();

    /// `worker` chooses the share that the caller starts with.
    void run(Loop& loop, int worker, int leaders, Habits& habits);

    /// Enters the loop that has the fewest helpers, if one wants help. The caller must pass it to `help`.
    Board* enter() noexcept;
    static void help(Board& board, int worker, Runner& runner) noexcept;
    /// The look that a worker must take before it sleeps: see Note [Sleeping].
    [[nodiscard]] bool want_help() const noexcept;

private:
    Board& take_board(Board* preferred);
    [[nodiscard]] Board* find(int& helpers) const noexcept;

    const int workers_;
    Idle& idle_;
    std::atomic<Board*> boards_{nullptr};  // Owns the list. Sequentially consistent, like a gate.
};

}  // namespace rwflow::detail
