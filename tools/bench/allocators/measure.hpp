// The `sizes` and `replay` parts: the pool side by side with other allocators.
#pragma once

#include <array>
#include <filesystem>
#include <vector>

#include "tools/bench/allocators/lifetime_files.hpp"
#include "tools/bench/contenders.hpp"
#include "tools/cli/fwd.hpp"

namespace rwflow::bench {

inline constexpr std::array<RuntimeTraits, 3> allocator_peers{{
    {.name = "glibc", .how_to_get = "build on a system with the GNU C library"},
    {.name = "mimalloc", .how_to_get = "apt-get install libmimalloc-dev"},
    {.name = "jemalloc", .how_to_get = "apt-get install libjemalloc-dev"},
}};

struct AllocatorPlan {
    bool sizes = false;
    std::vector<Recording> recordings{};
    int rounds = 0;
    int passes = 0;  ///< Over the lifetimes, in one process.
};

/// Adds to `result`. The command fails if rwflow's driver does.
void measure_allocators(const Field& field, const AllocatorPlan& plan, const std::filesystem::path& scratch_folder,
                        cli::Result& result);

}  // namespace rwflow::bench
