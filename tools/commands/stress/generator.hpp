// Seeded random programs, the same on every machine.
#pragma once

#include "tools/commands/stress/program.hpp"

namespace rwflow::stress {

struct Generated {
    Program program;
    std::uint64_t operations = 0;  // Those that are pushed from outside any body.
};

/// Which programs spill to a disk.
enum class Spilling : std::uint8_t {
    some,
    all,
    all_briefly,  // They are so short that each can be run once for each of its reads and writes.
};

/// Program number `index` of a seed, cut short after `max_operations`. If `dense`, it is never one of the long ones.
Generated generate(std::uint64_t seed, std::uint64_t index, bool dense, std::uint64_t max_operations,
                   Spilling spilling = Spilling::some);

}  // namespace rwflow::stress
