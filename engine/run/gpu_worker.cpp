#include "engine/run/gpu_worker.hpp"

#include "engine/run/core.hpp"

namespace rwflow::detail {

GpuWorker::GpuWorker(Core& core, Gpu& gpu, SpareThreads& spares, SpareThreads::Job job)
    : core_{core},
      gpu_{gpu},
      spares_{spares},
      job_{std::move(job)},
      near_cpus_{core.options.pinning == Pinning::none ? std::vector<int>{}
                                                       : cpus_near(gpu.info.pci_address, core.granted_cpus)} {
    ready_.reserve(core.expected_backlog());
}

void GpuWorker::stop() noexcept {
    stopping_.store(true, std::memory_order_relaxed);  // The doorbell shows it.
    gpu_.doorbell.ring();
}

void GpuWorker::submit(Operation& operation) noexcept {
    {
        const std::lock_guard guard{lock_};
        ready_.push(operation, operation.priority);
    }
    gpu_.doorbell.ring();
}

Operation* GpuWorker::take() noexcept {
    const std::lock_guard guard{lock_};
    return ready_.empty() ? nullptr : &ready_.take_fairly();
}

void GpuWorker::serve(Runner& runner) noexcept {
    const bool bound = !near_cpus_.empty() && os::bind_this_thread(near_cpus_);
    cuda::set_device(gpu_.info.index);  // If this fails, each operation tries again.
    work(runner);
    if (bound) {
        os::bind_this_thread(core_.granted_cpus);  // The thread goes back to the spares.
    }
}

// While the GPU is busy and no operation is ready, it polls without a pause at first, and then sleeps for an
// eighth of the time that it has waited, which bounds both the delay and the waste.
void GpuWorker::work(Runner& runner) noexcept {
    Spinner spinner{tuning::search_time};
    Clock::time_point quiet_since = spinner.now();
    while (!leave_if_surplus()) {
        gpu_.doorbell.answer();
        const bool stopping = stopping_.load(std::memory_order_relaxed);
        std::size_t count = 0;
        for (Operation* ready = nullptr; count < tuning::gpu_ops_per_poll && (ready = take()) != nullptr; ++count) {
            core_.running.run_and_submit(*ready, runner, Executor::Source::released);
        }
        // A stream that gets no more work must not keep its last operations waiting for an event.
        gpu_.flush();
        const bool watched = gpu_.poll();
        if (count += watched ? core_.issuing.land(gpu_, runner) : 0; count != 0) {
            spinner = Spinner{tuning::search_time};
            quiet_since = spinner.now();
        } else if (stopping && !watched) {
            return;
        } else if (!spinner.spin()) {
            const auto pause = std::min<Clock::duration>((spinner.now() - quiet_since) / 8, tuning::gpu_longest_pause);
            gpu_.doorbell.sleep(std::min(watched ? spinner.now() + pause : never, runner.scratch.rest()));
        }
    }
}

bool GpuWorker::leave_if_surplus() noexcept {
    if (threads_.load(std::memory_order_relaxed) == 1) {
        return false;
    }
    const std::lock_guard guard{threads_mutex_};
    if (threads_.load(std::memory_order_relaxed) == 1) {
        return false;
    }
    threads_.fetch_sub(1, std::memory_order_relaxed);
    gpu_.doorbell.ring();  // It may have answered a ring that the one who stays has slept through.
    return true;
}

void GpuWorker::suspend() {
    const std::lock_guard guard{threads_mutex_};
    if (threads_.load(std::memory_order_relaxed) == 1) {
        spares_.run(job_);
    } else {
        threads_.fetch_sub(1, std::memory_order_relaxed);
        gpu_.doorbell.ring();
    }
}

void GpuWorker::resume() noexcept {
    const std::lock_guard guard{threads_mutex_};
    threads_.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace rwflow::detail
