// rwflow as the guest of a program that has started MPI.
#include <mpi.h>
#include <sys/resource.h>

#include <cstdlib>
#include <future>
#include <thread>

#include "tests/mpi/rig.hpp"

namespace rwflow::test {
namespace {

struct Host {
    Host() {
        if (const char* level = std::getenv("RWFLOW_TEST_THREAD_LEVEL")) {
            int given = 0;
            int rank = 0;
            MPI_Init_thread(nullptr, nullptr,
                            std::string_view{level} == "single" ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &given);
            MPI_Comm_rank(MPI_COMM_WORLD, &rank);
            MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
            world.emplace(MPI_Comm_c2f(reversed));
        } else {
            world.emplace();
        }
    }
    Host(const Host&) = delete;
    Host& operator=(const Host&) = delete;
    ~Host() {
        world.reset();
        if (reversed != MPI_COMM_NULL) {
            MPI_Comm_free(&reversed);
            MPI_Finalize();
        }
    }

    MPI_Comm reversed = MPI_COMM_NULL;
    std::optional<mpi::World> world;
};

Host& host() {
    static Host only;
    return only;
}

long context_switches() {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw + usage.ru_nivcsw;
}

}  // namespace

const mpi::World& world() { return *host().world; }

TEST_CASE("the host keeps its communicator, its numbering and its tags", "[host]") {
    RankRig rig;
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    CHECK(rig.rank == rig.size - 1 - rank);

    int theirs = -1;
    MPI_Request request{};
    MPI_Irecv(&theirs, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, host().reversed, &request);
    const Buffer<int> values = rig.filled(100'000, 1);
    rig.ranks.all_reduce(values);
    CHECK(rig.values(values).back() == rig.size);
    rig.ranks.wait_all();
    MPI_Send(&rig.rank, 1, MPI_INT, rig.next, 0, host().reversed);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(theirs == rig.previous);

    CHECK_THROWS_AS(mpi::World{MPI_Comm_c2f(MPI_COMM_NULL)}, std::invalid_argument);
}

TEST_CASE("after host_read, the host may block in a call of its own", "[host]") {
    RankRig rig;
    std::vector<mpi::Distributed<int>> tiles;
    for (int index = 0; index < 20; ++index) {  // More packets than may be in flight.
        tiles.push_back(rig.ranks.buffer<int>(4000, 0));
        rig.ranks.push([index](View<int> out) { std::ranges::fill(out, index); }, overwrite(tiles.back()));
    }
    for (int index = 0; const auto& tile : tiles) {
        CHECK(rig.ranks.host_read(tile)[3999] == index++);
    }
    MPI_Barrier(host().reversed);
    for (const auto& tile : tiles) {
        rig.ranks.push([](View<int>) { throw std::runtime_error{"no data"}; }, write(tile));
        CHECK(says(thrown_by<OpError>([&] { static_cast<void>(rig.ranks.host_read(tile)); }), "no data"));
        MPI_Barrier(host().reversed);
    }
    rig.ranks.wait_all();
}

TEST_CASE("a wait does not stay for messages to a rank that has gone on to a call of its own", "[host]") {
    for (const bool reads : {false, true}) {
        RankRig rig;
        const auto tile = rig.ranks.buffer<int>(1, 0);
        rig.ranks.push([](View<int> out) { out[0] = 7; }, overwrite(tile));
        const Buffer<int> data = rig.filled(4000, rig.rank);
        if (rig.rank == 1) {
            std::this_thread::sleep_for(std::chrono::milliseconds{100});  // Rank 0 may be in the barrier by then.
        }
        for (int index = 0; index < 100 && rig.rank < 2; ++index) {
            rig.rank == 1 ? rig.ranks.send(data, 0) : rig.ranks.receive(data, 1);
        }
        if (rig.rank == 1) {
            rig.ranks.wait(data);
        }
        reads ? static_cast<void>(rig.ranks.host_read(tile)) : rig.ranks.wait(tile);
        MPI_Barrier(host().reversed);
        rig.ranks.wait_all();
        CHECK(rig.values(data).back() == std::max(rig.rank, 1));
    }
}

TEST_CASE("waits of the storage and the engine move messages, and so does back-pressure", "[host]") {
    for (const Schedule schedule : {Schedule::threaded, Schedule::serial}) {
        Options options{.workers = 1};
        options.schedule = schedule;
        options.max_pending_ops = 16;
        options.stall_interval = std::chrono::hours{1};  // The limit never grows.
        RankRig rig{options};
        const Buffer<int> values = rig.filled(10'000, 1);
        rig.ranks.all_reduce(values);
        CHECK(rig.storage.host_read(values)[9999] == rig.size);
        rig.ranks.all_reduce(values);
        for (int reader = 0; reader < 40; ++reader) {
            rig.storage.push([](View<const int>) {}, read(values));
        }
        rig.ranks.all_reduce(values);
        while (!rig.engine.wait_all_for(std::chrono::seconds{0})) {
            std::this_thread::yield();
        }
        CHECK(rig.storage.host_read(values)[9999] == rig.size * rig.size * rig.size);
    }
}

TEST_CASE("a wait behind the thread's own guard throws at every level of threads", "[host]") {
    RankRig rig;
    const Buffer<int> value = rig.filled(1, 1);
    const HostGuard<int> guard = rig.storage.host_read(value);
    rig.ranks.all_reduce(value);
    CHECK_THROWS_AS(rig.ranks.wait(value), Deadlock);
}

TEST_CASE("a thread that may not call MPI is refused", "[host]") {
    RankRig rig;
    int level = 0;
    MPI_Query_thread(&level);
    const auto elsewhere = [](const std::function<void()>& call) {
        return std::async(std::launch::async, [&] { return thrown_by<std::logic_error>(call); }).get();
    };
    const auto refusal = elsewhere([&] { rig.ranks.wait_all(); });
    if (level == MPI_THREAD_MULTIPLE) {
        CHECK(!refusal);
    } else {
        CHECK(says(refusal, "only the thread that has started MPI"));
        CHECK(says(elsewhere([] { const mpi::World other; }), "only the thread that has started MPI"));
    }
    rig.ranks.wait_all();
}

TEST_CASE("rule 15: with nothing pending, nothing polls", "[machine]") {
    RankRig rig;
    rig.ranks.all_reduce(rig.filled(10, 1));
    rig.ranks.wait_all();
    bool quiet = false;
    for (int attempt = 0; attempt < 100 && !quiet; ++attempt) {  // Threads may be slow to fall asleep.
        const long before = context_switches();
        const std::clock_t start = std::clock();
        std::this_thread::sleep_for(std::chrono::milliseconds{300});
        // The slowest polling would make 75 switches.
        quiet = context_switches() - before < 30 && std::clock() - start < CLOCKS_PER_SEC / 20;
    }
    CHECK(quiet);
}

}  // namespace rwflow::test
