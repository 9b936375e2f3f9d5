// The driver of the parts `traffic` and `out-of-core`. `rwflow bench` runs one of
//
//     DRIVER device|gpu|disk PROGRAM BUDGET_BYTES WORKERS FOLDER
//     DRIVER out-of-core SIZE SHARE WORKERS FOLDER
//
// The result of the first is the bytes loaded and stored. That of the second is in the order of `OutOfCoreFigure`.
#include <dlfcn.h>
#include <fmt/format.h>

#include <atomic>
#include <cstring>
#include <limits>
#include <numeric>
#include <optional>
#include <rwflow/library_threads.hpp>
#include <rwflow/rwflow.hpp>

#include "tools/bench/harness/reply.hpp"
#include "tools/bench/harness/resident.hpp"
#include "tools/bench/traffic/program.hpp"
#include "tools/cli/own_use.hpp"
#include "tools/commands/run/analysis.hpp"
#include "tools/commands/run/compute.hpp"
#include "tools/commands/run/lifetimes.hpp"
#include "tools/commands/run/stamps.hpp"
#include "tools/commands/run/stored_cholesky.hpp"

namespace rwflow::bench {
namespace {

using workloads::Cholesky;
using workloads::Index;

constexpr double body_seconds = 100e-6;
constexpr int tile_size = 256;

/// Pushes a program in its order, as fast as the engine takes it.
class ProgramRun {
public:
    ProgramRun(const TrafficProgram& program, Storage& storage, Device device)
        : program_{program}, storage_{storage}, device_{device}, writers_(program.plan.sizes_bytes.size()) {
        const std::vector<std::uint64_t>& sizes_bytes = program.plan.sizes_bytes;
        const std::size_t all_bytes = std::accumulate(sizes_bytes.begin(), sizes_bytes.end(), std::size_t{0});
        const Buffer<std::byte> whole = program.is_sliced ? storage.buffer<std::byte>(all_bytes) : Buffer<std::byte>{};
        buffers_.reserve(sizes_bytes.size());
        std::size_t first = 0;
        for (const std::uint64_t size_bytes : sizes_bytes) {
            buffers_.push_back(whole ? whole.slice(first, size_bytes) : storage.buffer<std::byte>(size_bytes));
            first += size_bytes;
        }
    }

    void run(Engine& engine) {
        const std::vector<workloads::Lifetime> lifetimes = workloads::lifetimes_of(program_.plan);
        const Scope scope{engine};
        for (Index op = 0; op < program_.plan.ops.size(); ++op) {
            const workloads::PlannedOp& planned = program_.plan.ops[op];
            for (const Index buffer : planned.reads) {
                if (lifetimes[buffer].lower == op) {
                    push({.name = {}, .writes = {buffer}});
                }
            }
            push(planned);
            for (const std::vector<Index>* buffers : {&planned.reads, &planned.writes}) {
                for (const Index buffer : *buffers) {
                    if (!program_.keeps_buffers && lifetimes[buffer].upper == op + 1) {
                        buffers_[buffer] = {};
                    }
                }
            }
        }
        engine.wait_all();
        require_serial_result(!differs_.load());
    }

private:
    // Each writer stamps its number on its buffers, and each reader checks that. The CPU cannot touch a GPU's memory.
    void push(const workloads::PlannedOp& planned) {
        std::vector<decltype(read(buffers_[0]))> reads;
        std::vector<decltype(write(buffers_[0]))> writes;
        std::uint64_t expected = 0;
        for (const Index buffer : planned.reads) {
            expected += writers_[buffer];
            planned.writes_to(buffer) ? writes.push_back(write(buffers_[buffer]))
                                      : reads.push_back(read(buffers_[buffer]));
        }
        const std::size_t changed = writes.size();
        const std::uint64_t number = ++pushed_;
        for (const Index buffer : planned.writes) {
            writers_[buffer] = number;
            if (!planned.reads_from(buffer)) {
                writes.push_back(overwrite(buffers_[buffer]));
            }
        }
        const auto body = [this, expected, changed, number](const std::vector<View<const std::byte>>& inputs,
                                                            const std::vector<View<std::byte>>& outputs) {
            workloads::compute_for(body_seconds);
            if (device_.is_gpu()) {
                return;
            }
            std::uint64_t found = 0;
            for (const View<const std::byte> input : inputs) {
                found += workloads::read_stamp(input);
            }
            for (std::size_t index = 0; index < outputs.size(); ++index) {
                found += index < changed ? workloads::read_stamp(outputs[index]) : 0;
                workloads::stamp(outputs[index], number);
            }
            if (found != expected) {
                differs_.store(true);
            }
        };
        storage_.push({.device = device_}, body, reads, writes);
    }

    const TrafficProgram& program_;
    Storage& storage_;
    const Device device_;
    std::vector<Buffer<std::byte>> buffers_;
    std::vector<std::uint64_t> writers_;  // The number of each buffer's last.
    std::uint64_t pushed_ = 0;
    std::atomic<bool> differs_{false};
};

/// A second count of the loads must agree with the storage's own. `slack_bytes` is for what else it may include.
std::string checked(const Traffic& traffic, std::optional<std::uint64_t> counted_bytes, const char* counter,
                    std::uint64_t slack_bytes = 0) {
    if (counted_bytes &&
        (*counted_bytes < traffic.loaded_bytes || *counted_bytes > traffic.loaded_bytes + slack_bytes)) {
        throw std::runtime_error{fmt::format("storage.traffic says that {} bytes were loaded, and {} counted {}",
                                             traffic.loaded_bytes, counter, *counted_bytes)};
    }
    return result_of({static_cast<double>(traffic.loaded_bytes), static_cast<double>(traffic.stored_bytes)});
}

std::string on_added_device(Engine& engine, const TrafficProgram& program, std::size_t budget_bytes) {
    static std::atomic<std::uint64_t> loaded_bytes{0};
    static std::atomic<std::uint64_t> stored_bytes{0};
    const auto counting = [](std::atomic<std::uint64_t>& total_bytes) {
        return [&total_bytes](void* to, const void* from, std::size_t size_bytes) {
            std::memcpy(to, from, size_bytes);
            total_bytes += size_bytes;
        };
    };
    Storage storage{engine};
    const Device device = storage.add_device({.name = "counted",
                                              .resource = host_memory(),
                                              .copy_in = counting(loaded_bytes),
                                              .copy_out = counting(stored_bytes),
                                              .budget_bytes = budget_bytes});
    ProgramRun{program, storage, device}.run(engine);
    return result_of({static_cast<double>(loaded_bytes.load()), static_cast<double>(stored_bytes.load())});
}

std::string on_gpu(Engine& engine, const TrafficProgram& program, std::size_t budget_bytes) {
    Storage storage{engine, {.gpu_budget_bytes = budget_bytes}};
    const Device gpu = engine.device("cuda:0");
    ProgramRun{program, storage, gpu}.run(engine);
    // Only the tests' stand-in for CUDA has this function.
    const auto count = reinterpret_cast<std::uint64_t (*)()>(dlsym(RTLD_DEFAULT, "rwflow_cuda_stand_in_loaded_bytes"));
    return checked(storage.traffic(gpu), count != nullptr ? std::optional{count()} : std::nullopt, "the stand-in");
}

std::string on_disk(Engine& engine, const TrafficProgram& program, std::size_t budget_bytes,
                    const std::string& folder) {
    constexpr std::uint64_t other_reads_bytes = 64 << 10;
    Storage storage{engine, {.budget_bytes = budget_bytes, .spill_directory = folder}};
    const std::optional<std::uint64_t> before_bytes = cli::own_figure("io", "rchar:");
    ProgramRun{program, storage, {}}.run(engine);
    const std::optional<std::uint64_t> after_bytes = cli::own_figure("io", "rchar:");
    return checked(storage.traffic(),
                   before_bytes && after_bytes ? std::optional{*after_bytes - *before_bytes} : std::nullopt,
                   "/proc/self/io", other_reads_bytes);
}

std::string out_of_core(int size, int share, Options options, const std::string& folder) {
    Cholesky cholesky{size, tile_size, /*with_matrix=*/false};
    const std::size_t tile_bytes = sizeof(double) * tile_size * tile_size;
    const std::size_t budget_bytes = std::max(cholesky.tile_count() * tile_bytes / share, 3 * tile_bytes);
    workloads::StoredCholesky stored{cholesky, budget_bytes};
    options = workloads::options_for(stored.plan(), options);
    limit_library_threads(options);
    Engine engine{options};
    const auto in_memory_seconds = [&](int rows) {  // As `rwflow run` does it.
        Cholesky whole{rows, tile_size};
        const workloads::Plan plan = workloads::make_plan(whole.workflow());
        return workloads::execute(engine, plan, workloads::analyse(plan.predecessors, plan.seconds).ranking,
                                  [&](Index op) { whole.perform(plan.ops[op].task); })
            .makespan_seconds;
    };
    const auto stored_seconds = [&](Storage& storage) {
        const workloads::Execution execution = stored.factor(engine, storage);
        require_serial_result(execution.mismatch.empty() &&
                              cholesky.residual(stored.reader(storage)) <= cholesky.residual_limit());
        return execution.makespan_seconds;
    };

    in_memory_seconds(std::min(size, 4 * tile_size));  // So that OpenBLAS's buffers count as the program's own.
    const std::size_t own_bytes = resident_bytes();
    Storage small{engine, {.budget_bytes = budget_bytes, .spill_directory = folder}};
    const double spilled_seconds = stored_seconds(small);
    const auto peak_bytes = static_cast<double>(peak_resident_bytes());
    const workloads::DiskUse disk = stored.disk_use();

    Storage large{engine};
    const double best_seconds = std::min(stored_seconds(large), in_memory_seconds(size));
    return result_of({best_seconds / spilled_seconds, peak_bytes / static_cast<double>(budget_bytes + own_bytes),
                      static_cast<double>(budget_bytes), static_cast<double>(own_bytes),
                      cholesky.flop() / best_seconds * 1e-9, static_cast<double>(disk.loaded_bytes),
                      disk.page_cache_share.value_or(std::numeric_limits<double>::infinity())});
}

std::string answer(const std::vector<std::string>& words) {
    if (words.size() != 5) {
        refuse_arguments();
    }
    workloads::set_openblas_threads(1);
    workloads::stop_openblas_threads();
    const Options options{.workers = std::stoi(words[3])};
    if (words[0] == "out-of-core") {
        return out_of_core(std::stoi(words[1]), std::stoi(words[2]), options, words[4]);
    }
    const TrafficProgram program = TrafficProgram::load(words[1]);
    const std::size_t budget_bytes = std::stoull(words[2]);
    Engine engine{options};
    if (words[0] == "device") {
        return on_added_device(engine, program, budget_bytes);
    }
    return words[0] == "gpu" ? on_gpu(engine, program, budget_bytes) : on_disk(engine, program, budget_bytes, words[4]);
}

}  // namespace
}  // namespace rwflow::bench

int main(int argc, char** argv) { return rwflow::bench::reply({argv + 1, argv + argc}, rwflow::bench::answer); }
