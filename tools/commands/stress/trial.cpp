#include "tools/commands/stress/trial.hpp"

#include <future>
#include <thread>

#include "tools/commands/stress/scratch.hpp"

namespace rwflow::stress {

Verdict run_trial(const std::shared_ptr<const Program>& program, const Machine& machine,
                  std::chrono::duration<double> patience, const std::function<bool()>& go_on, Coverage& coverage) {
    struct alignas(detail::cache_line_bytes) Position {
        std::atomic<std::size_t> step{0};
    };
    const auto position = std::make_shared<Position>();
    std::optional<Scratch> scratch;
    Machine own = machine;
    if (program->spills) {
        own.directory = scratch.emplace(machine.directory).path();
    }
    std::packaged_task task{[program, own, position] { return play(*program, own, position->step); }};
    std::future<Record> record = task.get_future();
    std::thread player{std::move(task)};

    std::size_t last = 0;
    for (int still_ticks = 0; record.wait_for(tick) != std::future_status::ready;) {
        const std::size_t now = position->step.load(std::memory_order_relaxed);
        still_ticks = std::exchange(last, now) == now ? still_ticks + 1 : 0;
        if (const bool hung = still_ticks * tick >= patience; hung || !go_on()) {
            player.detach();
            return {.kind = hung ? Verdict::Kind::hang : Verdict::Kind::given_up, .mismatch = {.at = now}};
        }
    }
    player.join();
    Verdict verdict{.record = record.get()};
    if (scratch && scratch->has_leftovers()) {
        verdict.record.seen.back() = littered;
    }
    if (const auto mismatch = compare_with_model(*program, verdict.record, coverage)) {
        verdict.kind = Verdict::Kind::mismatch;
        verdict.mismatch = *mismatch;
    }
    return verdict;
}

}  // namespace rwflow::stress
