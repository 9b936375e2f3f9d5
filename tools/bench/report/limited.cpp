// Programs that each have one limit, for `rwflow report` to find: limited NAME OPERATIONS
// The bodies sleep, so that they take the same time however busy the machine is.
#include <chrono>
#include <map>
#include <rwflow/rwflow.hpp>
#include <string>
#include <thread>
#include <vector>

namespace {

using rwflow::Engine;
using rwflow::Var;

void work() { std::this_thread::sleep_for(std::chrono::milliseconds{20}); }

void chain(Engine& engine, int ops) {
    const Var total = engine.var("total");
    engine.push(work, {overwrite(engine.var("aside"))});
    for (int op = 0; op < ops; ++op) {
        engine.push(work, {write(total)}, {.name = "add"});
    }
}

void slow_pusher(Engine& engine, int ops) {
    for (int op = 0; op < ops; ++op) {
        work();
        engine.push([] { std::this_thread::sleep_for(std::chrono::milliseconds{1}); }, {}, {.name = "consume"});
    }
}

void tiny(Engine& engine, int ops) {
    std::vector<Var> cells;
    while (cells.size() < 1024) {
        cells.push_back(engine.var("cell " + std::to_string(cells.size())));
    }
    for (int op = 0; op < ops; ++op) {
        engine.push([] {}, {read(cells[(op + 512) % 1024]), write(cells[op % 1024])}, {.name = "tiny"});
    }
}

void one_disk(Engine& engine, int ops) {
    const rwflow::Resource disk = engine.resource(1, "disk");
    for (int op = 0; op < ops; ++op) {
        engine.push(work, {}, {.name = "load", .resources = {disk}});
    }
}

void tight_budget(Engine& engine, int ops) {
    constexpr std::size_t size_bytes = 1 << 20;
    rwflow::Storage storage{engine, {.budget_bytes = size_bytes * 3 / 2}};
    for (int op = 0; op < ops; ++op) {
        storage.push(
            {.name = "fill"}, [](rwflow::View<char> /*image*/) { work(); },
            overwrite(storage.buffer<char>(size_bytes, "image")));
    }
    engine.wait_all();
}

void independent(Engine& engine, int ops) {
    for (int op = 0; op < ops; ++op) {
        engine.push(work, {}, {.name = "tile"});
    }
}

void chain_for_each_worker(Engine& engine, int ops) {
    for (int worker = 0; worker < engine.workers(); ++worker) {
        const Var state = engine.var();
        for (int op = 0; op < ops; ++op) {
            engine.push([] { std::this_thread::sleep_for(std::chrono::milliseconds{100}); }, {write(state)});
        }
    }
}

}  // namespace

int main(int argc, char** argv) {
    const std::map<std::string, void (*)(Engine&, int)> programs{{"chain", chain},
                                                                 {"slow_pusher", slow_pusher},
                                                                 {"tiny", tiny},
                                                                 {"one_disk", one_disk},
                                                                 {"tight_budget", tight_budget},
                                                                 {"independent", independent},
                                                                 {"chain_for_each_worker", chain_for_each_worker}};
    if (argc != 3) {
        return 2;
    }
    Engine engine;
    programs.at(argv[1])(engine, std::stoi(argv[2]));
    engine.wait_all();
}
