#include "engine/run/threads.hpp"

#include "engine/base/text.hpp"
#include "engine/run/core.hpp"

namespace rwflow::detail {
namespace {

void call_hook(const Core& core, const std::function<void(int)>& hook, int index, const char* name) noexcept {
    try {
        if (hook) {
            hook(index);
        }
    } catch (...) {
        core.log.write(LogLevel::error, std::string{name} + " failed on worker " + std::to_string(index) + ": " +
                                            describe(std::current_exception()));
    }
}

}  // namespace

void run_engine_thread(const Core& core, int index, std::span<const int> cpus,
                       const std::function<void()>& main) noexcept {
    os::name_this_thread("rwflow-" + std::to_string(index));
    if (!cpus.empty() && !os::bind_this_thread(cpus)) {
        core.log.write(index == 0 ? LogLevel::warning : LogLevel::debug,
                       "the system refused to bind worker " + std::to_string(index) + " to its CPUs; it runs unbound");
    }
    call_hook(core, core.options.library_limits, index, "library_limits");
    call_hook(core, core.options.on_worker_start, index, "on_worker_start");
    Scratch scratch;
    Scratch::of_thread = &scratch;
    main();
    Scratch::of_thread = nullptr;
    call_hook(core, core.options.on_worker_stop, index, "on_worker_stop");
}

void SpareThreads::run(Job job) {
    const std::lock_guard guard{mutex_};
    if (!waiting_.empty()) {
        Spare& spare = *waiting_.back();
        waiting_.pop_back();
        spare.job = std::move(job);
        spare.wake.notify_one();
        return;
    }
    if (exited_.empty()) {
        if (waiting_.capacity() <= all_.size() || exited_.capacity() <= all_.size()) {
            waiting_.reserve(2 * all_.size() + 1);
            exited_.reserve(2 * all_.size() + 1);
        }
        const int index = core_.workers() + static_cast<int>(all_.size());
        exited_.push_back(&all_.emplace_back());
        exited_.back()->index = index;
    }
    Spare& spare = *exited_.back();
    spare.thread.join();
    spare.job = std::move(job);
    spare.thread.start(core_.options.stack_bytes, [this, &spare] {
        // It would inherit the binding of the worker that needs it.
        run_engine_thread(core_, spare.index, core_.granted_cpus, [&] { serve(spare); });
        const std::lock_guard exiting{mutex_};
        exited_.push_back(&spare);
    });
    exited_.pop_back();
}

void SpareThreads::serve(Spare& self) noexcept {
    std::unique_lock lock{mutex_};
    while (self.job) {
        Job job = std::exchange(self.job, nullptr);
        lock.unlock();
        job(self.index);
        job = nullptr;
        const Deadline trim_at = Scratch::of_thread->rest();
        const auto is_woken = [&] { return self.job || stopping_; };
        lock.lock();
        waiting_.push_back(&self);
        if (trim_at != never && !self.wake.wait_until(lock, trim_at, is_woken)) {
            lock.unlock();
            Scratch::of_thread->trim();
            lock.lock();
        }
        self.wake.wait_for(lock, tuning::spare_linger, is_woken);
    }
    std::erase(waiting_, &self);
}

void SpareThreads::join() noexcept {
    {
        const std::lock_guard guard{mutex_};
        stopping_ = true;
        for (Spare* spare : waiting_) {
            spare->wake.notify_one();
        }
    }
    for (Spare& spare : all_) {
        spare.thread.join();
    }
}

}  // namespace rwflow::detail
