// What reductions allocate, and what a push of them leaves behind if that fails.
#include "tests/support/counted_heap.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::test {
namespace {

void count_twice(Storage& storage, const Object<int>& total, const Buffer<int>& bins) {
    storage.push([](int& own, View<int> own_bins) { own = own_bins[0] = 1; }, reduce(total, std::plus<>{}),
                 reduce(bins, std::plus<>{}));
}

}  // namespace

TEST_CASE("reductions make no heap allocation in steady state", "[allocations]") {
    Engine engine{Options{.schedule = Schedule::serial}};
    Storage storage{engine};
    const Object<int> total = storage.object(0);
    const Buffer<int> bins = storage.zeros<int>(4);
    const auto allocations_of_round = [&] {
        const std::size_t before = allocations_of_this_thread;
        for (int index = 0; index < 1000; ++index) {
            count_twice(storage, total, bins);
        }
        return allocations_of_this_thread - before;
    };
    CHECK(allocations_of_round() != 0);
    CHECK(allocations_of_round() == 0);
}

TEST_CASE("a reduction whose push runs out of memory counts in no target, and later ones work", "[allocations]") {
    const std::size_t budget_bytes = GENERATE(0U, 1000U);
    bool threw = true;
    long failure = 0;
    for (; threw; ++failure) {
        Engine engine{Options{.workers = 1}};
        Storage storage{engine, {.budget_bytes = budget_bytes}};
        const Object<int> total = storage.object(0);
        const Buffer<int> bins = storage.zeros<int>(4);
        allocations_until_failure = failure;
        threw = caught<std::bad_alloc>([&] { count_twice(storage, total, bins); }).has_value();
        allocations_until_failure = -1;
        count_twice(storage, total, bins);
        CHECK(*storage.host_read(total) == (threw ? 1 : 2));
        CHECK(storage.host_read(bins)[0] == (threw ? 1 : 2));
    }
    CHECK(failure > 1);
}

}  // namespace rwflow::test
