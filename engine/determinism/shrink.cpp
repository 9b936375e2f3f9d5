// Note [Shrinking]
// Take the first n events of the failing order, and then the rest in serial order. That is legal for each n; it
// passes for 0 and fails for all. Bisection finds an n that passes where n + 1 fails, and so one event that matters
// for having jumped ahead. A second bisection moves it back over those that it jumped, until two orders are left
// that differ in two neighbours, one passing and one failing. Neither needs the failures to be monotonic.
#include "engine/determinism/shrink.hpp"

#include <algorithm>
#include <unordered_set>

namespace rwflow::detail {
namespace {

Script blend(const Script& failing, std::size_t count, const Script& serial) {
    Script script;
    std::unordered_set<std::string_view> taken;
    for (std::size_t index = 0; index < count; ++index) {
        script.events.push_back(failing.events[index]);
        taken.insert(failing.events[index].id);
    }
    std::ranges::copy_if(serial.events, std::back_inserter(script.events),
                         [&](const ScheduleEvent& event) { return !taken.contains(event.id); });
    return script;
}

/// Given that `low` is false and `high` true, a point that is false where the next is true.
template <class Test>
std::size_t bisect(std::size_t low, std::size_t high, const Test& test) {
    while (high - low > 1) {
        const std::size_t middle = low + (high - low) / 2;
        (test(middle) ? high : low) = middle;
    }
    return low;
}

// Engines follow their own events, and so record them in any order among each other. Threads that go on after a call
// record that as timing has it.
std::vector<std::string> ordered_ids(const Script& script, const SwappedPair& pair) {
    std::vector<std::string> ids;
    for (const ScheduleEvent& event : script.events) {
        const bool in_pair = event.id == pair.first.id || event.id == pair.second.id;
        if (engine_of(event.id) == engine_of(pair.first.id) && (in_pair || !is_host_event(event.id))) {
            ids.push_back(event.id);
        }
    }
    return ids;
}

// Whether two runs did part at this pair, and not because one could not follow its script.
bool part_at(const Script& passed, const Script& failed, const SwappedPair& pair) {
    const auto good = ordered_ids(passed, pair);
    const auto bad = ordered_ids(failed, pair);
    const auto [in_good, in_bad] = std::ranges::mismatch(good, bad);
    return in_good != good.end() && in_bad != bad.end() && *in_good == pair.first.id && *in_bad == pair.second.id;
}

}  // namespace

std::optional<SwappedPair> shrink_to_pair(const Script& serial, const Script& failing,
                                          const std::function<Rerun(Script, bool)>& rerun) {
    const auto same_id = [](const ScheduleEvent& one, const ScheduleEvent& other) { return one.id == other.id; };
    const auto common = static_cast<std::size_t>(std::ranges::mismatch(failing.events, serial.events, same_id).in1 -
                                                 failing.events.begin());
    if (common == failing.events.size()) {
        return std::nullopt;
    }
    const std::size_t count = bisect(common, failing.events.size(), [&](std::size_t taken) {
        return rerun(blend(failing, taken, serial), false).differs;
    });

    const Script passing = blend(failing, count, serial);
    const auto rest = passing.events.begin() + static_cast<std::ptrdiff_t>(count);
    const auto jumper = std::ranges::find(rest, passing.events.end(), failing.events[count].id, &ScheduleEvent::id);
    if (jumper == rest || jumper == passing.events.end()) {
        return std::nullopt;
    }
    const auto jumping = [&](std::size_t distance) {
        Script script = passing;
        const auto from = script.events.begin() + (jumper - passing.events.begin());
        std::rotate(from - static_cast<std::ptrdiff_t>(distance), from, from + 1);
        return script;
    };
    const std::size_t harmless = bisect(0, static_cast<std::size_t>(jumper - rest),
                                        [&](std::size_t distance) { return rerun(jumping(distance), false).differs; });

    SwappedPair pair{*(jumper - static_cast<std::ptrdiff_t>(harmless) - 1), *jumper, jumping(harmless + 1)};
    const Rerun passed = rerun(jumping(harmless), true);
    const Rerun failed = rerun(pair.failing, true);
    if (passed.differs || !failed.differs || !part_at(passed.happened, failed.happened, pair)) {
        return std::nullopt;
    }
    pair.failing = failed.happened;
    return pair;
}

}  // namespace rwflow::detail
