// Kernel launches, with the private calls that nvcc generates (crt/host_runtime.h in the toolkit).
#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <sstream>

#include "tests/support/cuda/runtime/machine.hpp"

using namespace stand_in;

namespace {

constexpr int oldest_capability = 75;

struct Kernel {
    std::string name;
    /// Null until it is first needed.
    const detail::ErasedTwin* twin = nullptr;
};

struct TwinEntry {
    const void* kernel;
    std::string name;
    detail::ErasedTwin twin;
};

struct Registry {
    std::map<const void*, Kernel> kernels;
    std::deque<TwinEntry> twins;
};

Registry& registry() {
    static auto* const instance = new Registry;
    return *instance;
}

struct Configuration {
    dim3 grid, block;
    std::size_t shared_bytes = 0;
    cudaStream_t stream = nullptr;
};

/// A stack: evaluating the arguments of one launch may make another.
constexpr int max_nested_launches = 8;
thread_local Configuration configurations[max_nested_launches];
thread_local int configuration_count = 0;

bool has_name(const std::string& signature, const std::string& name) {
    for (auto at = signature.find(name); at != std::string::npos; at = signature.find(name, at + 1)) {
        const char before = at == 0 ? ' ' : signature[at - 1];
        const char after = signature[at + name.size()];
        if ((before == ' ' || before == ':') && (after == '(' || after == '<' || after == '\0')) {
            return true;
        }
    }
    return false;
}

void load_twin_libraries() {
    static std::once_flag once;
    std::call_once(once, [] {
        const char* const list = std::getenv("RWFLOW_STAND_IN_TWINS");
        std::istringstream paths{list != nullptr ? list : ""};
        for (std::string path; std::getline(paths, path, ':');) {
            if (!path.empty() && dlopen(path.c_str(), RTLD_NOW) == nullptr) {
                const std::string problem = dlerror();
                const Lock lock;
                report_violation("cannot load twins: " + problem);
            }
        }
    });
}

const Kernel& find_kernel(const Machine& machine, const void* function) {
    const auto found = registry().kernels.find(function);
    require(found != registry().kernels.end(), cudaErrorInvalidDeviceFunction);
    require(machine.config.capability >= oldest_capability, cudaErrorNoKernelImageForDevice);
    Kernel& kernel = found->second;
    for (auto entry = registry().twins.rbegin(); kernel.twin == nullptr && entry != registry().twins.rend(); ++entry) {
        if (entry->kernel != nullptr ? entry->kernel == function : has_name(kernel.name, entry->name)) {
            kernel.twin = &entry->twin;
        }
    }
    if (kernel.twin == nullptr) {
        report_violation("no twin for the kernel " + kernel.name);
        throw Refusal{cudaErrorInvalidDeviceFunction};
    }
    return kernel;
}

void require_valid(const Configuration& launch) {
    const auto& [grid, block, shared_bytes, stream] = launch;
    require(std::min({grid.x, grid.y, grid.z, block.x, block.y, block.z}) > 0 && grid.x <= 0x7FFFFFFF &&
                std::max(grid.y, grid.z) <= 65535 && block.z <= 64 && std::max(block.x, block.y) <= 1024 &&
                block.x * block.y * block.z <= 1024,
            cudaErrorInvalidConfiguration);
    require(shared_bytes <= std::size_t{48} * 1024);
}

void launch_kernel(Machine& machine, const void* function, const Configuration& launch, void** arguments) {
    Stream& stream = machine.stream(launch.stream);
    require(stream.device == this_thread().device, cudaErrorInvalidResourceHandle);
    require_valid(launch);
    const Kernel& kernel = find_kernel(machine, function);
    Submission submission{machine, stream, kernel.name.c_str(), false};
    submission.name = kernel.name;
    submission.grid = {launch.grid.x, launch.grid.y, launch.grid.z};
    submission.block = {launch.block.x, launch.block.y, launch.block.z};
    submission.issue((*kernel.twin)(submission, arguments));
}

}  // namespace

void stand_in::add_twin(const void* kernel, const std::string& name, detail::ErasedTwin twin) {
    const Lock lock;
    registry().twins.push_back({kernel, name, std::move(twin)});
    for (auto& [function, known] : registry().kernels) {
        known.twin = nullptr;
    }
}

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

STAND_IN_EXPORT void** __cudaRegisterFatBinary(void*) {
    static void* module = nullptr;
    return &module;
}
STAND_IN_EXPORT void __cudaRegisterFatBinaryEnd(void**) {}
STAND_IN_EXPORT void __cudaUnregisterFatBinary(void**) {}
STAND_IN_EXPORT char __cudaInitModule(void**) { return 1; }
STAND_IN_EXPORT void __cudaRegisterVar(void**, char*, char*, const char*, int, std::size_t, int, int) {}

STAND_IN_EXPORT void __cudaRegisterFunction(void**, const char* function, char*, const char* mangled, int, uint3*,
                                            uint3*, dim3*, dim3*, int*) {
    const Lock lock;
    char* const demangled = abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr);
    registry().kernels.emplace(function, Kernel{demangled != nullptr ? demangled : mangled});
    std::free(demangled);
}

STAND_IN_EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes,
                                                     cudaStream_t stream) {
    if (configuration_count == max_nested_launches) {
        std::abort();
    }
    configurations[configuration_count++] = {grid, block, shared_bytes, stream};
    return 0;
}

STAND_IN_EXPORT cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes,
                                                       void* stream) {
    if (configuration_count == 0) {
        return cudaErrorMissingConfiguration;
    }
    const Configuration& top = configurations[--configuration_count];
    *grid = top.grid;
    *block = top.block;
    *shared_bytes = top.shared_bytes;
    *static_cast<cudaStream_t*>(stream) = top.stream;
    return cudaSuccess;
}

STAND_IN_EXPORT cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* function) {
    const Lock lock;
    *kernel = static_cast<cudaKernel_t>(const_cast<void*>(function));
    return cudaSuccess;
}

STAND_IN_EXPORT cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                                             std::size_t shared_bytes, cudaStream_t stream) {
    load_twin_libraries();
    return call(__func__, {.stream = stream}, [&](Machine& machine) {
        launch_kernel(machine, function, {grid, block, shared_bytes, stream}, arguments);
    });
}

STAND_IN_EXPORT cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                                               std::size_t shared_bytes, cudaStream_t stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
