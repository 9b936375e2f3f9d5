// The operations of a replay on a GPU become CUDA graphs.
#include <cuda_runtime_api.h>

#include "tests/gpu/rig.hpp"

namespace rwflow::test {
namespace {

/// Hashes a buffer back and forth, with a step on the host in the middle.
struct PingPong {
    explicit PingPong(const Options& options, const ReplayOptions& replay_options = {}) : rig{options} {
        rig.storage.push({.device = rig.gpu}, rig.fill_with(1), overwrite(x));
        const auto there_and_back = [&] {
            const Buffer<Word> y = rig.storage.buffer<Word>(8);
            rig.storage.push({.device = rig.gpu}, rig.hash(), read(x), overwrite(y), write(count));
            rig.storage.push({.device = rig.gpu}, rig.hash(), read(y), overwrite(x), write(count));
        };
        const auto pushes = [&] {
            there_and_back();
            rig.storage.push([](View<Word> values) { ++values[0]; }, write(x));
            there_and_back();
        };
        replay = capture(rig.engine, pushes, replay_options);
    }

    void launch() {
        replay.launch();
        expected = hashed(hashed(expected, 8), 8);
        ++expected[0];
        expected = hashed(hashed(expected, 8), 8);
    }
    bool is_right() { return std::ranges::equal(rig.storage.host_read(x), expected); }

    Rig rig;
    Buffer<Word> x = rig.storage.buffer<Word>(8, "x");
    Var count = rig.engine.var("count");
    std::vector<Word> expected = words(8, 1);
    Replay replay;
};

}  // namespace

TEST_CASE("launches on a GPU are ordered against the host and against pushes", "[gpu]") {
    ON_EVERY_EXECUTOR(options);
    const bool graphs = GENERATE(true, false);
    PingPong game{options, {.cuda_graphs = graphs}};
    game.launch();
    CHECK(game.is_right());
    for (int launch = 1; launch < 20; ++launch) {
        game.launch();
        if (launch % 6 == 0) {
            game.rig.storage.push({.device = game.rig.gpu}, game.rig.fill_with(launch), overwrite(game.x));
            game.expected = words(8, launch);
        }
    }
    CHECK(game.is_right());
    game.rig.engine.wait_all();
    CHECK(game.count.version() == 80);
    const bool recorded = graphs && options.schedule == Schedule::threaded;
    CHECK(game.replay.statistics().cuda_graph_operations == (recorded ? 4 : 0));
    CHECK(game.rig.issued == 4 + 4 * (recorded ? 2 : 20));  // Once alone, and once for the graph.
}

TEST_CASE("poison skips a CUDA graph, which works again once that is healed", "[gpu]") {
    PingPong game{{.workers = 2}};
    Engine& engine = game.rig.engine;
    game.launch();
    engine.wait_all();
    Gate gate{engine, {write(game.count)}};
    engine.push(throws("no data"), {write(game.count)}, {.name = "load"});
    game.replay.launch();
    gate.open();
    CHECK(contains(message_of([&] { game.rig.storage.wait(game.x); }), "no data"));
    engine.clear_error(game.count);
    game.rig.storage.clear_error(game.x);
    for (int launch = 0; launch < 3; ++launch) {
        game.launch();
        CHECK(game.is_right());
    }
    engine.wait_all();
    CHECK(game.count.version() == 2 + 5 * 4);
}

TEST_CASE("a body that asks for its launch, or cannot be recorded, is called on every launch", "[gpu]") {
    Rig rig;
    const Buffer<Word> x = rig.storage.buffer<Word>(8), y = rig.storage.buffer<Word>(8),
                       z = rig.storage.buffer<Word>(8);
    const bool synchronises = GENERATE(false, true);
    const Var bare = rig.engine.var();
    const Replay replay = capture(rig.engine, [&] {
        rig.storage.push(
            {.device = rig.gpu},
            [](Context& context, View<Word> out) {
                test_kernels::fill(context.stream(), out.data(), out.size(), context.launch());
            },
            overwrite(x));
        rig.storage.push({.device = rig.gpu}, rig.hash(), read(x), overwrite(y));
        rig.engine.push(
            [=](Context& context) { synchronises ? void(cudaStreamSynchronize(context.stream())) : void(); },
            {write(bare)}, {.device = rig.gpu});
        rig.storage.push({.device = rig.gpu}, rig.hash(), read(y), overwrite(z));
    });
    for (Word launch = 0; launch < 4; ++launch) {
        replay.launch();
        CHECK(std::ranges::equal(rig.storage.host_read(z), hashed(hashed(words(8, launch), 8), 8)));
        rig.engine.wait_all();
    }
    CHECK(replay.statistics().cuda_graph_operations == (synchronises ? 0 : 3));
}

TEST_CASE("a CUDA graph is recorded again when its buffers have moved", "[gpu][stand-in]") {
    constexpr std::size_t count = 1 << 19;
    Rig rig{{.workers = 2}, {.pooled = false}, {.memory_bytes = 14 << 20}};
    const Buffer<Word> x = rig.storage.buffer<Word>(count), y = rig.storage.buffer<Word>(count);
    const Replay replay = capture(rig.engine, [&] {
        rig.storage.push({.device = rig.gpu}, rig.fill_with(3), overwrite(x));
        rig.storage.push({.device = rig.gpu}, rig.fill_with(4), overwrite(y));
    });
    for (int launch = 0; launch < 3; ++launch) {
        replay.launch();
        rig.engine.wait_all();
    }
    CHECK(rig.issued == 4);
    rig.storage.push({.device = rig.gpu}, rig.fill_with(5), overwrite(rig.storage.buffer<Word>(count * 11 / 4)));
    rig.storage.push([](View<Word> out) { std::ranges::fill(out, 0); }, overwrite(x));
    rig.engine.wait_all();
    replay.launch();
    CHECK((rig.storage.host_read(x)[count - 1] == 3 && rig.storage.host_read(y)[0] == 4));
    CHECK(rig.issued == 7);
}

TEST_CASE("readers of a buffer whose size changes stay out of CUDA graphs", "[gpu]") {
    Rig rig;
    const Buffer<Word> kept = rig.storage.unsized<Word>();
    const Buffer<Word> x = rig.storage.buffer<Word>(4), y = rig.storage.buffer<Word>(4);
    const Replay replay = capture(rig.engine, [&] {
        rig.storage.push({.device = rig.gpu}, rig.hash(), read(kept), overwrite(x));
        rig.storage.push({.device = rig.gpu}, rig.hash(), read(x), overwrite(y));
    });
    for (std::size_t count = 20; count > 15; --count) {
        const auto fill = [&](Context& context, auto out) { rig.fill_with(7)(context, out.allocate(count)); };
        rig.storage.push({.device = rig.gpu}, fill, produce(kept));
        replay.launch();
        CHECK(std::ranges::equal(rig.storage.host_read(y), hashed(hashed(words(count, 7), 4), 4)));
    }
    CHECK(replay.statistics().cuda_graph_operations == 0);
}

TEST_CASE("a CUDA graph that cannot be launched fails under the replay's name", "[gpu][stand-in]") {
    Rig rig;
    const Var a = rig.engine.var("a");
    const auto pushes = [&] {
        rig.engine.push(rig.empty_kernel(), {overwrite(a)}, {.device = rig.gpu});
        rig.engine.push(rig.empty_kernel(), {write(a)}, {.device = rig.gpu});
    };
    const Replay replay = capture(rig.engine, pushes, {.name = "step"});
    replay.launch();
    rig.engine.wait_all();
    stand_in::fail({.call = "cudaGraphLaunch", .code = cudaErrorLaunchOutOfResources});
    replay.launch();
    const auto error = caught([&] { rig.engine.wait(a); });
    CHECK((error && error->operation() == "step" && contains(error->what(), "cannot launch a CUDA graph")));
    replay.launch();
    rig.engine.wait(a);
    CHECK(a.version() == 6);
}

}  // namespace rwflow::test
