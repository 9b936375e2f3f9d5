// What a PyTorch operator does to its arguments, going by its schema, such as
// `aten::add_.Tensor(Tensor(a!) self, Tensor other, *, Scalar alpha=1) -> Tensor(a!)`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace rwflow::workloads {

enum class Role : std::uint8_t {
    computes,   ///< Reads its arguments and writes its results. One that only returns its arguments is a view.
    consumes,   ///< Reads its arguments, even if it has no result.
    generates,  ///< Writes its results, and takes only a shape or a type from its arguments.
    allocates,  ///< Returns memory that it has not written.
    relabels,   ///< Changes a tensor's shape or flags, and no element.
};

struct OpSchema {
    Role role = Role::computes;
    /// The positions of the arguments that it changes in place.
    std::vector<std::size_t> written{};
    /// Those that it also changes if the argument at `training` is true.
    std::vector<std::size_t> written_in_training{};
    std::optional<std::size_t> training{};
};

/// Nothing if `text` has no complete list of arguments.
std::optional<OpSchema> parse_op_schema(std::string_view text);

}  // namespace rwflow::workloads
