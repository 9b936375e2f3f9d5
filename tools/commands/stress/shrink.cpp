#include "tools/commands/stress/shrink.hpp"

#include <algorithm>

namespace rwflow::stress {
namespace {

struct Shrinker {
    Program best;
    const std::function<bool(const Program&)>& fails;
    const std::function<bool()>& go_on;
    bool improved = false;

    template <class Change>
    void attempt(bool applies, Change&& change) {
        if (applies && go_on()) {
            Program candidate = best;
            change(candidate);
            if (fails(candidate)) {
                best = std::move(candidate);
                improved = true;
            }
        }
    }

    // Injected faults first: they move whenever a step is taken out.
    void simplify_settings() {
        const Program plain;
        attempt(best.faults.throws > 0, [](Program& program) { program.faults = {}; });
        attempt(best.pushers > 1, [](Program& program) { program.pushers = 1; });
        attempt(best.budgeted, [](Program& program) { program.budgeted = false; });
        attempt(best.has_files, [](Program& program) { program.has_files = false; });
        attempt(best.spills && !best.has_files, [](Program& program) { program.spills = false; });
        attempt(!best.pooled, [](Program& program) { program.pooled = true; });
        attempt(best.max_pending_ops != plain.max_pending_ops,
                [&](Program& program) { program.max_pending_ops = plain.max_pending_ops; });
    }

    // From the end, since what comes after a failure is seldom needed.
    void remove_steps() {
        for (std::size_t size = (best.steps.size() + 1) / 2; size > 0; size = size == 1 ? 0 : (size + 1) / 2) {
            for (std::size_t end = best.steps.size(); end > 0; end -= std::min(end, size)) {
                attempt(true, [&](Program& program) {
                    const auto last = program.steps.begin() + static_cast<std::ptrdiff_t>(end);
                    program.steps.erase(last - static_cast<std::ptrdiff_t>(std::min(end, size)), last);
                });
            }
        }
    }

    // The first touch stays: a group or a push on buffers may need it.
    void simplify_step(std::size_t at) {
        for (unsigned trait = 1; trait < 1U << trait_count; trait *= 2) {
            attempt(best.steps[at].has(trait), [&](Program& program) { program.steps[at].traits ^= trait; });
        }
        attempt(best.steps[at].priority != 0, [&](Program& program) { program.steps[at].priority = 0; });
        attempt(best.steps[at].launches > 1, [&](Program& program) { --program.steps[at].launches; });
        for (std::size_t count = best.steps[at].touch_count; count > 1; --count) {
            attempt(true, [&](Program& program) {
                Step& step = program.steps[at];
                step.touch_list[count - 1] = step.touch_list[--step.touch_count];
            });
        }
    }
};

}  // namespace

void shrink(Program program, const std::function<bool(const Program&)>& fails, const std::function<bool()>& go_on) {
    Shrinker shrinker{std::move(program), fails, go_on};
    do {
        shrinker.simplify_settings();
        shrinker.remove_steps();
        for (std::size_t at = 0; at < shrinker.best.steps.size(); ++at) {
            shrinker.simplify_step(at);
        }
    } while (std::exchange(shrinker.improved, false));
}

}  // namespace rwflow::stress
