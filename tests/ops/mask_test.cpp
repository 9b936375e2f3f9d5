// boolean_mask, whose result has no shape until it has run, and arrays that change devices.
#include <random>
#include <rwflow/ops.hpp>

#include "tests/support/cuda/stand_in.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::ops {
namespace {

using Ints = std::vector<std::int32_t>;

// Nothing waits inside the loop, and every input is dropped as soon as it is used.
void mask_in_a_loop(Storage& storage, Device device, int rounds) {
    std::mt19937 random{random_seed()};
    std::vector<std::pair<Array, Ints>> outcomes;
    const Array total = full(storage, {}, 0, DType::int32, device);
    std::int32_t expected_total = 0;
    for (int round = 0; round < rounds; ++round) {
        const std::size_t rows = round % 7 == 0 ? round % 2 : random() % 1500;
        const std::size_t columns = 1 + random() % 3;
        const std::size_t percent = std::array<std::size_t, 4>{0, 100, 50, random() % 100}[round % 4];
        std::vector<std::uint8_t> flags(rows);
        Ints values(rows * columns);
        Ints expected;
        for (std::size_t index = 0; index < values.size(); ++index) {
            if (index % columns == 0) {
                flags[index / columns] = random() % 100 < percent ? 1 : 0;
            }
            values[index] = static_cast<std::int32_t>(random() % 1000);
            if (flags[index / columns] != 0) {
                expected.push_back(values[index] + 1);
                expected_total += values[index];
            }
        }
        const Array kept = boolean_mask(from_host(storage, values, {rows, columns}, device),
                                        cast(from_host(storage, flags, {rows}, device), DType::boolean));
        total += sum(kept);
        outcomes.emplace_back(kept + 1, std::move(expected));
    }
    CHECK(total.item<std::int32_t>() == expected_total);
    for (const auto& [array, expected] : outcomes) {
        REQUIRE(array.to_vector<std::int32_t>() == expected);
    }
}

void push_behind_a_gate(Engine& engine, Device device) {
    Storage storage{engine};
    const Array x = from_host(storage, Ints{5, -1, 7, -2, 9}, {5}, device);
    const Var closed = engine.var();
    test::Gate gate{engine, {write(closed)}};
    storage.push([](View<std::int32_t>) {}, write(x.buffer<std::int32_t>()), read(closed));

    const Array kept = boolean_mask(x, greater(x, 0));
    kept *= 2;
    const Array twice_masked = boolean_mask(kept, greater(kept, min(kept)));
    const Array table = twice_masked.reshape({unknown, 1}) - kept;
    CHECK(table.shape() == Shape{unknown, unknown});
    CHECK_FALSE(storage.wait_for(table.buffer<std::int32_t>(), 0s));
    gate.open();
    CHECK(table.wait_shape() == Shape{2, 3});
    CHECK(table.to_vector<std::int32_t>() == Ints{4, 0, -4, 8, 4, 0});
}

TEST_CASE("reported failure 3: boolean_mask in a loop, with random, empty and full masks", "[arrays]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    mask_in_a_loop(storage, {}, 100);
}

TEST_CASE("operators are pushed on a masked array before its mask has run", "[arrays]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    push_behind_a_gate(engine, {});
}

#if RWFLOW_OPS_CUDA
TEST_CASE("reported failure 3 on a GPU: boolean_mask in a loop, with random, empty and full masks", "[gpu]") {
    ON_EVERY_EXECUTOR(options);
    // With the budget, arrays are evicted between the scan and the compaction. Unpooled, each has its own bounds.
    const StorageOptions memory =
        GENERATE(StorageOptions{.pooled = false}, StorageOptions{.gpu_budget_bytes = 1 << 17});
    {
        Engine engine{options};
        Storage storage{engine, memory};
        mask_in_a_loop(storage, engine.device("cuda:0"), 40);
    }
    CHECK(stand_in::take_violations().empty());
}

TEST_CASE("operators are pushed on a masked array on a GPU before its mask has run", "[gpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    push_behind_a_gate(engine, engine.device("cuda:0"));
}

TEST_CASE("an operator runs on the device of its first array, and the others move there", "[gpu]") {
    Engine engine;
    Storage storage{engine};
    const Device gpu = engine.device("cuda:0");
    const Array here = from_host(storage, Ints{1, 2, 3}, {3});
    const Array there = copy(here, gpu);
    here.on(gpu) *= 10;
    here += there;
    const Array on_gpu = there + here;
    const Array on_cpu = boolean_mask(here, greater(there, 1)) - 2;
    engine.wait_all();
    CHECK(on_gpu.device() == gpu);
    CHECK(on_gpu.buffer<std::int32_t>().is_on(gpu));
    CHECK_FALSE(on_gpu.buffer<std::int32_t>().is_on({}));
    CHECK_FALSE(on_cpu.buffer<std::int32_t>().is_on(gpu));
    CHECK(on_gpu.to_vector<std::int32_t>() == Ints{12, 24, 36});
    CHECK(on_cpu.to_vector<std::int32_t>() == Ints{20, 31});
    CHECK(contains(test::message_of([&] { (on_cpu.on(gpu) + there).wait(); }), "(2,) and (3,)"));
}
#endif

}  // namespace
}  // namespace rwflow::ops
