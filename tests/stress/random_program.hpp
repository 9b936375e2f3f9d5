// Seeded random programs, and a plain serial model of what the rules say that they do.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <random>
#include <rwflow/rwflow.hpp>
#include <set>
#include <vector>

namespace rwflow::test {

inline constexpr int variable_count = 100;
inline constexpr int no_cause = INT32_MAX;

struct Step {
    enum Kind { push, wait, clear_error } kind = push;
    int id = 0;
    std::vector<std::pair<int, AccessMode>> accesses;  // A variable may be named twice.
    bool fails = false;
    bool always = false;
    bool async = false;
    bool blocking = false;
    bool limited = false;
    int priority = 0;

    /// Rule 3.
    [[nodiscard]] std::map<int, AccessMode> merged() const {
        std::map<int, AccessMode> modes;
        for (const auto& [variable, mode] : accesses) {
            const auto [entry, added] = modes.emplace(variable, mode);
            entry->second = added || entry->second == mode ? mode : AccessMode::write;
        }
        return modes;
    }

    /// The body. Commutes add, so that their order does not show.
    void compute(std::vector<std::uint64_t>& values) const {
        const auto modes = merged();
        std::uint64_t hash = id;
        for (const auto& [variable, mode] : modes) {
            if (mode == AccessMode::read || mode == AccessMode::write) {
                hash = (hash ^ values[variable] ^ (hash >> 29U)) * 0x9e3779b97f4a7c15;
            }
        }
        for (const auto& [variable, mode] : modes) {
            if (mode != AccessMode::read) {
                values[variable] = (mode == AccessMode::commute ? values[variable] : variable) + hash;
            }
        }
    }
};

inline std::vector<Step> make_program(std::uint64_t seed, int pushes, bool with_waits) {
    std::mt19937_64 random{seed};
    const auto one_in = [&](unsigned count) { return random() % count == 0; };
    std::vector<Step> program;
    while (pushes > 0) {
        Step& step = program.emplace_back();
        step.id = static_cast<int>(program.size());
        step.kind = !with_waits ? Step::push : one_in(200) ? Step::wait : one_in(30) ? Step::clear_error : Step::push;
        const std::size_t count = step.kind != Step::push ? 1 : one_in(50) ? 12 : random() % 5;
        for (std::size_t i = 0; i < count; ++i) {
            const int variable = static_cast<int>(random() % (one_in(4) ? 8 : variable_count));
            // Some variables are mostly read, and some mostly commuted on, so that long runs of both occur.
            const auto usual = variable % 4 == 0 ? AccessMode::read : AccessMode::commute;
            const auto any = one_in(3) ? AccessMode::overwrite : static_cast<AccessMode>(random() % 4);
            step.accesses.emplace_back(variable, variable % 4 < 2 && variable < 8 && !one_in(10) ? usual : any);
        }
        step.fails = one_in(150);
        step.always = one_in(40);
        step.async = one_in(15);
        step.blocking = one_in(60);
        step.limited = one_in(20);
        step.priority = one_in(10) ? static_cast<int>(random() % 7) - 3 : 0;
        pushes -= step.kind == Step::push ? 1 : 0;
    }
    return program;
}

/// Causes are numbered in the order in which the steps are applied.
struct Model {
    std::vector<std::uint64_t> values = std::vector<std::uint64_t>(variable_count);
    std::vector<std::uint64_t> versions = std::vector<std::uint64_t>(variable_count);
    std::vector<int> poison = std::vector<int>(variable_count, no_cause);
    std::vector<int> commute_poison = std::vector<int>(variable_count, no_cause);
    std::vector<int> id_of_cause;
    std::set<int> unseen;
    std::set<int> ran;
    int skipped = 0;

    void end_commutes(int variable) {
        poison[variable] = std::min(poison[variable], std::exchange(commute_poison[variable], no_cause));
    }
    /// The id of the operation that the wait blames, or 0.
    int wait(int variable) {
        end_commutes(variable);
        unseen.erase(poison[variable]);
        return poison[variable] == no_cause ? 0 : id_of_cause[poison[variable]];
    }
    void clear_error(int variable) {
        end_commutes(variable);
        poison[variable] = no_cause;
    }
    void push(const Step& step) {
        const auto modes = step.merged();
        int cause = no_cause;
        for (const auto& [variable, mode] : modes) {
            if (mode != AccessMode::commute) {
                end_commutes(variable);
            }
            if (mode != AccessMode::overwrite && !step.always) {
                cause = std::min(cause, poison[variable]);
            }
        }
        if (cause != no_cause) {
            ++skipped;
        } else if (step.fails) {
            cause = static_cast<int>(id_of_cause.size());
            id_of_cause.push_back(step.id);
            unseen.insert(cause);
        } else {
            step.compute(values);
            ran.insert(step.id);
        }
        for (const auto& [variable, mode] : modes) {
            if (mode != AccessMode::read) {
                int& slot = (mode == AccessMode::commute ? commute_poison : poison)[variable];
                slot = mode == AccessMode::overwrite ? cause : std::min(slot, cause);
                ++versions[variable];
            }
        }
    }
};

}  // namespace rwflow::test
