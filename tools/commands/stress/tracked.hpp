// The value of a running program's objects. It is counted, so that one which is destroyed twice, or never, shows.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <utility>

#include "tools/commands/stress/program.hpp"

namespace rwflow::stress {

class Tracked {
public:
    using Census = std::atomic<std::int64_t>;  // Relaxed, so that it orders nothing that the engine should.

    /// What an `overwrite` finds after a failed `submit`. It is not counted.
    Tracked() noexcept = default;
    Tracked(Census& census, std::uint8_t value) noexcept : census_{&census} {
        cell.fill(value);
        count(1);
    }
    Tracked(const Tracked& other) noexcept : cell{other.cell}, census_{other.census_} { count(1); }
    Tracked(Tracked&& other) noexcept : cell{other.cell}, census_{other.census_} { count(1); }
    Tracked& operator=(Tracked other) noexcept {
        cell = other.cell;
        std::swap(census_, other.census_);
        return *this;
    }
    ~Tracked() { count(-1); }

    std::array<std::uint8_t, max_cell_bytes> cell{};

private:
    void count(int change) const noexcept {
        if (census_ != nullptr) {
            census_->fetch_add(change, std::memory_order_relaxed);
        }
    }

    Census* census_ = nullptr;
};

}  // namespace rwflow::stress
