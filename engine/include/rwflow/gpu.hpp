// CUDA devices. This header needs no toolkit, and is the same in a build without one.
//
//     rwflow::Device gpu = engine.device("cuda:0");
//     storage.push({.device = gpu}, [](rwflow::Context& context, rwflow::View<float> x) {
//         scale<<<blocks, threads, 0, context.stream()>>>(x.data(), x.size());
//     }, rwflow::write(values));
#pragma once

#include <cstddef>
#include <rwflow/detail/fwd.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

struct CUstream_st;  // NOLINT(readability-identifier-naming): CUDA's names.
struct CUevent_st;   // NOLINT(readability-identifier-naming)

namespace rwflow {

/// The same types as `cudaStream_t` and `cudaEvent_t`.
using Stream = CUstream_st*;
using Event = CUevent_st*;

/// Fields are only ever appended.
struct GpuInfo {
    int index = 0;
    std::string name;
    std::size_t memory_bytes = 0;
    /// Ten times the major version plus the minor: 75 for sm_75.
    int capability = 0;
    std::string pci_address;
    /// Why the engine cannot use it, and what to do. Empty if it can.
    std::string problem;
};

struct GpuReport {
    std::vector<GpuInfo> gpus;
    /// Why there is none, and what to do. Empty if there is one.
    std::string problem;
    /// As CUDA gives them: 13000 for 13.0. 0 without a driver, and in a build without CUDA.
    int driver_version = 0;
    int runtime_version = 0;
};

/// Asks CUDA what there is. It starts the driver, which a forked child then cannot use, but no context.
RWFLOW_API GpuReport find_gpus();

/// A GPU cannot be used, or work on it has failed. As the cause of an `OpError`, the latter.
class RWFLOW_API GpuError : public std::runtime_error {
public:
    explicit GpuError(const std::string& message, int code = 0) : std::runtime_error{message}, code_{code} {}

    /// The `cudaError_t`; 0 if CUDA gave none.
    [[nodiscard]] int code() const noexcept { return code_; }

private:
    int code_;
};

/// Throws a `GpuError` that names `call`, unless `code` is `cudaSuccess`.
RWFLOW_API void check_cuda(int code, std::string_view call);

}  // namespace rwflow
