// Blocks on GPUs, and the copies between them and the host.
#include "tests/gpu/rig.hpp"

namespace rwflow::test {
namespace {

constexpr std::size_t count = 16 * kibi;  // More than the pool cuts from a slab.
constexpr std::size_t block_bytes = count * sizeof(Word);

StorageOptions room_for(std::size_t blocks) { return {.gpu_budget_bytes = blocks * block_bytes}; }

void await_calls(const char* name, std::uint64_t calls) {
    spin_until([&] { return stand_in::calls(name) >= calls; });
}

}  // namespace

TEST_CASE("a buffer moves between the host, two GPUs and another device by itself", "[memory]") {
    ON_EVERY_EXECUTOR(options);
    const auto memory = std::make_shared<FarMemory>();
    Rig rig{options};
    const Device far = add_far_device(rig.storage, memory), second = other_gpu(rig.engine);
    const auto a = rig.storage.buffer<Word>(count), b = rig.storage.buffer<Word>(count);
    rig.storage.push(fill(Word{1}), overwrite(a));
    rig.storage.push({.device = rig.gpu}, rig.hash(), read(a), overwrite(b));
    rig.storage.push({.device = second}, rig.hash(), read(b), overwrite(a));
    rig.storage.push(
        {.device = far}, [](View<Word> all) { ++FarMemory::open(all)[0]; }, write(a));
    rig.storage.push({.device = rig.gpu}, rig.hash(), read(a), overwrite(b));
    rig.storage.wait(b);
    CHECK((b.is_on(rig.gpu) && !b.is_on(Device{})));
    auto expected = hashed(hashed(words(count, 1), count), count);
    ++expected[0];
    CHECK(contents(rig.storage, b) == hashed(expected, count));
    CHECK((!stand_in::active() || stand_in::counts().bytes_between_devices == block_bytes));
}

TEST_CASE("copies are issued while kernels run, hold up no thread, and wait for their source", "[memory][stand-in]") {
    Rig rig{{.workers = 1}};
    const auto in = rig.storage.pinned<Word>(count), mid = rig.storage.buffer<Word>(count),
               out = rig.storage.buffer<Word>(count), other = rig.storage.buffer<Word>(count);
    rig.storage.push(fill(Word{2}), overwrite(in));
    rig.storage.push({.device = rig.gpu}, rig.fill_with(9), overwrite(other));
    rig.engine.wait_all();
    std::atomic<Word> seen{0};
    {
        const Held held;
        rig.storage.push({.device = rig.gpu}, rig.hash(), read(in), overwrite(mid));
        rig.storage.push({.device = other_gpu(rig.engine)}, rig.hash(), read(mid), overwrite(out));
        rig.storage.push([&](View<const Word> all) { seen = all[0]; }, read(other));
        rig.await_issued(3);
        await_calls("cudaMemcpyAsync", 2);
        const Var free_worker = rig.engine.var();
        rig.engine.push(nothing, {write(free_worker)});
        rig.engine.wait(free_worker);
        CHECK(seen == 0);
    }
    CHECK(contents(rig.storage, out) == hashed(hashed(words(count, 2), count), count));
    rig.engine.wait_all();
    CHECK(seen == 9);
    CHECK(stand_in::counts().host_synchronisations == 0);
}

TEST_CASE("a prefetch and a result pass a kernel that has nothing to do with them", "[memory]") {
    Rig rig{{.workers = 2, .gpu_streams = 1}};
    const auto in = rig.storage.pinned<Word>(count), result = rig.storage.pinned<Word>(count);
    rig.storage.push(fill(Word{0}), overwrite(result));  // So that nothing is page-locked behind the latch.
    rig.storage.push({.device = rig.gpu}, rig.fill_with(1), overwrite(result));
    rig.storage.push(fill(Word{2}), overwrite(in));
    rig.engine.wait_all();
    const Latch latch;
    const auto busy = rig.storage.buffer<Word>(count);
    rig.storage.push(
        {.device = rig.gpu},
        [&](Context& context, View<Word>) {
            latch.block(context.stream());
            ++rig.issued;
        },
        overwrite(busy));
    rig.await_issued(2);
    rig.storage.prefetch(busy, rig.gpu);
    rig.storage.prefetch(in, rig.gpu);
    CHECK(contents(rig.storage, result) == words(count, 1));
    spin_until([&] { return in.is_on(rig.gpu); });
    latch.open();
    rig.engine.wait_all();
}

TEST_CASE("a block is reused at once on its own stream, and on no other", "[memory][stand-in]") {
    Rig rig;
    std::vector<const Word*> blocks;
    const auto note = [&](Context& context, View<Word> out) {
        blocks.push_back(out.data());
        rig.fill_with(1)(context, out);
    };
    const Var chain = rig.engine.var();
    const Held held;
    for (int step = 1; step <= 100; ++step) {
        rig.storage.push({.device = rig.gpu}, note, overwrite(rig.storage.buffer<Word>(count)), write(chain));
    }
    rig.await_issued(100);
    rig.storage.push({.device = rig.gpu}, note, overwrite(rig.storage.buffer<Word>(count)));
    rig.await_issued(101);
    CHECK(std::ranges::count(blocks, blocks[0]) == 100);
    CHECK(blocks[100] != blocks[0]);
    CHECK(stand_in::calls("cudaStreamWaitEvent") == 0);
}

TEST_CASE("on a full GPU another stream takes a retired block, after its event", "[memory][stand-in]") {
    const int taker = GENERATE(range(0, 3));
    CAPTURE(taker);
    Rig rig{{.workers = 2}, room_for(1)};
    const auto next = taker == 2 ? rig.storage.unsized<Word>() : rig.storage.pinned<Word>(count);
    {
        const Held held;
        rig.storage.push({.device = rig.gpu}, rig.fill_with(1), overwrite(rig.storage.buffer<Word>(count)));
        rig.await_issued(1);
        spin_until([] { return stand_in::calls("cudaEventQuery") > 0; });  // By now the block is retired.
        if (taker == 0) {
            rig.storage.push({.device = rig.gpu}, rig.fill_with(2), overwrite(next));
        } else if (taker == 1) {
            rig.storage.push(fill(Word{2}), overwrite(next));
            rig.storage.push({.lane = Lane::copy, .device = rig.gpu}, rig.empty_kernel(), read(next));
        } else {
            rig.storage.push(
                {.device = rig.gpu},
                [&](Context& context, Output<Word> out) { rig.fill_with(2)(context, out.allocate(count)); },
                produce(next));
        }
        rig.await_issued(2);
    }
    CHECK(contents(rig.storage, next) == words(count, 2));
}

TEST_CASE("steady work calls neither cudaMalloc nor cudaFree", "[memory][stand-in]") {
    Rig rig;
    const auto weights = rig.storage.buffer<Word>(count);
    rig.storage.push({.device = rig.gpu}, rig.fill_with(1), overwrite(weights));
    const auto steps = [&](int total) {
        for (int step = 0; step < total; ++step) {
            const auto batch = rig.storage.pinned<Word>(count), hidden = rig.storage.buffer<Word>(12 * count);
            rig.storage.push(fill(Word{2}), overwrite(batch));
            rig.storage.push({.device = rig.gpu}, rig.empty_kernel(), read(batch), read(weights), overwrite(hidden));
            rig.storage.push({.device = rig.gpu}, rig.empty_kernel(), read(hidden), write(weights));
            static_cast<void>(rig.storage.host_read(weights));
        }
    };
    steps(10);
    CHECK(stand_in::calls("cudaMalloc") > 0);
    stand_in::reset_counts();
    steps(200);
    for (const char* call : {"cudaMalloc", "cudaFree", "cudaHostRegister", "cudaHostUnregister"}) {
        CAPTURE(call);
        CHECK(stand_in::calls(call) == 0);
    }
    CHECK(stand_in::counts().host_synchronisations == 0);
}

TEST_CASE("when the GPU is full, idle buffers move to the host and come back", "[memory]") {
    ON_EVERY_EXECUTOR(options);
    const bool by_budget = GENERATE(true, false) || !stand_in::active();
    const bool pooled = GENERATE(true, false);
    Rig rig{options,
            {.pooled = pooled, .gpu_budget_bytes = by_budget ? 3 * block_bytes : 0},
            {.memory_bytes = by_budget ? 16 * mebi : 9 * block_bytes / 2}};
    std::vector<Buffer<Word>> ring;
    std::vector<std::vector<Word>> expected;
    for (Word index = 0; index < 10; ++index) {
        rig.storage.push({.device = rig.gpu}, rig.fill_with(index),
                         overwrite(ring.emplace_back(rig.storage.buffer<Word>(count))));
        expected.push_back(words(count, index));
    }
    for (std::size_t step = 0; step < 30; ++step) {
        const std::size_t from = step * 7 % 10, to = (from + 1 + step % 4) % 10;
        rig.storage.push({.device = rig.gpu}, rig.hash(), read(ring[from]), overwrite(ring[to]));
        expected[to] = hashed(expected[from], count);
    }
    for (std::size_t index = 0; index < ring.size(); ++index) {
        CHECK(contents(rig.storage, ring[index]) == expected[index]);
    }
    CHECK(rig.storage.statistics(rig.gpu).peak_live_bytes <= (by_budget ? 3 : 4) * block_bytes);
}

TEST_CASE("an eviction follows the writer before it, and a writer follows the eviction", "[memory][stand-in]") {
    const bool on_cpu = GENERATE(false, true);
    Rig rig{{.workers = 2}, room_for(1)};
    const auto victim = rig.storage.buffer<Word>(count), next = rig.storage.buffer<Word>(count);
    std::optional<Held> held;
    rig.storage.push(
        {.device = rig.gpu},
        [&](Context& context, View<Word> out) {
            if (!on_cpu) {
                held.emplace();
            }
            rig.fill_with(1)(context, out);
        },
        overwrite(victim));
    rig.await_issued(1);
    if (on_cpu) {
        rig.storage.wait(victim);
        held.emplace();
    }
    rig.storage.push({.device = rig.gpu}, rig.fill_with(2), overwrite(next));
    await_calls("cudaMemcpyAsync", 1);
    if (on_cpu) {
        rig.storage.push(fill(Word{3}), overwrite(victim));
        CHECK_FALSE(rig.storage.wait_for(victim, 20ms));
    } else {
        rig.storage.push({.device = rig.gpu}, rig.fill_with(3), overwrite(victim));
        rig.await_issued(2);
    }
    held.reset();
    CHECK(contents(rig.storage, victim) == words(count, 3));
    CHECK(contents(rig.storage, next) == words(count, 2));
}

TEST_CASE("running out of device memory fails one operation, and the GPU goes on", "[memory]") {
    ON_EVERY_EXECUTOR(options);
    options.stall_interval = 5ms;
    Rig rig{options, room_for(2)};
    const auto a = rig.storage.buffer<Word>(count, "a"), b = rig.storage.buffer<Word>(count, "b"),
               c = rig.storage.buffer<Word>(count, "c"), huge = rig.storage.buffer<Word>(3 * count, "huge");
    rig.storage.push({.device = rig.gpu}, rig.fill_with(1), overwrite(a));
    rig.storage.push({.device = rig.gpu}, ignore, overwrite(huge));
    CHECK(fails_with<OutOfMemory>([&] { rig.storage.wait(huge); }));
    rig.storage.push({.device = rig.gpu}, ignore, read(a), overwrite(b), overwrite(c));
    CHECK(contains(message_of([&] { rig.storage.wait(c); }),
                   "131072 bytes for \"c\" on cuda:0: the budget is 262144 bytes, and 262144 bytes are in use"));

    // A body that keeps the memory while it waits for an operation that needs some.
    rig.storage.push(
        {.device = rig.gpu},
        [&](View<const Word>, View<Word>) {
            rig.storage.push({.device = rig.gpu}, ignore, overwrite(c));
            rig.storage.wait(c);
        },
        read(a), overwrite(b));
    CHECK(contains(message_of([&] { rig.storage.wait(b); }), "Operations that do not go on keep those in place"));

    rig.storage.push({.device = rig.gpu}, rig.hash(), read(a), overwrite(c));
    CHECK(contents(rig.storage, c) == hashed(words(count, 1), count));
}

TEST_CASE("a slow overwrite on the CPU does not keep the GPU full", "[memory]") {
    Rig rig{{.workers = 2, .stall_interval = 5ms}, room_for(1)};
    const auto a = rig.storage.buffer<Word>(count), b = rig.storage.buffer<Word>(count);
    std::promise<void> started, go_on;
    rig.storage.push({.device = rig.gpu}, rig.fill_with(1), overwrite(a));
    rig.storage.push(
        [&](View<Word> out) {
            started.set_value();
            go_on.get_future().wait();
            std::ranges::fill(out, 2);
        },
        overwrite(a));
    started.get_future().wait();
    rig.storage.push({.device = rig.gpu}, rig.fill_with(3), overwrite(b));
    CHECK_NOTHROW(rig.storage.wait(b));
    go_on.set_value();
    CHECK(contents(rig.storage, a) == words(count, 2));
}

TEST_CASE("an eviction takes from the host's budget only what is to spare", "[memory]") {
    Rig rig{{.workers = 2, .stall_interval = 1h}, {.budget_bytes = block_bytes, .gpu_budget_bytes = 2 * block_bytes}};
    const auto dirty = rig.storage.buffer<Word>(count), next = rig.storage.buffer<Word>(count);
    rig.storage.push({.device = rig.gpu}, rig.fill_with(1), overwrite(dirty));
    rig.storage.wait(dirty);
    SECTION("so a clean buffer goes before an older one that would have to move") {
        const auto clean = rig.storage.buffer<Word>(count);
        rig.storage.push(fill(Word{2}), overwrite(clean));
        rig.storage.prefetch(clean, rig.gpu);
        rig.engine.wait_all();
        rig.storage.push({.device = rig.gpu}, rig.fill_with(3), overwrite(next));
        rig.engine.wait_all();
        CHECK((dirty.is_on(rig.gpu) && !clean.is_on(rig.gpu)));
    }
    SECTION("so it waits for an earlier operation on the CPU, which gets its room") {
        const auto other = rig.storage.buffer<Word>(count);
        const Var input = rig.engine.var();
        Gate gate{rig.engine, {write(input)}};
        rig.storage.push(fill(Word{2}), overwrite(rig.storage.buffer<Word>(count)), read(input));
        rig.storage.push({.device = rig.gpu}, ignore, overwrite(next), overwrite(other));
        CHECK_FALSE(rig.storage.wait_for(next, 20ms));
        gate.open();
        CHECK_NOTHROW(rig.engine.wait_all());
        CHECK(contents(rig.storage, dirty) == words(count, 1));
    }
}

TEST_CASE("what a GPU writes to wrapped memory is there after a wait, and needs no eviction", "[memory]") {
    std::vector<Word> memory(count, 0);
    Rig rig{{.workers = 2}, room_for(1)};
    const auto wrapped = rig.storage.wrap(std::span{memory}, "wrapped");
    const auto next = rig.storage.buffer<Word>(count);
    rig.storage.push({.device = rig.gpu}, rig.fill_with(3), overwrite(wrapped));
    rig.storage.push({.device = rig.gpu}, rig.fill_with(1), overwrite(wrapped));
    rig.storage.wait(wrapped);
    CHECK(std::ranges::count(memory, 1) == count);
    memory.back() = 7;  // No later copy may touch it.
    rig.storage.push({.device = rig.gpu}, rig.fill_with(2), overwrite(next));
    CHECK_NOTHROW(rig.storage.wait(next));
    CHECK(memory.back() == 7);

    rig.storage.push({.device = rig.gpu}, rig.fill_with(4), overwrite(rig.storage.wrap(std::span{memory}.first(2))));
    const auto seen = rig.storage.host_read(wrapped);
    CHECK((seen[1] == 4 && seen[2] == 1));
}

TEST_CASE("a GPU sees what the host changes in a wrap after any wait", "[memory]") {
    std::vector<Word> memory(8, 0);
    Rig rig;
    auto wrapped = rig.storage.wrap(std::span{memory});
    const auto out = rig.storage.buffer<Word>(8);
    const Group group = rig.engine.group();
    const std::vector<std::function<void()>> waits{
        [&] { rig.engine.wait_all(); },
        [&] { group.wait(); },
        [&] { REQUIRE(rig.storage.wait_for(write(wrapped), 1h)); },
        [&] { rig.storage.wait(out); },
        [&] { wrapped = rig.storage.wrap(std::span{memory}), rig.engine.wait_all(); },
    };
    for (Word value = 0; const auto& wait : waits) {
        rig.storage.push({.group = group, .device = rig.gpu}, rig.hash(), read(wrapped), overwrite(out));
        wait();
        std::ranges::fill(memory, ++value);
        rig.storage.push({.device = rig.gpu}, rig.hash(), read(wrapped), overwrite(out));
        CHECK(contents(rig.storage, out) == hashed(memory, 8));
    }
}

TEST_CASE("dropped buffers on a GPU hold the pusher back while its work is in flight", "[memory][stand-in]") {
    Rig rig{{.workers = 1, .max_pending_bytes = 2 * block_bytes, .stall_interval = 1ms}, {.budget_bytes = mebi}};
    std::jthread pusher;
    const Held held;
    pusher = std::jthread{[&] {
        for (int i = 0; i < 3; ++i) {
            rig.storage.push({.device = rig.gpu}, rig.fill_with(1), overwrite(rig.storage.buffer<Word>(count)));
            rig.await_issued(i + 1);
        }
    }};
    while (rig.engine.counters().throttled_seconds < 0.05 && rig.issued < 3) {
        std::this_thread::sleep_for(1ms);
    }
    CHECK(rig.issued == 2);
}

TEST_CASE("an operation waits for the room of wrapped memory that is on its way back", "[memory]") {
    std::vector<Word> memory(count, 0);
    std::atomic<bool> pushed{false};
    Rig rig{{.workers = 2}, room_for(1)};
    const auto wrapped = rig.storage.wrap(std::span{memory});
    const auto next = rig.storage.buffer<Word>(count);
    // The GPU's worker then issues the next two with no look at the device in between.
    rig.engine.push([&] { spin_until([&] { return pushed.load(); }); }, {}, {.device = rig.gpu});
    rig.storage.push({.device = rig.gpu}, rig.fill_with(1), overwrite(wrapped));
    rig.storage.push({.device = rig.gpu}, rig.fill_with(2), overwrite(next));
    pushed = true;
    CHECK_NOTHROW(rig.engine.wait_all());
    CHECK(memory == words(count, 1));
}

// The end of a kernel may be noticed before that of the copy which it followed. Then the GPU's worker is kept busy.
TEST_CASE("a copy of wrapped memory that is noticed late hides no change by the host", "[memory]") {
    std::vector<Word> memory(8, 0);
    std::atomic<Word> changed{0};
    Rig rig;
    const auto wrapped = rig.storage.wrap(std::span{memory});
    const auto other = rig.storage.wrap(std::span{memory});
    const auto out = rig.storage.buffer<Word>(8);
    const bool through_other = GENERATE(false, true);
    for (Word round = 1; round <= 20; ++round) {
        const auto occupy_worker = [&, round](void* /*none*/) {
            rig.engine.push([&, round] { spin_until([&] { return changed >= round; }); }, {}, {.device = rig.gpu});
        };
        rig.storage.push(
            {.device = rig.gpu},
            [hash = rig.hash(), at_end = std::shared_ptr<void>{nullptr, occupy_worker}](
                Context& context, View<const Word> in, View<Word> result) { hash(context, in, result); },
            read(wrapped), overwrite(out));
        if (through_other) {
            rig.storage.push(fill(round), overwrite(other));
            rig.storage.wait(other);
        } else {
            rig.storage.wait(write(wrapped));
            std::ranges::fill(memory, round);
        }
        changed = round;
        REQUIRE(contents(rig.storage, out) == hashed(words(8, round - 1), 8));
    }
}

TEST_CASE("a block on a GPU has the alignment that its buffer asks for", "[memory]") {
    Rig rig{{.workers = 1}, {.pooled = GENERATE(true, false)}};
    for (const std::size_t alignment : {std::size_t{1}, 4 * kibi, 2 * mebi}) {
        std::uintptr_t address = 0;
        rig.storage.push(
            {.device = rig.gpu}, [&](View<Word> out) { address = reinterpret_cast<std::uintptr_t>(out.data()); },
            overwrite(rig.storage.buffer<Word>(3, "", alignment)));
        rig.engine.wait_all();
        CHECK((address != 0 && address % std::max<std::size_t>(alignment, 256) == 0));
    }
}

}  // namespace rwflow::test
