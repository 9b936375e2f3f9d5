// Ranks that do not make the same calls. The last rank is the odd one.
#include "tests/mpi/rig.hpp"

namespace rwflow::test {
namespace {

struct DivergingRig : RankRig {
    explicit DivergingRig(const mpi::CommunicatorOptions& talk = {})
        : RankRig{{.workers = 2, .log = [](LogLevel, std::string_view) {}}, {}, talk} {}

    void copy(std::string_view name, bool forwards = true) {
        ranks.push(
            {.name = name}, [](View<const int> in, View<int> out) { out[0] = in[0]; }, read(forwards ? first : last),
            overwrite(forwards ? last : first));
    }
    /// Makes the two buffers, and goes on to `wait_all`. A slow rank may hear of the divergence in any of these calls.
    std::optional<mpi::Diverged> verdict(const std::function<void()>& calls) {
        return thrown_by<mpi::Diverged>([&] {
            first = ranks.buffer<int>(100'000, 0, "first");
            last = ranks.buffer<int>(100'000, size - 1, "last");
            ranks.push([](View<int> out) { out[0] = 1; }, overwrite(first));
            ranks.push([](View<int> out) { out[0] = 2; }, overwrite(last));
            calls();
            ranks.wait_all();
        });
    }

    const bool odd = rank == size - 1;
    mpi::Distributed<int> first;
    mpi::Distributed<int> last;
};

}  // namespace

TEST_CASE("another push is named, with its place on both ranks", "[divergence]") {
    DivergingRig rig;
    const auto error = rig.verdict([&] {
        for (int step = 0; step < 2000; ++step) {
            const bool differs = rig.odd && step == 1000;
            rig.copy(differs ? "back" : "forth", !differs);
        }
    });
    CHECK(says(error, "diverged at call 1005 "));
    CHECK(says(error, "rank " + std::to_string(rig.size - 1) + " called push \"back\" (divergence_test.cpp:"));
    CHECK(says(error, "called push \"forth\" (divergence_test.cpp:"));
    CHECK_THROWS_AS(rig.copy("later"), mpi::Diverged);
}

TEST_CASE("a rank that pushes fewer is found in its wait, or at its end", "[divergence]") {
    for (const char* ending : {"called wait_all", "called wait \"first\"", "destroyed its Communicator"}) {
        DivergingRig rig;
        if (rig.odd && ending[0] == 'd') {
            static_cast<void>(rig.verdict([] { throw mpi::Diverged{"leaving early"}; }));
            continue;
        }
        const auto error = rig.verdict([&] {
            rig.odd ? void() : rig.copy("back", false);
            std::string_view{ending}.ends_with('"') ? rig.ranks.wait(rig.first) : void();
        });
        CHECK(says(error, "rank " + std::to_string(rig.size - 1) + ' ' + ending));
        CHECK(says(error, "called push \"back\""));
    }
}

TEST_CASE("collectives that differ fail a wait of the storage, and deliver nothing", "[divergence]") {
    DivergingRig rig;
    const Buffer<int> values = rig.filled(10, 1, "values");
    const auto error = rig.verdict([&] {
        rig.ranks.all_reduce(values, rig.odd ? mpi::Reduction::max : mpi::Reduction::sum);
        CHECK(cause_of<mpi::Diverged>(thrown_by<OpError>([&] { rig.storage.wait(values); })));
    });
    CHECK(says(error, "called all_reduce \"values\""));
    CHECK(says(error, "with other buffers or arguments"));
}

TEST_CASE("a send or a receive that has no partner is named", "[divergence]") {
    for (const std::size_t count : {1, 100'000}) {
        for (const bool sends : {true, false}) {
            DivergingRig rig;
            const Buffer<int> values = rig.filled(count, 1);
            const auto error = rig.verdict([&] {
                if (rig.odd) {
                    sends ? rig.ranks.send(values, 0, 9) : rig.ranks.receive(values, 0, 9);
                    static_cast<void>(thrown_by<OpError>([&] { rig.storage.wait(write(values)); }));
                }
            });
            CHECK(says(error, std::string{sends ? "1 sends to" : "1 receives from"} +
                                  " rank 0 with tag 9 (the last at divergence_test.cpp:"));
        }
    }
}

TEST_CASE("a rank that gives up tells the others why", "[divergence]") {
    DivergingRig rig;
    const auto error = rig.verdict([&] { rig.odd ? rig.ranks.give_up("no disk") : rig.copy("back", false); });
    CHECK(says(error, "rank " + std::to_string(rig.size - 1) + " has given up: no disk"));
}

TEST_CASE("a rank whose engine ends before its communicator tells the others", "[divergence]") {
    const Options options{.workers = 1, .log = [](LogLevel, std::string_view) {}};
    auto engine = std::make_unique<Engine>(options);
    Storage storage{*engine};
    mpi::Communicator ranks{world(), *engine, storage};
    if (ranks.rank() == 0) {
        engine.reset();
    } else {
        CHECK(says(thrown_by<mpi::Diverged>([&] { ranks.wait_all(); }), "Destroy the Communicator first"));
    }
}

TEST_CASE("after giving up, a rank's very next call throws", "[divergence]") {
    DivergingRig rig;
    rig.ranks.give_up("no disk");
    CHECK(says(thrown_by<mpi::Diverged>([&] { static_cast<void>(rig.ranks.buffer<int>(1, 0)); }), "up: no disk"));
}

TEST_CASE("a wait or a push that throws on one rank alone ends those of the others", "[divergence]") {
    for (const bool waits : {true, false}) {
        DivergingRig rig;
        const auto error = rig.verdict([&] {
            static_cast<void>(thrown_by<std::logic_error>([&] {
                if (waits) {
                    const HostGuard<int> guard = rig.ranks.host_read(rig.last);
                    rig.copy("forth");
                    rig.ranks.wait(rig.last);
                } else {
                    rig.ranks.push([](auto...) {}, read(Buffer<int>{}), write(rig.last));
                }
            }));
        });
        CHECK(says(error, waits ? "given up: this wait could never return" : "given up: its storage has refused"));
    }
}

TEST_CASE("ranks that differ in `pruned` get no communicator", "[divergence]") {
    const auto error =
        thrown_by<std::invalid_argument>([] { const DivergingRig rig{{.pruned = world().rank() == 1}}; });
    CHECK(says(error, "true on rank 1 and false on rank 0"));
}

TEST_CASE("a pruned rank may leave out what does not concern it, and only that", "[divergence]") {
    DivergingRig rig{{.pruned = true}};
    const auto error = rig.verdict([&] {
        if (rig.rank == 0) {
            rig.ranks.push([](View<int> out) { out[0] = 7; }, write(rig.first));
        }
        if (rig.rank == 0 || rig.odd) {
            rig.copy("forth");
        }
        CHECK(rig.ranks.host_read(rig.last)[0] == 7);
        rig.ranks.wait_all();  // Or a slow rank could hear of what follows while it still reads.

        if (rig.rank == 0) {  // The last rank misses that its copy is stale.
            rig.ranks.push([](View<int> out) { out[0] = 8; }, write(rig.first));
        }
        rig.copy("forth");
    });
    CHECK(says(error, "for distributed buffers (the last at divergence_test.cpp:"));
}

}  // namespace rwflow::test
