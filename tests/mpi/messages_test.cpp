// Sends, receives and collectives, as operations.
#include <climits>
#include <cmath>
#include <csignal>
#include <future>
#include <rwflow/replay.hpp>

#include "tests/mpi/rig.hpp"

namespace rwflow::test {
namespace {

// With its record, in one round, and in two with pieces of unequal size.
constexpr std::array<std::size_t, 4> message_counts{0, 3, 5001, 300'001};

void poison(RankRig& rig, const Buffer<int>& buffer) {
    rig.storage.push(
        {.name = "load"}, [](View<int>) { throw std::runtime_error{"no data"}; }, write(buffer));
}

}  // namespace

TEST_CASE("a send reads its version, and meets the receive with its tag and turn", "[messages]") {
    RankRig rig;
    for (const std::size_t count : message_counts) {
        const Buffer<int> out = rig.filled(count, rig.rank);
        std::array<Buffer<int>, 3> in;
        std::ranges::generate(in, [&] { return rig.storage.buffer<int>(count); });
        for (const int tag : {7, INT_MAX, 7}) {
            rig.ranks.send(out, rig.next, tag);
            rig.storage.push([](View<int> all) { std::ranges::for_each(all, [](int& each) { each += 100; }); },
                             write(out));
        }
        rig.ranks.receive(in[1], rig.previous, INT_MAX);
        rig.ranks.receive(in[0], rig.previous, 7);
        rig.ranks.receive(in[2], rig.previous, 7);
        for (int turn = 0; turn < 3; ++turn) {
            CHECK((rig.values(in[turn]) == std::vector(count, rig.previous + 100 * turn)));
        }
    }
    rig.ranks.wait_all();
}

TEST_CASE("all ranks may send a buffer and then receive into it", "[messages][short]") {
    RankRig rig;
    for (const std::size_t count : message_counts) {
        const Buffer<int> ring = rig.filled(count, rig.rank);
        for (int step = 0; step < 2 * rig.size + 1; ++step) {
            rig.ranks.send(ring, rig.next);
            rig.ranks.receive(ring, rig.previous);
        }
        CHECK((rig.values(ring) == std::vector(count, rig.previous)));
    }
    const Buffer<int> ring = rig.filled(50'000, 1);
    rig.ranks.send(ring, rig.next);
    rig.ranks.receive(ring.slice(0, 40'000), rig.previous);
    CHECK(says(thrown_by<OpError>([&] { rig.ranks.wait(ring); }), "Give both the same size"));
    rig.ranks.wait_all();
}

TEST_CASE("a communicator refuses an operation, and a second thread", "[messages][short]") {
    RankRig rig;
    const Buffer<int> value = rig.filled(1, 1);
    const Var inside = rig.engine.var();
    rig.engine.push([&] { rig.ranks.all_reduce(value); }, {write(inside)});
    CHECK(says(thrown_by<OpError>([&] { rig.engine.wait(inside); }), "inside an operation"));

    // A push copies its body, so the copy runs within the call.
    struct Body {
        explicit Body(std::function<void()> copied) : on_copy{std::move(copied)} {}
        Body(const Body& other) { other.on_copy(); }
        Body(Body&&) noexcept = default;
        void operator()(View<const int> /*unused*/) const {}
        std::function<void()> on_copy;
    };
    std::optional<std::logic_error> refusal;
    const Body body{[&] {
        refusal = std::async(std::launch::async, [&] {
                      return thrown_by<std::logic_error>([&] { rig.ranks.all_reduce(value); });
                  }).get();
    }};
    for (int rank = 0; rank < rig.size; ++rank) {
        rig.ranks.push_on(rank, {}, body, read(value));
    }
    CHECK(says(refusal, "another thread"));
    rig.ranks.all_reduce(value);
    CHECK(rig.values(value)[0] == rig.size);
}

TEST_CASE("a pending receive holds no worker, and takes no block", "[messages]") {
    RankRig rig{{.workers = 1}};
    const Buffer<int> in = rig.storage.buffer<int>(1 << 20);
    rig.ranks.receive(in, rig.previous);
    const Buffer<int> turn = rig.filled(1, 1);
    rig.ranks.wait(turn);
    CHECK(rig.storage.statistics().live_bytes < 1 << 20);
    rig.ranks.all_reduce(turn);
    rig.ranks.wait(turn);
    rig.ranks.send(rig.filled(1 << 20, 5), rig.next);
    CHECK(rig.values(in).back() == 5);
    rig.ranks.wait_all();
}

TEST_CASE("an all-reduce combines in the order of the ranks, and a broadcast reaches all", "[messages]") {
    RankRig rig;
    const auto term = [](int rank, std::size_t index) {
        return std::pow(-31.7F, rank) / static_cast<float>(index + 3);
    };
    for (const std::size_t count : message_counts) {
        std::vector<float> own(count);
        std::vector<float> expected(count);
        for (std::size_t index = 0; index < count; ++index) {
            own[index] = static_cast<float>(term(rig.rank, index));
            for (int rank = 0; rank < rig.size; ++rank) {
                expected[index] += static_cast<float>(term(rank, index));
            }
        }
        const Buffer<float> sums = rig.storage.wrap(std::span{own});
        rig.ranks.all_reduce(sums);
        CHECK((rig.values(sums) == expected));
        for (int root = 0; root < rig.size; ++root) {
            const Buffer<int> copy = rig.rank == root ? rig.filled(count, root) : rig.storage.buffer<int>(count);
            rig.ranks.broadcast(copy, root);
            CHECK((rig.values(copy) == std::vector(count, root)));
        }
    }
    const auto reduced = [&](mpi::Reduction how) {
        const Buffer<int> value = rig.filled(1, -2 - rig.rank);
        rig.ranks.all_reduce(value, how);
        return rig.values(value)[0];
    };
    CHECK(reduced(mpi::Reduction::min) == -1 - rig.size);
    CHECK(reduced(mpi::Reduction::max) == -2);
    CHECK(std::abs(reduced(mpi::Reduction::product)) == std::lround(std::tgamma(rig.size + 2)));
}

TEST_CASE("collectives meet although the ranks are ready for them in opposite orders", "[messages]") {
    RankRig rig;
    const std::array buffers{rig.filled(50'000, 1), rig.filled(50'000, 10)};
    std::promise<Completion> gate;
    rig.storage.push_async([&](Completion done, View<int>) { gate.set_value(std::move(done)); },
                           write(buffers[rig.rank % 2]));
    const Buffer<int> met = rig.filled(1, 1);
    rig.ranks.all_reduce(buffers[0]);
    rig.ranks.all_reduce(buffers[1]);
    rig.ranks.all_reduce(met);
    rig.ranks.wait(met);  // It overtakes both.
    gate.get_future().get().finish();
    CHECK(rig.values(buffers[0]).back() == rig.size);
    CHECK(rig.values(buffers[1]).back() == 10 * rig.size);
}

TEST_CASE("poison crosses a message and each collective, names its rank, and heals", "[messages]") {
    RankRig rig;
    const int culprit = rig.size - 1;
    const auto check_poisoned = [&](const Buffer<int>& buffer) {
        const auto error = thrown_by<OpError>([&] { rig.ranks.wait(buffer); });
        CHECK(says(error, "no data"));
        if (rig.rank != culprit) {
            CHECK(says(error, "operation \"load\" (messages_test.cpp:"));
            CHECK(says(error, "failed on rank " + std::to_string(culprit)));
            CHECK(cause_of<mpi::RankError>(error).value().rank() == culprit);
        }
        rig.storage.clear_error(buffer);
    };
    for (const std::size_t count : {3, 300'001}) {
        const Buffer<int> values = rig.filled(count, rig.rank + 1);
        const auto fail_there = [&] { rig.rank == culprit ? poison(rig, values) : void(); };
        fail_there();
        rig.ranks.all_reduce(values);
        check_poisoned(values);
        fail_there();
        rig.ranks.broadcast(values, culprit);
        check_poisoned(values);
        fail_there();
        for (int to = 0; rig.rank == culprit && to < culprit; ++to) {
            rig.ranks.send(values, to);
        }
        rig.rank == culprit ? void() : rig.ranks.receive(values, culprit);
        check_poisoned(values);
        rig.ranks.all_reduce(values);  // The elements are intact.
        CHECK(rig.values(values).back() == rig.size * (rig.size + 1) / 2);
    }
    rig.ranks.wait_all();
}

TEST_CASE("rule 9: no error is lost or repeated where plain and distributed operations meet", "[messages]") {
    RankRig rig;
    const int last = rig.size - 1;
    const Buffer<int> plain = rig.filled(1, 1);
    const auto failed = rig.ranks.buffer<int>(1, 0);
    const auto result = rig.ranks.buffer<int>(1, last);
    const auto nothing = [](auto...) {};
    const auto fail_both = [&] {
        rig.storage.clear_error(plain);
        rig.ranks.push(
            {.name = "second"}, [](auto) { throw std::runtime_error{"broken"}; }, overwrite(failed));
        rig.rank == 0 ? poison(rig, plain) : void();
    };
    const auto wait_all = [&] { return thrown_by<OpError>([&] { rig.ranks.wait_all(); }); };

    fail_both();
    for (int reader = 0; reader < 3; ++reader) {
        rig.ranks.push_on(0, {}, nothing, read(plain), read(failed));
        rig.ranks.push_on(0, {}, nothing, read(plain));
    }
    CHECK(wait_all().value().others() == 1);

    rig.ranks.push(nothing, read(plain), overwrite(failed));
    CHECK(says(thrown_by<OpError>([&] { rig.ranks.wait(failed); }), "no data"));
    CHECK(!wait_all());

    fail_both();
    const Buffer<int> copy = rig.storage.buffer<int>(1);
    rig.rank == 0 ? rig.ranks.send(plain, last) : void();
    rig.rank == last ? rig.ranks.receive(copy, 0) : void();
    rig.ranks.push(nothing, read(copy), overwrite(result));
    CHECK(says(thrown_by<OpError>([&] { rig.ranks.wait(result); }), "no data"));
    CHECK(says(wait_all(), "\"second\""));
}

TEST_CASE("rule 7: the advice names the carriers on all ranks, and following it heals", "[messages][short]") {
    RankRig rig;
    const int last = rig.size - 1;
    const auto weights = rig.ranks.buffer<int>(1, last, "weights");
    const auto apart = rig.ranks.buffer<int>(1, last, "apart");
    const auto batch = rig.ranks.buffer<int>(1, 0, "batch");
    const auto loss = rig.ranks.buffer<int>(1, 0, "loss");
    const auto nothing = [](auto...) {};
    const auto step = [&](bool fails) {
        const auto load = [fails](auto) { fails ? throw std::runtime_error{"no data"} : void(); };
        rig.ranks.push({.name = "load"}, load, overwrite(batch));
        rig.ranks.push({.name = "forward"}, nothing, read(batch), read(weights), overwrite(loss));
        rig.ranks.push({.name = "update"}, nothing, read(loss), write(weights));
        rig.ranks.push({.name = "count"}, nothing, overwrite(apart));
        return thrown_by<OpError>([&] { rig.ranks.wait(loss); });
    };
    rig.ranks.push(nothing, overwrite(weights));
    CHECK(says(step(true), "poisoned: \"weights\", \"batch\", \"loss\"."));
    CHECK(says(step(false), "poisoned: \"weights\", "));
    rig.ranks.clear_error(weights);
    CHECK(!step(false));
    rig.ranks.wait_all();
}

TEST_CASE("a receive that fails lets its send end", "[messages]") {
    RankRig rig{{.workers = 2}, {.budget_bytes = 1 << 20}};
    std::vector<int> large(1 << 20);
    const Buffer<int> wrong = rig.storage.buffer<int>(10'000);
    const Buffer<int> too_large = rig.storage.buffer<int>(large.size());
    for (const Buffer<int>& in : {wrong, too_large}) {
        rig.ranks.send(rig.storage.wrap(std::span{large}), rig.next);
        rig.ranks.receive(in, rig.previous);
    }
    CHECK(says(thrown_by<OpError>([&] { rig.ranks.wait(wrong); }), "has sent 4194304 bytes, and the buffer has 40000"));
    CHECK(cause_of<OutOfMemory>(thrown_by<OpError>([&] { rig.ranks.wait(too_large); })));
    rig.ranks.wait_all();
}

TEST_CASE("copies are freed by a writer, by drop_copies and with the handle", "[messages]") {
    RankRig rig;
    const auto holds_copy = [&] {
        rig.ranks.wait_all();
        return rig.storage.statistics().live_bytes != 0;
    };
    auto tile = rig.ranks.buffer<int>(100'000, 0, "tile");
    const auto set = [&] { rig.ranks.push([](View<int> out) { out[0] = 1; }, overwrite(tile)); };
    set();
    for (int way = 0; way < 3; ++way) {
        CHECK(rig.ranks.host_read(tile)[0] == 1);
        CHECK(holds_copy());
        way == 0 ? set() : way == 1 ? rig.ranks.drop_copies(tile) : void(tile = {});
        CHECK(holds_copy() == (rig.rank == 0 && way < 2));
    }
}

TEST_CASE("a distributed buffer may be read under two guards at once", "[messages]") {
    RankRig rig;
    const auto tile = rig.ranks.buffer<int>(100'000, 0);
    rig.ranks.push([](View<int> out) { std::ranges::fill(out, 7); }, overwrite(tile));
    const HostGuard<int> first = rig.ranks.host_read(tile);
    CHECK(rig.ranks.host_read(tile)[99'999] == first[0]);
}

TEST_CASE("messages go between launches, and a capture refuses them", "[messages]") {
    RankRig rig;
    const Buffer<int> value = rig.filled(1, 0);
    const auto tile = rig.ranks.buffer<int>(1, 0);
    const std::vector<std::function<void()>> calls{
        [&] { rig.ranks.send(value, rig.next); }, [&] { rig.ranks.all_reduce(value); },
        [&] { rig.ranks.push([](View<int>) {}, overwrite(tile)); }, [&] { rig.ranks.wait_all(); }};
    for (const auto& call : calls) {
        CHECK(says(thrown_by<std::logic_error>([&] { static_cast<void>(capture(rig.engine, call)); }),
                   "cannot use a Communicator inside the capture"));
    }
    const Replay step = capture(rig.engine, [&] {
        rig.storage.push([](View<int> out) { out[0] += 1; }, write(value));
        rig.storage.push([](View<int> out) { out[0] *= 2; }, write(value));
    });
    int expected = 0;
    for (int launch = 0; launch < 4; ++launch) {
        step.launch();
        rig.ranks.all_reduce(value);
        expected = (expected + 1) * 2 * rig.size;
    }
    CHECK(rig.values(value)[0] == expected);
    rig.ranks.wait_all();
}

TEST_CASE("bad arguments are refused, and count as no call", "[messages]") {
    RankRig rig;
    Storage other{rig.engine};
    const Buffer<int> value = rig.filled(1, 1);
    const auto first = rig.ranks.buffer<int>(1, 0, "first");
    const auto last = rig.ranks.buffer<int>(1, rig.size - 1, "last");
    const auto refused = [](const std::function<void()>& call) { return thrown_by<std::invalid_argument>(call); };
    const auto body = [](auto...) {};
    if (rig.rank == 0) {
        CHECK(says(refused([&] { rig.ranks.send(value, rig.size); }), "the ranks are 0 to"));
        CHECK(says(refused([&] { rig.ranks.receive(value, 0, -1); }), "the tag is -1"));
        CHECK(says(refused([&] { rig.ranks.all_reduce(Buffer<int>{}); }), "empty"));
        CHECK(says(refused([&] { rig.ranks.all_reduce(other.buffer<int>(1)); }), "another Storage"));
        CHECK(says(refused([&] { rig.ranks.broadcast(rig.storage.unsized<int>(), 0); }), "no fixed size"));
        CHECK(says(refused([&] { rig.ranks.wait(mpi::Distributed<int>{}); }), "empty"));
        CHECK(says(refused([&] { rig.ranks.push(body, read(value)); }), "no rank owns it"));
        CHECK(says(refused([&] { rig.ranks.push({.always = true}, body, read(first)); }), "always"));
        CHECK(refused([&] { rig.ranks.push_on(-1, {}, body, read(first)); }));
        CHECK((rig.size == 1 || says(refused([&] { rig.ranks.push(body, write(first), write(last)); }), "one owner")));
    }
    rig.ranks.push(body, read(last), overwrite(first));
    CHECK(says(thrown_by<OpError>([&] { rig.ranks.wait(first); }), "\"last\" has never been written"));
    rig.ranks.wait_all();
}

TEST_CASE("a message of over 2 GB arrives whole", "[large]") {
    RankRig rig;
    const std::size_t count = (std::size_t{1} << 28) + 1001;
    const Buffer<std::uint64_t> words = rig.storage.buffer<std::uint64_t>(count);
    constexpr std::size_t stride = 500;  // Each page.
    if (rig.rank == 0) {
        rig.storage.push(
            [](View<std::uint64_t> out) {
                for (std::size_t index = 0; index < out.size(); index += stride) {
                    out[out.size() - 1 - index] = index + 1;
                }
            },
            overwrite(words));
    }
    rig.rank == 0 ? rig.ranks.send(words, 1) : rig.ranks.receive(words, 0);
    const HostGuard<std::uint64_t> got = rig.storage.host_read(words);
    std::size_t wrong = 0;
    for (std::size_t index = 0; index < count; index += stride) {
        wrong += got[count - 1 - index] != index + 1 ? 1 : 0;
    }
    CHECK(wrong == 0);
}

// MPI promises 32,768 tags. Past the credit even these small messages are offered and pulled like large ones.
TEST_CASE("more transfers are in flight than MPI need have tags", "[large]") {
    constexpr int count = 70'000;
    RankRig rig{{.workers = 1, .max_pending_ops = 4 * count}};
    std::vector<Buffer<int>> buffers;
    for (int index = 0; index < count; ++index) {
        buffers.push_back(rig.rank == 0 ? rig.filled(64, index) : rig.storage.buffer<int>(64));
        rig.rank == 0 ? rig.ranks.send(buffers.back(), 1, index * 30'000) : void();
    }
    const Buffer<int> all_sent = rig.filled(1, 0);
    rig.ranks.all_reduce(all_sent);
    rig.ranks.wait(all_sent);
    int wrong = 0;
    for (int index = count - 1; rig.rank == 1 && index >= 0; --index) {
        rig.ranks.receive(buffers[index], 0, index * 30'000);
    }
    rig.ranks.wait_all();
    for (int index = 0; index < count; ++index) {
        wrong += rig.storage.host_read(buffers[index])[63] != index ? 1 : 0;
    }
    CHECK(wrong == 0);
}

// test_program.py runs this, since the World must be the one that starts MPI.
TEST_CASE("a communicator outlives its World", "[.]") {
    std::optional<mpi::World> own{std::in_place};
    Engine engine = own->engine();
    Storage storage{engine};
    mpi::Communicator ranks{*own, engine, storage};
    own.reset();
    ranks.wait_all();
}

// test_program.py runs these three, and expects the launcher to fail.
TEST_CASE("a rank is killed", "[.]") {
    RankRig rig;
    rig.ranks.wait_all();
    rig.rank == 1 ? void(std::raise(SIGKILL)) : rig.ranks.all_reduce(rig.filled(1, 1));
    rig.ranks.wait_all();
}

TEST_CASE("a rank throws before it has a communicator", "[.]") {
    CHECK_THROWS([] {
        const mpi::World own;
        Engine engine{Options{.workers = own.rank() == 1 ? -1 : 1}};
        Storage storage{engine};
        const mpi::Communicator ranks{own, engine, storage};
    }());
}

TEST_CASE("a rank exits", "[.]") {
    RankRig rig;
    rig.ranks.wait_all();
    rig.rank == 1 ? std::_Exit(0) : rig.ranks.all_reduce(rig.filled(1, 1));
    rig.ranks.wait_all();
}

}  // namespace rwflow::test
