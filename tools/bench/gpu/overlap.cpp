// How much of the copying hides behind computing: each chunk goes to the GPU, through a kernel, and back.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <rwflow/rwflow.hpp>

#include "tools/bench/gpu/cases.hpp"
#include "tools/bench/gpu/kernels.hpp"

namespace rwflow::bench {
namespace {

constexpr std::size_t chunks = 16;
constexpr int max_repeats = 1 << 20;

void fill_chunk(std::uint64_t* words, std::size_t count, std::size_t chunk) {
    std::iota(words, words + count, chunk * count);
}

/// Looks at words from the first to the last: the host would take minutes for all.
bool chunk_is_right(const std::uint64_t* words, std::size_t count, std::size_t chunk, int repeats) {
    constexpr std::size_t gaps = 64;
    for (std::size_t sample = 0; sample <= gaps; ++sample) {
        if (const std::size_t at = (count - 1) * sample / gaps; words[at] != churned(chunk * count + at, repeats)) {
            return false;
        }
    }
    return true;
}

class ByHand {
public:
    explicit ByHand(std::size_t chunk_words) : count_{chunk_words}, device_{new_device_words(chunks * count_)} {
        void* host = nullptr;
        RWFLOW_CHECK_CUDA(cudaHostAlloc(&host, chunks * size_bytes(), cudaHostAllocDefault));
        host_.reset(static_cast<std::uint64_t*>(host));
        cudaEvent_t event = nullptr;
        RWFLOW_CHECK_CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
        event_.reset(event);
    }

    /// Makes the kernel take about as long as both copies, which so can hide in full even if they share a bus.
    /// Gives the least time that a pipeline of the three stages can take.
    double calibrate() {
        const double in_ns = time_stage(&ByHand::copy_in);
        const double out_ns = time_stage(&ByHand::copy_out);
        double compute_ns = time_stage(&ByHand::compute);
        while (compute_ns < in_ns + out_ns && repeats_ < max_repeats) {
            const double factor = std::clamp((in_ns + out_ns) / compute_ns, 1.1, 8.0);
            repeats_ = static_cast<int>(std::ceil(repeats_ * factor));
            compute_ns = time_stage(&ByHand::compute);
        }
        const double longest_ns = std::max({in_ns, compute_ns, out_ns});
        return longest_ns + (in_ns + compute_ns + out_ns - longest_ns) / chunks;
    }

    double time_pipeline(bool three_streams) {
        const OwnedStream& in = three_streams ? in_ : main_;
        const OwnedStream& out = three_streams ? out_ : main_;
        const auto pass = [&] {
            for (std::size_t chunk = 0; chunk < chunks; ++chunk) {
                copy_in(in.get(), chunk);
                order(in.get(), main_.get());
                compute(main_.get(), chunk);
                order(main_.get(), out.get());
                copy_out(out.get(), chunk);
            }
            finish(out);
        };
        return time_ns([&] { fill_chunk(host_.get(), chunks * count_, 0); }, pass,
                       [&] {
                           for (std::size_t chunk = 0; chunk < chunks; ++chunk) {
                               require_right(chunk_is_right(host(chunk), count_, chunk, repeats_), "the pipeline");
                           }
                       });
    }

    [[nodiscard]] int repeats() const noexcept { return repeats_; }

private:
    [[nodiscard]] std::size_t size_bytes() const noexcept { return count_ * sizeof(std::uint64_t); }
    std::uint64_t* host(std::size_t chunk) { return host_.get() + chunk * count_; }
    std::uint64_t* device(std::size_t chunk) { return device_.get() + chunk * count_; }

    void copy_in(cudaStream_t stream, std::size_t chunk) {
        RWFLOW_CHECK_CUDA(cudaMemcpyAsync(device(chunk), host(chunk), size_bytes(), cudaMemcpyHostToDevice, stream));
    }
    void compute(cudaStream_t stream, std::size_t chunk) { launch_churn(stream, device(chunk), count_, repeats_); }
    void copy_out(cudaStream_t stream, std::size_t chunk) {
        RWFLOW_CHECK_CUDA(cudaMemcpyAsync(host(chunk), device(chunk), size_bytes(), cudaMemcpyDeviceToHost, stream));
    }

    void order(cudaStream_t first, cudaStream_t second) {
        if (first != second) {
            RWFLOW_CHECK_CUDA(cudaEventRecord(event_.get(), first));
            RWFLOW_CHECK_CUDA(cudaStreamWaitEvent(second, event_.get(), 0));
        }
    }

    double time_stage(void (ByHand::*stage)(cudaStream_t, std::size_t)) {
        const auto pass = [&] {
            for (std::size_t chunk = 0; chunk < chunks; ++chunk) {
                (this->*stage)(main_.get(), chunk);
            }
            finish(main_);
        };
        return time_ns([] {}, pass, [] {});
    }

    std::size_t count_;
    int repeats_ = 1;
    DeviceWords device_;
    Owned<std::uint64_t, cudaFreeHost> host_;
    Owned<CUevent_st, cudaEventDestroy> event_;
    OwnedStream in_ = new_stream(), main_ = new_stream(), out_ = new_stream();
};

double time_on_engine(std::size_t count, int repeats, int workers) {
    Engine engine{Options{.workers = workers}};
    const Device gpu = engine.device("cuda:0");
    Storage storage{engine};
    std::vector<Buffer<std::uint64_t>> buffers(chunks);
    std::generate(buffers.begin(), buffers.end(), [&] { return storage.pinned<std::uint64_t>(count); });
    const auto churn = [repeats](Context& context, View<std::uint64_t> words) {
        launch_churn(context.stream(), words.data(), words.size(), repeats);
    };
    return time_ns(
        [&] {
            for (std::size_t chunk = 0; chunk < chunks; ++chunk) {
                storage.push([chunk](View<std::uint64_t> words) { fill_chunk(words.data(), words.size(), chunk); },
                             overwrite(buffers[chunk]));
            }
            engine.wait_all();
        },
        [&] {
            for (const Buffer<std::uint64_t>& buffer : buffers) {
                storage.push({.device = gpu}, churn, write(buffer));
                storage.prefetch(buffer, Device{});
            }
            engine.wait_all();
        },
        [&] {
            for (std::size_t chunk = 0; chunk < chunks; ++chunk) {
                // Otherwise the copy back would happen here, untimed.
                const bool back = buffers[chunk].is_on(Device{});
                require_right(back && chunk_is_right(storage.host_read(buffers[chunk]).data(), count, chunk, repeats),
                              "rwflow");
            }
        });
}

}  // namespace

std::vector<double> measure_overlap(const GpuSettings& settings) {
    const std::size_t count = settings.count / sizeof(std::uint64_t);
    ByHand by_hand{count};
    const double bound_ns = by_hand.calibrate();
    std::vector<double> figures = in_turn(
        settings.round, {[&] { return time_on_engine(count, by_hand.repeats(), settings.workers); },
                         [&] { return by_hand.time_pipeline(true); }, [&] { return by_hand.time_pipeline(false); }});
    figures.push_back(bound_ns);
    return figures;
}

}  // namespace rwflow::bench
