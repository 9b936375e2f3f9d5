#include "tools/commands/run/run_options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <system_error>

#include "engine/base/cpu_grant.hpp"

namespace rwflow::workloads {

std::uint64_t RunOptions::usable_bytes() const {
    return std::min<std::uint64_t>(budget_bytes.value_or(UINT64_MAX), detail::granted_memory_bytes());
}

std::unique_ptr<Storage> storage_for(Engine& engine, const RunOptions& options, std::uint64_t largest_op_bytes) {
    if (!options.spill_directory) {
        return std::make_unique<Storage>(engine, StorageOptions{.budget_bytes = options.usable_bytes()});
    }
    if (options.usable_bytes() < largest_op_bytes) {
        throw std::invalid_argument{
            fmt::format("the largest operation needs {} bytes at once, and {}", largest_op_bytes,
                        options.usable_bytes() < options.budget_bytes ? "this machine has less for the process."
                                                                      : "--budget is less. Give at least that much.")};
    }
    try {
        return std::make_unique<Storage>(engine, StorageOptions{.budget_bytes = options.usable_bytes(),
                                                                .spill_directory = *options.spill_directory});
    } catch (const std::system_error& error) {
        throw std::invalid_argument{fmt::format("--spill: {}", error.what())};
    }
}

}  // namespace rwflow::workloads
