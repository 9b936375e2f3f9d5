#include "engine/cuda/discovery.hpp"

#include <charconv>
#include <rwflow/device.hpp>

#include "engine/base/text.hpp"
#include "engine/cuda/runtime.hpp"

namespace rwflow {
namespace detail {
namespace {

std::string version_text(int version) {
    return std::to_string(version / 1000) + '.' + std::to_string(version % 1000 / 10);
}

std::string advice_for(int code) {
    switch (code) {
        case cuda::out_of_memory:
            return "Free memory on the GPU; nvidia-smi shows who holds it.";
        case cuda::initialization_error:
            return "A process that was forked after CUDA had started cannot use it: fork first, or spawn.";
        case cuda::stub_library:
            return "Install NVIDIA's driver, and take the toolkit's stubs folder out of LD_LIBRARY_PATH.";
        case cuda::devices_unavailable:
            return "Another process may hold the GPU in exclusive mode; nvidia-smi shows it.";
        case cuda::no_device:
            return "Check that nvidia-smi lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it.";
        case cuda::no_kernel_image:
            return "The kernel was not built for this GPU: rebuild it with nvcc's -arch=native (for rwflow's own, "
                   "-Dgpu_arch=native).";
        case cuda::unsupported_ptx:
            return "The driver is older than the nvcc that built the kernel: update it, or rebuild with -arch=native.";
        case cuda::driver_mismatch:
            return "The driver's library and its kernel module differ: restart the machine, or reinstall the driver.";
        default:
            return {};
    }
}

std::string explain(int code) {
    const std::string advice = advice_for(code);
    return cuda::error_text(code) + '.' + (advice.empty() ? "" : ' ' + advice);
}

std::string why_none(int code) {
    if (cuda::runtime_version() == 0) {
        return "this rwflow was built without CUDA. Install the CUDA toolkit, and configure it with -Dcuda=enabled.";
    }
    if (code != cuda::insufficient_driver) {
        return explain(code);
    }
    const int driver = cuda::driver_version();
    if (driver == 0) {
        return "there is no NVIDIA driver. Install one (for a container, pass the GPU in), or use the CPU.";
    }
    return "the NVIDIA driver is too old: it supports CUDA " + version_text(driver) + ", and this rwflow needs " +
           version_text(cuda::runtime_version()) + ". Update the driver, or build rwflow with an older toolkit.";
}

int count_gpus(int& count) noexcept {
    count = 0;  // Without a driver, CUDA does not write it.
    const int code = cuda::count_devices(count);
    return code == cuda::success && count == 0 ? cuda::no_device : code;
}

// Returns CUDA's error, if that is the problem.
int describe_gpu(int index, GpuInfo& info) {
    const int least = cuda::runtime_version() >= 13000 ? 75 : 50;
    const int code = cuda::describe_device(index, info);
    if (code != cuda::success) {
        info.problem = explain(code);
    } else if (info.capability < least) {
        info.problem = "the " + printable(info.name) + " (sm_" + std::to_string(info.capability) +
                       ") is too old for this build: CUDA " + version_text(cuda::runtime_version()) + " needs sm_" +
                       std::to_string(least) + ". Use a newer GPU, or build rwflow with an older toolkit.";
    } else if (index >= max_gpus) {
        info.problem = "rwflow uses the first 32 GPUs. Choose which those are with CUDA_VISIBLE_DEVICES.";
    }
    return code;
}

}  // namespace

std::string device_label(int device) {
    if (device >= first_gpu) {
        return "cuda:" + std::to_string(device - first_gpu);
    }
    return device == 0 ? "cpu" : "device " + std::to_string(device);
}

int parse_device(std::string_view name) {
    constexpr std::string_view prefix = "cuda:";
    if (name == "cpu" || name == "cuda") {
        return name == "cpu" ? 0 : first_gpu;
    }
    if (name.starts_with(prefix)) {
        const std::string_view digits = name.substr(prefix.size());
        std::uint16_t index = 0;
        const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), index);
        if (error == std::errc{} && end == digits.data() + digits.size()) {
            return first_gpu + index;
        }
    }
    throw std::invalid_argument{quote(name) + " is not a device. Give cpu, or a GPU such as cuda:0."};
}

GpuInfo usable_gpu(int index) {
    const std::string start = "cannot use cuda:" + std::to_string(index) + ": ";
    int count = 0;
    if (const int code = count_gpus(count)) {
        throw GpuError{start + why_none(code), cuda::runtime_version() != 0 ? code : 0};
    }
    if (index >= count) {
        throw GpuError{start +
                       (count == 1 ? "there is 1 GPU. Give cuda:0"
                                   : "there are " + std::to_string(count) +
                                         " GPUs. Give cuda:0 to cuda:" + std::to_string(count - 1)) +
                       ", or check CUDA_VISIBLE_DEVICES."};
    }
    GpuInfo info;
    if (const int code = describe_gpu(index, info); !info.problem.empty()) {
        throw GpuError{start + info.problem, code};
    }
    return info;
}

GpuError gpu_error(const std::string& what, int code) { return GpuError{what + ": " + explain(code), code}; }

}  // namespace detail

GpuReport find_gpus() {
    GpuReport report;
    int count = 0;
    if (const int code = detail::count_gpus(count)) {
        report.problem = detail::why_none(code);
        count = 0;
    }
    for (int index = 0; index < count; ++index) {
        detail::describe_gpu(index, report.gpus.emplace_back());
    }
    report.driver_version = detail::cuda::driver_version();
    report.runtime_version = detail::cuda::runtime_version();
    return report;
}

void check_cuda(int code, std::string_view call) {
    if (code != detail::cuda::success) {
        throw detail::gpu_error(std::string{call} + " failed", code);
    }
}

}  // namespace rwflow
