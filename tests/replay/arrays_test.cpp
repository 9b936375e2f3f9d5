// Array operators in a replay.
#include <rwflow/ops.hpp>
#include <set>

#include "tests/support/executors.hpp"

namespace rwflow::ops {

TEST_CASE("random operators draw fresh numbers on each launch, the same on every executor", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    Array noise;
    const Replay replay = capture(engine, [&] { noise = uniform(storage, {16}, {.seed = 7}) * 2; });
    std::set<std::vector<float>> seen;
    for (std::uint64_t launch = 0; launch < 4; ++launch) {
        replay.launch();
        seen.insert(noise.to_vector<float>());
        const RandomKey key{.seed = 7 + launch * 0x9E37'79B9'7F4A'7C15};
        CHECK(noise.to_vector<float>() == (uniform(storage, {16}, key) * 2).to_vector<float>());
    }
    CHECK((seen.size() == 4 && replay.statistics().temporaries == 1));
}

TEST_CASE("a shape that an operation decides may differ from launch to launch", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Array x = from_host(storage, std::vector<float>{1, 2, 3, 4}, {4});
    Array large;
    const Replay replay = capture(engine, [&] {
        large = boolean_mask(x, greater(x, 3)) * 10;
        x += 1;
    });
    for (const std::vector<float>& expected : {std::vector<float>{40}, {40, 50}, {40, 50, 60}}) {
        replay.launch();
        CHECK(large.to_vector<float>() == expected);
    }
}

TEST_CASE("a schedule sets the learning rate of each launch", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Array weight = full(storage, {1}, 0), velocity = full(storage, {1}, 0);
    const Replay replay = capture(engine, [&] {
        const std::function<double(std::uint64_t)> schedule = [](std::uint64_t launch) {
            return 1 / (2 - static_cast<double>(launch));
        };
        sgd_step(weight, velocity, full(storage, {1}, -1), {.learning_rate = 4, .schedule = &schedule});
    });
    replay.launch();
    replay.launch();
    CHECK(weight.item<float>() == 2 + 4);
    replay.launch();
    CHECK(contains(test::message_of([&] { weight.wait(); }), "not finite"));
}

}  // namespace rwflow::ops
