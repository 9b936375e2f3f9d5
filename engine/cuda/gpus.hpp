// The GPUs that an engine has opened.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <mutex>
#include <rwflow/device.hpp>
#include <rwflow/options.hpp>

#include "engine/cuda/gpu.hpp"

namespace rwflow::detail {

/// Any thread may call any member. A GPU stays until the set goes, so that marks never dangle.
class Gpus {
public:
    /// `attach` is called for each GPU that has started, before any other thread can find it. It may throw.
    Gpus(const Options& options, std::function<void(Gpu&)> attach, NameSuspect name_suspect) noexcept
        : options_{options}, attach_{std::move(attach)}, name_suspect_{name_suspect} {}
    Gpus(const Gpus&) = delete;
    Gpus& operator=(const Gpus&) = delete;
    ~Gpus();

    /// By its device number. The first call starts it.
    /// @throws GpuError  if it cannot be used. One that is lost is returned: its operations fail.
    Gpu& open(int device) {
        Gpu* gpu = find(device);
        return gpu != nullptr && !gpu->inherited() ? *gpu : start(device);
    }
    /// Null unless it has been opened.
    [[nodiscard]] Gpu* find(int device) const noexcept {
        const int index = device - first_gpu;
        return index < max_gpus ? gpus_[index].load(std::memory_order_acquire) : nullptr;
    }
    /// One that works, or null.
    [[nodiscard]] Gpu* any() const noexcept;

    void recover_in_child() noexcept;

private:
    Gpu& start(int device);

    const Options& options_;
    const std::function<void(Gpu&)> attach_;
    const NameSuspect name_suspect_;
    std::mutex mutex_;                                // Held while one starts.
    std::array<std::atomic<Gpu*>, max_gpus> gpus_{};  // Release publishes it, and its worker.
};

}  // namespace rwflow::detail
