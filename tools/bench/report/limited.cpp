// Programs that each have one limit, for `rwflow report` to find: limited NAME OPERATIONS [advised|roomy]
// `advised` does what the report advises. `roomy` only has 16 times the byte budget or the room for pending operations.
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <map>
#include <mutex>
#include <rwflow/rwflow.hpp>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

namespace {

using rwflow::Engine;
using rwflow::Lane;
using rwflow::Var;
using rwflow::View;

constexpr std::size_t block_bytes = 1 << 20;

struct Run {
    int ops = 0;
    bool advised = false;
    bool roomy = false;

    [[nodiscard]] std::size_t room(std::size_t usual) const { return roomy ? 16 * usual : usual; }
};

// Where it does not change the limit, bodies sleep, so that they take the same time however busy the machine is.
void doze() { std::this_thread::sleep_for(std::chrono::milliseconds{20}); }

void compute(int milliseconds) {
    const auto cpu_time = [] {
        timespec now{};
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
        return std::chrono::seconds{now.tv_sec} + std::chrono::nanoseconds{now.tv_nsec};
    };
    for (const auto end = cpu_time() + std::chrono::milliseconds{milliseconds}; cpu_time() < end;) {
    }
}

void chain(const Run& run) {
    Engine engine;
    const Var total = engine.var("total");
    engine.push(doze, {overwrite(engine.var("aside"))});
    for (int op = 0; op < run.ops; ++op) {
        const Var part = run.advised ? engine.var("part") : total;
        engine.push(doze, {write(part)}, {.name = "add"});
    }
}

void slow_pusher(const Run& run) {
    Engine engine;
    for (int op = 0; op < run.ops; ++op) {
        const Var input = engine.var("input");
        run.advised ? engine.push(doze, {overwrite(input)}, {.name = "load", .lane = Lane::blocking}) : doze();
        engine.push([] { compute(1); }, {read(input)}, {.name = "consume"});
    }
}

void early_waits(const Run& run) {
    Engine engine;
    for (int op = 0; op < run.ops; ++op) {
        engine.push(doze, {}, {.name = "step"});
        if (!run.advised) {
            engine.wait_all();
        }
    }
}

void back_pressure(const Run& run) {
    Engine engine{{.max_pending_ops = run.advised ? 16U : 1U}};
    for (int op = 0; op < run.ops; ++op) {
        engine.push(doze, {}, {.name = "step"});
    }
}

void tiny(const Run& run) {
    Engine engine;
    std::vector<Var> cells;
    while (cells.size() < 1024) {
        cells.push_back(engine.var("cell " + std::to_string(cells.size())));
    }
    for (int op = 0; op < (run.advised ? run.ops / 100 : run.ops); ++op) {
        engine.push([] {}, {read(cells[(op + 512) % 1024]), write(cells[op % 1024])}, {.name = "tiny"});
    }
}

void one_disk(const Run& run) {
    Engine engine;
    const rwflow::Resource disk = engine.resource(run.advised ? 2 : 1, "disk");
    for (int op = 0; op < run.ops; ++op) {
        engine.push(doze, {}, {.name = "load", .resources = {disk}});
    }
}

template <class Body>
void load_blocks(Engine& engine, const Run& run, std::size_t blocks, const rwflow::PushOptions& options, Body body) {
    rwflow::Storage storage{engine, {.budget_bytes = run.room(blocks * block_bytes + block_bytes / 2)}};
    for (int op = 0; op < run.ops; ++op) {
        storage.push(
            options, [body, op](View<char> block) { body(block, op); },
            overwrite(storage.buffer<char>(block_bytes, "block")));
    }
    engine.wait_all();
}

void fetch(View<char> /*block*/, int /*op*/) { doze(); }

void tight_budget(const Run& run) {
    Engine engine;
    load_blocks(engine, {.ops = run.ops, .roomy = run.advised}, 1, {.name = "fill"}, fetch);
}

void lane_behind_budget(const Run& run) {
    Engine engine{{.blocking_threads = run.advised ? 4 : 2}};
    load_blocks(engine, run, 4, {.name = "fetch", .lane = Lane::blocking}, fetch);
}

void lane_behind_pressure(const Run& run) {
    Engine engine{{.blocking_threads = run.advised ? 4 : 2, .max_pending_ops = run.room(8)}};
    for (int op = 0; op < run.ops; ++op) {
        engine.push(doze, {}, {.name = "fetch", .lane = Lane::blocking});
    }
}

void resource_behind_budget(const Run& run) {
    Engine engine;
    const rwflow::Resource disk = engine.resource(run.advised ? 2 : 1, "disk");
    load_blocks(engine, run, 4, {.name = "fetch", .resources = {disk}, .lane = Lane::blocking}, fetch);
}

void lock_behind_budget(const Run& run) {
    Engine engine;
    std::mutex connection;
    load_blocks(engine, run, 4, {.name = "fetch", .lane = Lane::blocking}, [&](View<char> /*block*/, int /*op*/) {
        const auto lock = run.advised ? std::unique_lock<std::mutex>{} : std::unique_lock{connection};
        doze();
    });
}

// The file lies in the current folder, since that of `tmpfile` may be in memory.
void disk_behind_budget(const Run& run) {
    std::string path = "limited-XXXXXX";
    const int file = mkstemp(path.data());
    if (file < 0 || unlink(path.c_str()) != 0) {
        throw std::system_error{errno, std::generic_category(), "cannot make a file in the current folder"};
    }
    Engine engine;
    load_blocks(engine, run, 16, {.name = "save", .lane = Lane::blocking}, [&](View<char> block, int op) {
        const std::size_t size_bytes = run.advised ? block.size() / 4 : block.size();
        std::fill_n(block.data(), size_bytes, static_cast<char>(op));
        if (pwrite(file, block.data(), size_bytes, static_cast<off_t>(op % 64 * block_bytes)) < 0 ||
            fdatasync(file) != 0) {
            throw std::system_error{errno, std::generic_category(), "cannot write the file"};
        }
    });
    close(file);
}

// Reading files that the system has in memory is like this.
void cpus_behind_budget(const Run& run) {
    Engine engine;
    load_blocks(engine, run, 2 * static_cast<std::size_t>(engine.workers()), {.name = "read", .lane = Lane::blocking},
                [&](View<char> /*block*/, int /*op*/) { compute((run.advised ? 2 : 4) * engine.workers()); });
}

// Sweeps over `count` buffers on a device that has room for `room` blocks, and takes 20 ms to copy a block.
void sweep_on_device(int ops, std::size_t room, std::size_t size_bytes, std::size_t count) {
    Engine engine;
    rwflow::Storage storage{engine};
    const auto copy = [](void* to, const void* from, std::size_t bytes) {
        std::this_thread::sleep_for(std::chrono::microseconds{20'000} * bytes / block_bytes);
        std::memcpy(to, from, bytes);
    };
    const rwflow::Device far = storage.add_device({"far", rwflow::host_memory(), copy, copy, room * block_bytes});
    std::vector<rwflow::Buffer<char>> blocks(count);
    for (rwflow::Buffer<char>& block : blocks) {
        block = storage.buffer<char>(size_bytes, "block");
        storage.push([](View<char>) {}, overwrite(block));
    }
    const Var total = engine.var("total");
    for (std::size_t op = 0; op < static_cast<std::size_t>(ops); ++op) {
        const auto add = [](View<const char>) { compute(2); };
        storage.push({.name = "add", .device = far}, add, read(blocks[op % count]), write(total));
    }
    engine.wait_all();
}

void reloads(const Run& run) { sweep_on_device(run.ops, run.advised ? 8 : 2, block_bytes, 8); }

// Each block is loaded once under any budget.
void loads_behind_budget(const Run& run) {
    sweep_on_device(run.ops, run.room(8), run.advised ? block_bytes / 4 : block_bytes, run.ops);
}

// The loads of a sweep from the disk keep up with its bodies.
void work_behind_budget(const Run& run) {
    Engine engine;
    rwflow::Storage storage{engine, {.budget_bytes = run.room(8 * block_bytes), .spill_directory = "."}};
    std::vector<rwflow::Buffer<char>> blocks(16);
    for (rwflow::Buffer<char>& block : blocks) {
        block = storage.buffer<char>(block_bytes, "block");
        storage.push([](View<char> all) { std::memset(all.data(), 1, all.size()); }, overwrite(block));
    }
    const Var total = engine.var("total");
    for (std::size_t op = 0; op < static_cast<std::size_t>(run.ops); ++op) {
        const auto add = [&](View<const char>) { compute(run.advised ? 3 : 6); };
        storage.push({.name = "add"}, add, read(blocks[op % blocks.size()]), write(total));
    }
    engine.wait_all();
}

void sleepers(const Run& run) {
    Engine engine{{.workers = 2}};
    for (int op = 0; op < run.ops; ++op) {
        engine.push(doze, {}, {.name = "fetch", .lane = run.advised ? Lane::blocking : Lane::compute});
    }
}

void one_mutex(const Run& run) {
    std::mutex table;
    Engine engine;
    for (int op = 0; op < run.ops; ++op) {
        const auto insert = [&] {
            const auto lock = run.advised ? std::unique_lock<std::mutex>{} : std::unique_lock{table};
            compute(10);
        };
        engine.push(insert, {}, {.name = "insert"});
    }
}

// The advice is about how it is started.
void independent(const Run& run) {
    Engine engine;
    for (int op = 0; op < run.ops; ++op) {
        engine.push([] { compute(10); }, {}, {.name = "tile"});
    }
}

void chain_for_each_worker(const Run& run) {
    Engine engine;
    for (int worker = 0; worker < engine.workers(); ++worker) {
        const Var state = engine.var();
        for (int op = 0; op < run.ops; ++op) {
            engine.push([&] { compute(run.advised ? 10 : 20); }, {write(state)});
        }
    }
}

}  // namespace

int main(int argc, char** argv) {
    const std::map<std::string, void (*)(const Run&)> programs{{"chain", chain},
                                                               {"slow_pusher", slow_pusher},
                                                               {"early_waits", early_waits},
                                                               {"back_pressure", back_pressure},
                                                               {"tiny", tiny},
                                                               {"one_disk", one_disk},
                                                               {"tight_budget", tight_budget},
                                                               {"lane_behind_budget", lane_behind_budget},
                                                               {"lane_behind_pressure", lane_behind_pressure},
                                                               {"resource_behind_budget", resource_behind_budget},
                                                               {"lock_behind_budget", lock_behind_budget},
                                                               {"disk_behind_budget", disk_behind_budget},
                                                               {"cpus_behind_budget", cpus_behind_budget},
                                                               {"reloads", reloads},
                                                               {"loads_behind_budget", loads_behind_budget},
                                                               {"work_behind_budget", work_behind_budget},
                                                               {"sleepers", sleepers},
                                                               {"one_mutex", one_mutex},
                                                               {"independent", independent},
                                                               {"chain_for_each_worker", chain_for_each_worker}};
    if (argc != 3 && argc != 4) {
        return 2;
    }
    const std::string variant = argc == 4 ? argv[3] : "";
    programs.at(argv[1])({std::stoi(argv[2]), variant == "advised", variant == "roomy"});
}
