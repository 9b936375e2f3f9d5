// The cost of a launch, and of a temporary.
#include <algorithm>
#include <array>
#include <rwflow/rwflow.hpp>

#include "tools/bench/gpu/cases.hpp"
#include "tools/bench/gpu/kernels.hpp"

namespace rwflow::bench {
namespace {

using Words = std::vector<std::uint64_t>;

constexpr std::size_t temporary_bytes = std::size_t{1} << 20;

Words serial_result(std::size_t words, std::size_t steps) {
    Words result(words);
    for (std::size_t step = 0; step < steps; ++step) {
        result[step % words] = next_word(result[step % words], step);
    }
    return result;
}

/// `issue` works on zeroed words.
double time_by_hand(const char* name, const Words& expected, std::uint64_t* words,
                    const std::function<void(cudaStream_t)>& issue) {
    const OwnedStream stream = new_stream();
    const std::size_t size_bytes = expected.size() * sizeof(std::uint64_t);
    return time_ns(
        [&] {
            RWFLOW_CHECK_CUDA(cudaMemsetAsync(words, 0, size_bytes, stream.get()));
            finish(stream);
        },
        [&] {
            issue(stream.get());
            finish(stream);
        },
        [&] {
            Words found(expected.size());
            RWFLOW_CHECK_CUDA(cudaMemcpy(found.data(), words, size_bytes, cudaMemcpyDeviceToHost));
            require_right(found == expected, name);
        });
}

/// The same for buffers of one word each. The engine lives no longer, so that its threads disturb no peer.
double time_on_engine(const Words& expected, int workers,
                      const std::function<void(Storage&, Device, const std::vector<Buffer<std::uint64_t>>&)>& push) {
    Engine engine{Options{.workers = workers}};
    const Device gpu = engine.device("cuda:0");
    Storage storage{engine};
    std::vector<Buffer<std::uint64_t>> words(expected.size());
    std::generate(words.begin(), words.end(), [&] { return storage.buffer<std::uint64_t>(1); });
    const auto clear = [](Context& context, View<std::uint64_t> word) {
        RWFLOW_CHECK_CUDA(cudaMemsetAsync(word.data(), 0, sizeof(std::uint64_t), context.stream()));
    };
    return time_ns(
        [&] {
            for (const Buffer<std::uint64_t>& word : words) {
                storage.push({.device = gpu}, clear, overwrite(word));
            }
            engine.wait_all();
        },
        [&] {
            push(storage, gpu, words);
            engine.wait_all();
        },
        [&] {
            for (std::size_t word = 0; word < words.size(); ++word) {
                require_right(storage.host_read(words[word])[0] == expected[word], "rwflow");
            }
        });
}

Owned<CUgraphExec_st, cudaGraphExecDestroy> build_graph(std::uint64_t* words, std::size_t count, std::size_t steps) {
    cudaGraph_t graph = nullptr;
    RWFLOW_CHECK_CUDA(cudaGraphCreate(&graph, 0));
    const Owned<CUgraph_st, cudaGraphDestroy> owner{graph};
    std::vector<cudaGraphNode_t> last_writers(count);
    for (std::uint64_t step = 0; step < steps; ++step) {
        std::uint64_t* word = words + step % count;
        std::array<void*, 3> arguments{&word, &word, &step};
        cudaKernelNodeParams kernel{};
        kernel.func = step_function();
        kernel.gridDim = kernel.blockDim = dim3{1};
        kernel.kernelParams = arguments.data();
        cudaGraphNode_t before = last_writers[step % count];
        RWFLOW_CHECK_CUDA(cudaGraphAddKernelNode(&last_writers[step % count], graph, step < count ? nullptr : &before,
                                                 step < count ? 0 : 1, &kernel));
    }
    cudaGraphExec_t ready = nullptr;
    RWFLOW_CHECK_CUDA(cudaGraphInstantiateWithFlags(&ready, graph, 0));
    return Owned<CUgraphExec_st, cudaGraphExecDestroy>{ready};
}

std::vector<double> each(std::vector<double> totals, std::size_t count) {
    for (double& total : totals) {
        total /= static_cast<double>(count);
    }
    return totals;
}

}  // namespace

std::vector<double> measure_launches(std::size_t words, const GpuSettings& settings) {
    const std::size_t steps = settings.count;
    const Words expected = serial_result(words, steps);
    const DeviceWords memory = new_device_words(words);
    const auto own = [&] {
        return time_on_engine(expected, settings.workers, [&](Storage& storage, Device gpu, const auto& buffers) {
            for (std::size_t step = 0; step < steps; ++step) {
                const auto body = [step](Context& context, View<std::uint64_t> word) {
                    launch_step(context.stream(), word.data(), word.data(), step);
                };
                storage.push({.device = gpu}, body, write(buffers[step % words]));
            }
        });
    };
    const auto one_stream = [&] {
        return time_by_hand("the single stream", expected, memory.get(), [&](cudaStream_t stream) {
            for (std::size_t step = 0; step < steps; ++step) {
                launch_step(stream, memory.get() + step % words, memory.get() + step % words, step);
            }
        });
    };
    const auto graph = [&] {
        const auto ready = build_graph(memory.get(), words, steps);
        return time_by_hand("the graph", expected, memory.get(),
                            [&](cudaStream_t stream) { RWFLOW_CHECK_CUDA(cudaGraphLaunch(ready.get(), stream)); });
    };
    return each(in_turn(settings.round, {own, one_stream, graph}), steps);
}

std::vector<double> measure_temporaries(const GpuSettings& settings) {
    const std::size_t steps = 2 * settings.count;
    const Words expected = serial_result(1, steps);
    const auto own = [&] {
        return time_on_engine(expected, settings.workers, [&](Storage& storage, Device gpu, const auto& buffers) {
            const auto body = [](std::size_t step) {
                return [step](Context& context, View<std::uint64_t> out, View<const std::uint64_t> in) {
                    launch_step(context.stream(), out.data(), in.data(), step);
                };
            };
            for (std::size_t step = 0; step < steps; step += 2) {
                const auto temporary = storage.buffer<std::uint64_t>(temporary_bytes / sizeof(std::uint64_t));
                storage.push({.device = gpu}, body(step), overwrite(temporary), read(buffers[0]));
                storage.push({.device = gpu}, body(step + 1), overwrite(buffers[0]), read(temporary));
            }
        });
    };
    const auto malloc_async = [&] {
        // By default the pool would return its memory at each synchronisation.
        cudaMemPool_t pool = nullptr;
        std::uint64_t keep_bytes = UINT64_MAX;
        RWFLOW_CHECK_CUDA(cudaDeviceGetDefaultMemPool(&pool, 0));
        RWFLOW_CHECK_CUDA(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_bytes));
        const DeviceWords word = new_device_words(1);
        return time_by_hand("cudaMallocAsync", expected, word.get(), [&](cudaStream_t stream) {
            for (std::size_t step = 0; step < steps; step += 2) {
                void* temporary = nullptr;
                RWFLOW_CHECK_CUDA(cudaMallocAsync(&temporary, temporary_bytes, stream));
                launch_step(stream, static_cast<std::uint64_t*>(temporary), word.get(), step);
                launch_step(stream, word.get(), static_cast<std::uint64_t*>(temporary), step + 1);
                RWFLOW_CHECK_CUDA(cudaFreeAsync(temporary, stream));
            }
        });
    };
    return each(in_turn(settings.round, {own, malloc_async}), settings.count);
}

}  // namespace rwflow::bench
