// What the driver of the `gpu` part measures, and what its cases share.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <rwflow/gpu.hpp>
#include <vector>

#include "tools/bench/harness/clock.hpp"
#include "tools/bench/harness/rotation.hpp"

#define RWFLOW_CHECK_CUDA(call) ::rwflow::check_cuda(call, #call)

namespace rwflow::bench {

struct GpuSettings {
    /// Of launches, of temporaries, or of the bytes of a chunk.
    std::size_t count = 0;
    int workers = 0;
    /// Decides who goes first.
    int round = 0;
};

// Each gives nanoseconds, and throws if anybody's result is wrong.

/// For each launch, on that many words in turn: rwflow, one stream, a graph.
std::vector<double> measure_launches(std::size_t words, const GpuSettings& settings);
/// For each temporary: rwflow, cudaMallocAsync.
std::vector<double> measure_temporaries(const GpuSettings& settings);
/// For all chunks: rwflow, three streams, one stream, and the bound.
std::vector<double> measure_overlap(const GpuSettings& settings);

/// The mean of a few passes, after one to warm up. `prepare` and `check` go before and after each, untimed.
inline double time_ns(const std::function<void()>& prepare, const std::function<void()>& pass,
                      const std::function<void()>& check) {
    constexpr int passes = 3;
    const auto timed_pass = [&] {
        prepare();
        const double pass_ns = elapsed_ns(pass);
        check();
        return pass_ns;
    };
    timed_pass();
    return mean_ns(passes, timed_pass);
}

/// The contenders' figures in their own order.
inline std::vector<double> in_turn(int round, const std::vector<std::function<double()>>& contenders) {
    std::vector<double> figures(contenders.size());
    in_rotation(round, contenders.size(), [&](std::size_t index) { figures[index] = contenders[index](); });
    return figures;
}

template <auto release>
struct Releaser {
    void operator()(auto* handle) const noexcept { release(handle); }
};
template <class T, auto release>
using Owned = std::unique_ptr<T, Releaser<release>>;

using OwnedStream = Owned<CUstream_st, cudaStreamDestroy>;
using DeviceWords = Owned<std::uint64_t, cudaFree>;

inline OwnedStream new_stream() {
    cudaStream_t stream = nullptr;
    RWFLOW_CHECK_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return OwnedStream{stream};
}

inline DeviceWords new_device_words(std::size_t count) {
    void* words = nullptr;
    RWFLOW_CHECK_CUDA(cudaMalloc(&words, count * sizeof(std::uint64_t)));
    return DeviceWords{static_cast<std::uint64_t*>(words)};
}

inline void finish(const OwnedStream& stream) {
    RWFLOW_CHECK_CUDA(cudaGetLastError());
    RWFLOW_CHECK_CUDA(cudaStreamSynchronize(stream.get()));
}

inline void require_right(bool right, const std::string& contender) {
    if (!right) {
        throw std::runtime_error{contender + " gave a result that differs from serial execution"};
    }
}

}  // namespace rwflow::bench
