// The memory plan: which buffers get a place in it, how tight it is, and that sharing never shows.
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <random>

#include "storage/capture/offsets.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::test {
namespace {

using detail::Interval;

// Launches a replay that has a temporary for each, and checks the first and last byte of each at its end.
ReplayStatistics replay_lifetimes(const std::vector<Interval>& lifetimes) {
    Engine engine{{.workers = 2}};
    Storage storage{engine};
    const Var time = engine.var("time");
    std::multimap<std::pair<std::size_t, bool>, std::size_t> events;
    for (std::size_t index = 0; index < lifetimes.size(); ++index) {
        events.insert({{{lifetimes[index].begin, true}, index}, {{lifetimes[index].end, false}, index}});
    }
    std::size_t intact = 0;
    const Replay replay = capture(engine, [&] {
        std::vector<Buffer<std::uint16_t>> live(lifetimes.size());
        for (const auto& [when, index] : events) {
            const auto mark = static_cast<std::uint16_t>(index);
            if (when.second) {
                live[index] = storage.buffer<std::uint16_t>(lifetimes[index].size_bytes / 2);
                storage.push([mark](View<std::uint16_t> out) { std::ranges::fill(out, mark); }, overwrite(live[index]),
                             write(time));
            } else {
                storage.push(
                    [&, mark](View<const std::uint16_t> in) {
                        intact += in[0] == mark && in[in.size() - 1] == mark ? 1 : 0;
                    },
                    read(live[index]), write(time));
            }
        }
    });
    replay.launch();
    replay.launch();
    engine.wait_all();
    CHECK(intact == 2 * lifetimes.size());
    CHECK(replay.statistics().temporaries == lifetimes.size());
    CHECK(replay.statistics().peak_live_bytes == detail::peak_bytes(lifetimes));
    CHECK(storage.statistics().peak_live_bytes == replay.statistics().planned_bytes);
    return replay.statistics();
}

}  // namespace

TEST_CASE("a chain of temporaries takes the memory of two, until the replay is gone", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> kept = storage.buffer<int>(1024, "kept");
    storage.push([](View<int> out) { std::ranges::fill(out, 0); }, overwrite(kept));
    const auto add_one = [](View<const int> in, View<int> out) { std::ranges::fill(out, in[0] + 1); };
    Replay replay = capture(engine, [&] {
        Buffer<int> last = kept;
        for (int step = 0; step < 20; ++step) {
            const Buffer<int> next = storage.buffer<int>(1024);
            storage.push(add_one, read(last), overwrite(next));
            last = next;
        }
        storage.push(add_one, read(last), overwrite(kept));
    });
    replay.launch();
    engine.wait_all();  // The next launches are compiled.
    for (int launch = 1; launch < 5; ++launch) {
        replay.launch();
    }
    CHECK(storage.host_read(kept)[1023] == 105);
    CHECK((replay.statistics().temporaries == 20 && replay.statistics().planned_bytes == 2 * 4096UL));
    CHECK(storage.statistics().peak_live_bytes == 3 * 4096UL);
    engine.wait_all();
    replay = {};
    engine.wait_all();
    CHECK(storage.statistics().live_bytes == 4096);
}

TEST_CASE("a buffer that carries something from launch to launch is no temporary", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    Buffer<int> counter = storage.buffer<int>(1, "counter"), result, sized;
    storage.push([](View<int> out) { out[0] = 0; }, overwrite(counter));
    const Replay replay = capture(engine, [&] {
        result = storage.buffer<int>(1, "result");
        sized = storage.unsized<int>("sized");
        storage.push([](View<int> count, View<int> out) { out[0] = ++count[0]; }, write(counter), overwrite(result));
        storage.push([](View<const int> count, Output<int> out) { std::ranges::fill(out.allocate(count[0]), 7); },
                     read(counter), produce(sized));
        counter = {};
    });
    CHECK(replay.statistics().temporaries == 0);
    for (int launch = 1; launch < 5; ++launch) {
        replay.launch();
        CHECK(storage.host_read(result)[0] == launch);
        CHECK(std::ssize(storage.host_read(sized)) == launch);
    }
}

TEST_CASE("independent branches get memory of their own, up to the limit that is asked for", "[replay]") {
    Engine engine{{.workers = 2}};
    Storage storage{engine};
    const auto pushes = [&] {
        for (int branch = 0; branch < 8; ++branch) {
            const Buffer<char> own = storage.buffer<char>(4096);
            storage.push([](View<char>) {}, overwrite(own));
            storage.push([](View<const char>) {}, read(own));
        }
    };
    CHECK(capture(engine, pushes).statistics().planned_bytes == 2 * 4096UL);
    CHECK(capture(engine, pushes, {.branches = 1}).statistics().planned_bytes == 4096);
    CHECK(capture(engine, pushes, {.branches = 8}).statistics().planned_bytes == 8 * 4096UL);
}

TEST_CASE("live replays fit the budget that their pushes fit, and leave it to later buffers", "[replay]") {
    ON_EVERY_EXECUTOR(options);
    static constexpr std::size_t size_bytes = 4096;
    const bool on_host = GENERATE(true, false);
    Engine engine{options};
    Storage storage{engine, {.budget_bytes = on_host ? size_bytes + 4 : 0}};
    const auto copy = [](void* to, const void* from, std::size_t size) { std::memcpy(to, from, size); };
    const Device device = on_host ? Device{} : storage.add_device({"other", host_memory(), copy, copy, size_bytes + 4});
    const Buffer<int> sum = storage.buffer<int>(1, "sum");
    storage.push(
        {.device = device}, [](View<int> out) { out[0] = 0; }, overwrite(sum));
    const auto pushes = [&] {
        for (int branch = 0; branch < 4; ++branch) {
            const Buffer<char> own = branch == 0 ? storage.pinned<char>(size_bytes) : storage.buffer<char>(size_bytes);
            for (const Buffer<char>& part : own.split(1 + branch % 2)) {
                storage.push(
                    {.device = device}, [](View<char> out) { std::ranges::fill(out, 1); }, overwrite(part));
            }
            storage.push(
                {.device = device}, [](View<const char> in, View<int> out) { out[0] += in[0] + in[size_bytes - 1]; },
                read(own), write(sum));
        }
    };
    const std::array replays{capture(engine, pushes), capture(engine, pushes), capture(engine, pushes)};
    for (int round = 0; round < 3; ++round) {
        for (const Replay& replay : replays) {
            replay.launch();
        }
        pushes();
    }
    CHECK(storage.host_read(sum)[0] == 3 * 4 * 4 * 2);
    engine.wait_all();
    CHECK((replays[0].statistics().temporaries == 4 && replays[0].statistics().planned_bytes == 0));
}

TEST_CASE("temporaries whose block is too large to get are made at each launch", "[replay]") {
    Engine engine{{.workers = 2}};
    Storage storage{engine};
    const Replay replay = capture(engine, [&] {
        storage.push([](View<char>) {}, overwrite(storage.buffer<char>(std::size_t{1} << 60, "vast")));
    });
    replay.launch();
    CHECK(contains(message_of([&] { engine.wait_all(); }), "\"vast\""));
}

TEST_CASE("blocks that are live together never overlap", "[replay]") {
    std::mt19937 random{random_seed()};
    for (const std::size_t count : {1, 2, 7, 60, 300}) {
        std::vector<Interval> blocks;
        while (blocks.size() < count) {
            const std::size_t begin = random() % 100;
            blocks.push_back({begin, begin + 1 + random() % 30, 1 + random() % 1000});
        }
        for (const double effort : {0.0, 0.01}) {
            const auto [offsets, size_bytes] = detail::choose_offsets(blocks, effort);
            bool apart = true;
            for (std::size_t a = 0; a < count; ++a) {
                apart &= offsets[a] + blocks[a].size_bytes <= size_bytes;
                for (std::size_t b = 0; b < a; ++b) {
                    apart &= blocks[a].end <= blocks[b].begin || blocks[b].end <= blocks[a].begin ||
                             offsets[a] + blocks[a].size_bytes <= offsets[b] ||
                             offsets[b] + blocks[b].size_bytes <= offsets[a];
                }
            }
            CHECK(apart);
        }
    }
}

TEST_CASE("the plan for the lifetimes of real models is within 10% of their peak", "[.data]") {
    const char* data = std::getenv("RWFLOW_DATA");
    if (data == nullptr || !std::filesystem::is_directory(data)) {
        std::cout << "skipped: RWFLOW_DATA names no folder" << std::endl;
        std::_Exit(77);
    }
    const std::string name = GENERATE("A", "D", "K");
    std::ifstream file{std::filesystem::path{data} / "allocations" / (name + ".1048576.csv")};
    std::string text;
    std::getline(file, text);
    std::vector<Interval> lifetimes;
    Interval each;
    for (char comma = 0;
         std::getline(file, text, ',') >> each.begin >> comma >> each.end >> comma >> each.size_bytes;) {
        lifetimes.push_back(each);
    }
    REQUIRE(lifetimes.size() > 100);
    const ReplayStatistics plan = replay_lifetimes(lifetimes);
    const double ratio = static_cast<double>(plan.planned_bytes) / static_cast<double>(plan.peak_live_bytes);
    std::cout << name << ": " << lifetimes.size() << " buffers, " << ratio << " of the peak\n";
    CHECK(ratio <= 1.1);
}

}  // namespace rwflow::test
