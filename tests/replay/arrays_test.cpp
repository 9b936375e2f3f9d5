// Array operators in a replay.
#include <rwflow/ops.hpp>
#include <rwflow/ops/loader.hpp>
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

TEST_CASE("a capture refuses to extend a vector of arrays from its last element", "[replay]") {
    Engine engine{{.workers = 1}};
    Storage storage{engine};
    std::vector<Array> states{full(storage, {2}, 1)};
    states.reserve(8);
    CHECK_THROWS_AS(capture(engine, [&] { states.push_back(states.back() * 2); }), std::logic_error);
}

TEST_CASE("a shape that an operation decides may differ from launch to launch", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine, {.budget_bytes = GENERATE(0U, 4096U)}};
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

TEST_CASE("a capture refuses to rebind an array, and takes the forms that it advises", "[replay]") {
    Engine engine{{.workers = 2}};
    Storage storage{engine};
    Array w = full(storage, {2}, 1), loss = sum(w);
    const Replay replay = capture(engine, [&] {
        w *= 2;
        assign(w, w * from_host(storage, std::vector<float>{1, 2}, {2}));
        loss = sum(w);
    });
    replay.launch();
    replay.launch();
    CHECK(loss.item<float>() == 4 + 16);

    const auto refusal = [&](const std::function<void()>& pushes) {
        return test::message_of<std::logic_error>([&] { static_cast<void>(capture(engine, pushes)); });
    };
    CHECK(contains(refusal([&] { w = w * 2; }), "assign(w, w * 2)"));
    CHECK(contains(refusal([&] { w = w.rows(1, 1); }), "replace the handle"));
    std::vector<float> input{1};
    CHECK(contains(refusal([&] { loss = from_host(storage, input, {1}); }), "from_host"));
    CHECK(contains(refusal([&] { loss = from_host(storage, std::span{input}, {1}); }), "from_host"));
}

TEST_CASE("a capture refuses a Loader, which loses no batch by that", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Dataset data{.size = 4, .fields = {{"x"}}, .read = [](const Sample& sample) {
                           sample.field<float>(0)[0] = static_cast<float>(sample.key().index);
                       }};
    const LoaderOptions loading{.shuffle = false, .wait = GENERATE(true, false)};
    std::optional<Loader> loader{std::in_place, storage, data, loading};
    const auto refusal = [&](const std::function<void()>& pushes) {
        return test::message_of<std::logic_error>([&] { static_cast<void>(capture(engine, pushes)); });
    };
    CHECK(contains(refusal([&] { static_cast<void>(loader->next()); }), "Loader::next"));
    CHECK(contains(refusal([&] { const Loader inside{storage, data, loading}; }), "make a Loader"));
    for (const float index : {0.0F, 1.0F}) {
        CHECK(loader->next().value_or(Batch{}).arrays.at(0).item<float>() == index);
    }
    CHECK(capture(engine, [&] { loader.reset(); }).statistics().operations == 0);
}

TEST_CASE("arrays on two wraps of the same memory overlap", "[array]") {
    Engine engine{{.workers = 2}};
    Storage storage{engine};
    std::vector<float> memory(200, 1);
    const auto wrapped = [&](std::size_t first, std::size_t count) {
        return Array{storage.wrap(std::span{memory}.subspan(first, count)), {count}};
    };
    CHECK(!wrapped(0, 100).overlaps(wrapped(100, 100)));
    CHECK_THROWS_AS(sgd_step(wrapped(0, 2), wrapped(1, 2), full(storage, {2}, 1), {}), std::invalid_argument);
    Array later = wrapped(1, 199);
    later += wrapped(0, 199);
    CHECK(later.to_vector<float>() == std::vector<float>(199, 2));
}

}  // namespace rwflow::ops
