// The memory resources that CUDA gives.
#pragma once

#include <memory>
#include <rwflow/memory_resource.hpp>

#include "engine/extension.hpp"

namespace rwflow::detail {

/// What `cudaMalloc` promises, and cuBLAS is fastest with.
inline constexpr std::size_t gpu_alignment_bytes = 256;

/// Throws a `GpuError` for any failure but a lack of room.
std::shared_ptr<MemoryResource> gpu_memory(Gpu& gpu);

/// Host pages of our own, which CUDA is asked to lock. If it refuses, or loses a GPU, they still hold their data.
std::shared_ptr<MemoryResource> pinned_memory(Gpus& gpus);

}  // namespace rwflow::detail
