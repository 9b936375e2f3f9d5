// The map of poisoned bytes. `rwflow stress` checks what it says against a byte-wise model.
#include "engine/graph/failures.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::test {

TEST_CASE("poison that is laid over scattered poison is kept once, and hides no earlier cause", "[poison]") {
    using detail::Region;
    constexpr std::size_t scattered = 1000;
    detail::PoisonMap map;
    detail::PoisonMap::Removed removed;
    const auto add = [&](const Region& region, std::uint64_t seq) {
        auto poison = std::make_shared<detail::Poison>();
        poison->cause = std::make_shared<detail::Cause>();
        poison->cause->seq = seq;
        map.add(
            region, *poison->cause, false, [&] { return poison; }, removed);
    };
    const auto cause_of_byte = [&](std::size_t byte) {
        detail::PoisonPtr earliest;
        map.find_earliest(Region::range(byte, byte + 1), earliest);
        return earliest != nullptr ? earliest->cause->seq : 0;
    };
    for (std::size_t index = 0; index < scattered; ++index) {
        add(Region::range(2 * index, 2 * index + 1), 1);
    }
    const Region all = Region::range(0, 2 * scattered);
    add(all, 2);
    add(all, 3);
    CHECK(cause_of_byte(1000) == 1);
    CHECK(cause_of_byte(1001) == 2);

    map.heal(all, removed);
    CHECK(removed.size() == scattered + 1);
    CHECK(map.empty());
}

}  // namespace rwflow::test
