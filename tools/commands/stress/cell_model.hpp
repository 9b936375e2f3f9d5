// The serial model's buffers: the value and the poison of each cell.
#pragma once

#include "tools/commands/stress/health.hpp"
#include "tools/commands/stress/observation.hpp"
#include "tools/commands/stress/program.hpp"

namespace rwflow::stress {

// The buffer that stands for the partial result of a reduction.
inline constexpr std::uint8_t partial_buffer = buffer_count + object_count;

struct Cell {
    Health health;
    std::uint8_t value = 0;
    bool written = false;  // The cells of arrays and objects need no writer.
};

class CellModel {
protected:
    explicit CellModel(const Program& program) noexcept : program_{program} {
        for (unsigned buffer = 0; buffer < buffer_count; ++buffer) {
            renew(buffer, false);
        }
    }

    Cell& cell(const Patch& patch, unsigned offset) noexcept { return buffers_[patch.buffer][patch.first + offset]; }
    std::uint32_t begin(const Patch& patch, AccessMode mode) noexcept {
        std::uint32_t met = healthy;
        patch.for_each_cell([&](unsigned offset) { met = std::min(met, cell(patch, offset).health.begin(mode)); });
        return met;
    }
    bool is_unwritten(const Patch& patch) noexcept {
        bool unwritten = false;
        if (patch.mode != AccessMode::overwrite && !program_.is_array(patch.buffer) && !patch.is_object()) {
            patch.for_each_cell([&](unsigned offset) { unwritten |= !cell(patch, offset).written; });
        }
        return unwritten;
    }
    std::uint64_t hash_cells(const Patch& patch, std::uint64_t hash) noexcept {
        if (sees(patch.mode)) {
            patch.for_each_cell([&](unsigned offset) { hash = fold(hash, cell(patch, offset).value); });
        }
        return hash;
    }
    // Returns what a dropped file has.
    Observation renew(unsigned buffer, bool as_zeros) noexcept {
        const bool is_file = program_.is_file(buffer);
        const Patch all{.buffer = static_cast<std::uint8_t>(buffer), .count = cells_per_buffer};
        const Observation seen = is_file ? saw(hash_cells(all, 0)) : nothing_seen;
        all.for_each_cell([&](unsigned at) {
            const std::uint8_t value = is_file && !as_zeros ? first_value_in_file(at) : 0;
            cell(all, at) = {.health = {}, .value = value, .written = as_zeros || is_file};
        });
        return seen;
    }
    void heal(const Patch& patch) noexcept {
        patch.for_each_cell([&](unsigned offset) { cell(patch, offset).health = {}; });
    }
    void heal_buffer(std::uint8_t buffer) noexcept { heal({.buffer = buffer, .count = cells_per_buffer}); }

    // A commute that overlaps another access of its push counts as a write.
    static AccessMode mode_of_target(const Step& step) noexcept {
        const AccessMode mode = step.target.mode;
        return mode == AccessMode::commute && step.shared_cells() != 0 ? AccessMode::write : mode;
    }
    // The cells that an operation also reads count as `write`, and so are not healed.
    void end_target(const Step& step, std::uint32_t failure) noexcept {
        const std::uint64_t shared = step.shared_cells() >> step.target.first;
        const AccessMode mode = mode_of_target(step);
        step.target.for_each_cell([&](unsigned offset) {
            cell(step.target, offset).health.end((shared >> offset & 1U) != 0 ? AccessMode::write : mode, failure);
        });
    }

    const Program& program_;
    std::array<std::array<Cell, cells_per_buffer>, partial_buffer + 1> buffers_{};
};

}  // namespace rwflow::stress
