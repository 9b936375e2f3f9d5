#include "tools/commands/run/belady.hpp"

#include <algorithm>
#include <queue>
#include <tuple>

namespace rwflow::workloads {
namespace {

// In place of the operation that next reads a unit.
constexpr std::uint32_t read_by_none = UINT32_MAX;
constexpr std::uint32_t read_after_the_end = UINT32_MAX - 1;

}  // namespace

Demand::Unit Demand::add_unit(std::uint64_t size_bytes, bool kept) {
    units_.push_back({size_bytes, kept});
    return static_cast<Unit>(units_.size() - 1);
}

void Demand::use(Unit unit, Use how) {
    std::size_t& last = units_.at(unit).last_access;
    if (last == SIZE_MAX || accesses_[last].operation != operations_) {
        last = accesses_.size();
        accesses_.push_back({operations_, unit, how <= Use::overwrite, false, false});
    }
    accesses_[last].reads |= how != Use::overwrite && how != Use::overwrite_elsewhere;
    accesses_[last].writes |= how != Use::read && how != Use::read_elsewhere;
}

std::vector<Demand::Fate> Demand::fates() const {
    std::vector<Fate> of_units(units_.size());
    std::ranges::transform(units_, of_units.begin(), [](const UnitInfo& unit) {
        return Fate{unit.kept ? read_after_the_end : read_by_none, false};
    });
    std::vector<Fate> of_accesses(accesses_.size());
    for (std::size_t index = accesses_.size(); index-- > 0;) {
        const Access& access = accesses_[index];
        Fate& fate = of_units[access.unit];
        of_accesses[index] = fate;
        if (access.writes) {
            fate = {read_by_none, false};
        }
        if (access.reads && access.here) {
            fate.next_read = access.operation;
        } else if (access.reads) {
            fate.read_elsewhere = true;
        }
    }
    return of_accesses;
}

Demand::Moved Demand::under(std::uint64_t budget_bytes) const {
    enum class State : std::uint8_t { absent, clean, dirty };
    const std::vector<Fate> fate_of = fates();
    std::vector<State> states(units_.size(), State::absent);
    // The next read of each unit that is in place, and whether the unit is clean. An entry whose read has come is
    // obsolete, and lies below all that are not.
    std::priority_queue<std::tuple<std::uint32_t, bool, Unit>> next_reads;
    Moved moved;
    std::uint64_t held_bytes = 0;
    const auto evict = [&](Unit unit) {
        held_bytes -= units_[unit].size_bytes;
        states[unit] = State::absent;
    };

    for (std::size_t first = 0, end = 0; first < accesses_.size(); first = end) {
        const std::uint32_t operation = accesses_[first].operation;
        for (; end < accesses_.size() && accesses_[end].operation == operation; ++end) {
            if (const Access& access = accesses_[end]; access.here && states[access.unit] == State::absent) {
                held_bytes += units_[access.unit].size_bytes;
                moved.loaded_bytes += access.reads ? units_[access.unit].size_bytes : 0;
                states[access.unit] = State::clean;
            }
        }
        for (; held_bytes > budget_bytes && !next_reads.empty() && std::get<0>(next_reads.top()) > operation;
             next_reads.pop()) {
            const Unit unit = std::get<2>(next_reads.top());
            moved.stored_bytes += states[unit] == State::dirty ? units_[unit].size_bytes : 0;
            evict(unit);
        }
        moved.peak_bytes = std::max(moved.peak_bytes, held_bytes);

        for (std::size_t index = first; index < end; ++index) {
            const Access& access = accesses_[index];
            const Fate fate = fate_of[index];
            if (!access.here) {
                continue;
            }
            if (access.writes) {
                moved.stored_bytes += fate.read_elsewhere ? units_[access.unit].size_bytes : 0;
                states[access.unit] = fate.read_elsewhere ? State::clean : State::dirty;
            }
            if (fate.next_read == read_by_none) {
                evict(access.unit);
            } else {
                next_reads.emplace(fate.next_read, states[access.unit] == State::clean, access.unit);
            }
        }
    }
    return moved;
}

}  // namespace rwflow::workloads
