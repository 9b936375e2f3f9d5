// Which GPUs there are, and what to tell the user when one cannot be used.
#pragma once

#include <rwflow/gpu.hpp>
#include <string>
#include <string_view>

namespace rwflow::detail {

/// `cpu`, `device 1` or `cuda:0`.
std::string device_label(int device);
/// The number of `cpu`, `cuda` or `cuda:N`.
/// @throws std::invalid_argument  for any other name.
int parse_device(std::string_view name);

/// @throws GpuError  if the engine cannot use it.
GpuInfo usable_gpu(int index);

/// `what`, CUDA's words for the code, and what to do if that is known.
GpuError gpu_error(const std::string& what, int code);

}  // namespace rwflow::detail
