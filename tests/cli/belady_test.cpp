// Belady's rule, against cases that are small enough to work out on paper.
#include "tools/commands/run/belady.hpp"

#include <sstream>
#include <string>
#include <utility>

#include "tests/support/catch.hpp"

namespace {

using rwflow::workloads::Demand;
using LoadedAndStored = std::pair<std::uint64_t, std::uint64_t>;

/// A word is an operation, and has a letter and a digit for each access: r, w or o, in capitals for another place.
Demand demand_from(const std::string& program, const std::vector<std::uint64_t>& sizes_bytes, bool kept = false) {
    Demand demand;
    for (const std::uint64_t size_bytes : sizes_bytes) {
        demand.add_unit(size_bytes, kept);
    }
    std::istringstream words{program};
    for (std::string word; words >> word;) {
        demand.add_operation();
        for (std::size_t at = 0; at < word.size(); at += 2) {
            demand.use(static_cast<Demand::Unit>(word[at + 1] - '0'),
                       static_cast<Demand::Use>(std::string{"rwoRWO"}.find(word[at])));
        }
    }
    return demand;
}

LoadedAndStored moved_by(const std::string& program, std::uint64_t budget_bytes, bool kept = false) {
    const Demand::Moved moved = demand_from(program, std::vector<std::uint64_t>(10, 1), kept).under(budget_bytes);
    return {moved.loaded_bytes, moved.stored_bytes};
}

}  // namespace

TEST_CASE("Belady's rule evicts what is next read latest", "[belady]") {
    const std::string program = "r1 r2 r3 r4 r1 r2 r5 r1 r2 r3 r4 r5";
    CHECK(moved_by(program, 3) == LoadedAndStored{7, 0});  // 1 2 3 4, 5, 3 4.
    CHECK(moved_by(program, 4) == LoadedAndStored{6, 0});  // 1 2 3 4, 5, 4.
    CHECK(moved_by(program, 5) == LoadedAndStored{5, 0});
    CHECK(moved_by("r0 r1 r2 r3 r0 r1 r2 r3 r0 r1 r2 r3", 3) == LoadedAndStored{6, 0});  // 0 1 2 3, 2, 1.
}

TEST_CASE("under Belady's rule only what is dirty and still wanted is stored", "[belady]") {
    CHECK(moved_by("o0 o1 r0 o2 r0", 1) == LoadedAndStored{2, 1});
    CHECK(moved_by("o0 o1 w0 o2 r0", 1) == LoadedAndStored{2, 2});
    CHECK(moved_by("o0 o1 o0 r0", 1) == LoadedAndStored{0, 0});
    CHECK(moved_by("o0 o1 o2", 1) == LoadedAndStored{0, 0});
    CHECK(moved_by("o0 o1 o2", 1, /*kept=*/true) == LoadedAndStored{0, 2});
    CHECK(moved_by("r0 o1 o2 r0r1", 2) == LoadedAndStored{2, 0});  // Of 0 and 1, the clean one goes.
}

TEST_CASE("under Belady's rule an operation has all its units at once", "[belady]") {
    CHECK(moved_by("o0o1 o2o3 r0r1 r2r3", 3) == LoadedAndStored{2, 2});
    CHECK(moved_by("r0o0r0 r0", 1) == LoadedAndStored{1, 0});
    const Demand demand = demand_from("o0 o1 r1o2 r0r2", {100, 20, 3});
    CHECK(demand.peak_live_bytes() == 123);
    CHECK(demand.largest_operation_bytes() == 103);
    CHECK(demand.under(123).loaded_bytes == 0);
    CHECK(demand.under(122).loaded_bytes == 100);
}

TEST_CASE("what another place reads or writes must move under any budget", "[belady]") {
    CHECK(moved_by("O0 r0 R0 r0", 9) == LoadedAndStored{1, 0});
    CHECK(moved_by("o0 R0 R0 r0", 9) == LoadedAndStored{0, 1});
    CHECK(moved_by("o0 W0 r0", 9) == LoadedAndStored{1, 1});
    CHECK(moved_by("o0 O0 r0", 9) == LoadedAndStored{1, 0});
}
