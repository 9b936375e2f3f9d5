#include "tools/commands/run/op_schema.hpp"

#include <algorithm>
#include <initializer_list>

namespace rwflow::workloads {
namespace {

constexpr std::size_t none = std::string_view::npos;

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
    return std::find(names.begin(), names.end(), name) != names.end();
}

Role role_of(std::string_view name) {
    constexpr std::string_view aten = "aten::";
    if (!name.starts_with(aten)) {
        return Role::consumes;
    }
    name.remove_prefix(aten.size());
    if (name.starts_with("empty") || name.starts_with("new_empty") || is_one_of(name, {"resize_", "resize_as_"})) {
        return Role::allocates;
    }
    if (name.ends_with("_like") || name.starts_with("new_")) {
        return Role::generates;
    }
    if (is_one_of(name, {"as_strided_", "detach_", "record_stream", "requires_grad_", "set_", "squeeze_", "swapaxes_",
                         "swapdims_", "t_", "transpose_", "unsqueeze_"})) {
        return Role::relabels;
    }
    const bool returns_a_value = is_one_of(name, {"_local_scalar_dense", "allclose", "equal", "is_nonzero", "item"});
    return returns_a_value ? Role::consumes : Role::computes;
}

/// Each argument's type and name, without its default. `text` follows the opening parenthesis.
std::optional<std::vector<std::string_view>> split_arguments(std::string_view text) {
    std::vector<std::string_view> arguments;
    std::size_t start = 0;
    std::size_t depth = 0;
    char open_quote = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const char letter = text[at];
        if (open_quote != 0) {
            at += letter == '\\' ? 1 : 0;
            open_quote = letter == open_quote ? '\0' : open_quote;
        } else if (letter == '"' || letter == '\'') {
            open_quote = letter;
        } else if (letter == '(' || letter == '[') {
            ++depth;
        } else if (depth > 0) {
            depth -= letter == ')' || letter == ']' ? 1 : 0;
        } else if (letter == ',' || letter == ')') {
            const std::string_view argument = text.substr(start, at - start);
            if (argument.find_first_not_of(" *") != none) {  // A star only starts the keyword arguments.
                arguments.push_back(argument.substr(0, argument.find('=')));
            }
            if (letter == ')') {
                return arguments;
            }
            start = at + 1;
        }
    }
    return std::nullopt;
}

}  // namespace

std::optional<OpSchema> parse_op_schema(std::string_view text) {
    const std::size_t opening = text.find('(');
    const auto arguments = opening != none ? split_arguments(text.substr(opening + 1)) : std::nullopt;
    if (!arguments) {
        return std::nullopt;
    }
    const std::string_view name = text.substr(0, text.find_first_of(".("));
    OpSchema schema{.role = role_of(name)};
    if (schema.role == Role::allocates || schema.role == Role::relabels) {
        return schema;
    }
    // Two families change arguments that their schemas do not mark: collectives, and batch normalisation.
    const bool is_collective = name.starts_with("c10d::") && name.ends_with('_');
    const bool is_forward = name.find("backward") == none;
    for (std::size_t position = 0; position < arguments->size(); ++position) {
        const std::string_view argument = (*arguments)[position];
        if (argument.find('!') != none || (is_collective && position == 0)) {
            schema.written.push_back(position);
        } else if (is_forward && (argument.ends_with(" running_mean") || argument.ends_with(" running_var"))) {
            schema.written_in_training.push_back(position);
        } else if (argument.ends_with(" training")) {
            schema.training = position;
        }
    }
    return schema;
}

}  // namespace rwflow::workloads
