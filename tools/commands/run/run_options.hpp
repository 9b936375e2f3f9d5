// The options of `rwflow run` that its workloads share.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <rwflow/storage.hpp>
#include <string>

namespace rwflow::workloads {

inline constexpr const char* misplaced_budget =
    "--budget and --spill apply only to a PyTorch trace, and to the Cholesky on the CPU. Leave them out.";

struct RunOptions {
    Options engine;
    std::optional<double> time_scale;
    std::optional<std::uint64_t> budget_bytes;
    std::optional<std::string> spill_directory;

    /// The budget, or less if the machine grants less.
    [[nodiscard]] std::uint64_t usable_bytes() const;
};

/// @throws std::invalid_argument  if the options name a spill directory that cannot serve, or leave too little room.
std::unique_ptr<Storage> storage_for(Engine& engine, const RunOptions& options, std::uint64_t largest_op_bytes);

}  // namespace rwflow::workloads
