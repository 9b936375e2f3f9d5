#include "tools/commands/run/checksums.hpp"

#include <fmt/format.h>

#include "engine/base/text.hpp"
#include "tools/commands/run/checksum.hpp"
#include "tools/commands/run/stamps.hpp"

namespace rwflow::workloads {
namespace {

constexpr std::uint64_t initial_checksum(Index variable) noexcept { return fold(~std::uint64_t{0}, variable); }

std::uint64_t fold_inputs(const PlannedOp& planned, Index op, const Operands& operands) noexcept {
    std::uint64_t checksum = fold(0, op);
    auto read = operands.read.begin();
    auto changed = operands.changed.begin();
    for (const Index variable : planned.reads) {
        checksum = fold(checksum, planned.writes_to(variable) ? read_stamp(*changed++) : read_stamp(*read++));
    }
    return checksum;
}

}  // namespace

Checksums::Checksums(const Plan& plan) : plan_{plan}, of_ops_(plan.ops.size()) {
    of_variables_.reserve(plan.variables.size());
    for (Index variable = 0; variable < plan.variables.size(); ++variable) {
        of_variables_.push_back(kept(variable, initial_checksum(variable)));
    }
}

std::uint64_t Checksums::kept(Index variable, std::uint64_t checksum) const noexcept {
    return plan_.sizes_bytes.empty() ? checksum : kept_in(plan_.sizes_bytes[variable], checksum);
}

void Checksums::begin(Index op) noexcept {
    std::uint64_t checksum = fold(0, op);
    for (const Index variable : plan_.ops[op].reads) {
        checksum = fold(checksum, of_variables_[variable]);
    }
    of_ops_[op] += checksum;  // Running twice shows, too.
}

void Checksums::end(Index op) noexcept {
    for (const Index variable : plan_.ops[op].writes) {
        of_variables_[variable] = kept(variable, fold(of_ops_[op], variable));
    }
}

void Checksums::begin(Index op, const Operands& operands) noexcept {
    const std::uint64_t inputs = fold_inputs(plan_.ops[op], op, operands);
    of_ops_[op] += inputs;
    std::uint64_t mark = inputs;
    for (const View<std::byte> bytes : operands.created) {
        stamp(bytes, ++mark);
    }
}

void Checksums::end(Index op, const Operands& operands) noexcept {
    const PlannedOp& planned = plan_.ops[op];
    std::uint64_t mark = fold_inputs(planned, op, operands);
    bool undisturbed = mark == of_ops_[op];
    for (const View<std::byte> bytes : operands.created) {
        undisturbed = undisturbed && read_stamp(bytes) == kept_in(bytes.size(), ++mark);
    }
    of_ops_[op] += undisturbed ? 0 : 1;

    auto changed = operands.changed.begin();
    auto created = operands.created.begin();
    for (const Index variable : planned.writes) {
        stamp(planned.reads_from(variable) ? *changed++ : *created++, fold(of_ops_[op], variable));
    }
}

void Checksums::fill_input(Index variable, View<std::byte> bytes) noexcept { stamp(bytes, initial_checksum(variable)); }

std::string Checksums::difference_from_serial() const {
    Checksums serial{plan_};
    for (Index op = 0; op < plan_.ops.size(); ++op) {
        serial.begin(op);
        serial.end(op);
        if (serial.of_ops_[op] != of_ops_[op]) {
            return fmt::format("operation {} read other data", detail::quote(plan_.ops[op].name));
        }
    }
    // Buffers are gone by now. Each of their writers but the first is also a reader, so no order escapes.
    for (Index variable = 0; plan_.sizes_bytes.empty() && variable < plan_.variables.size(); ++variable) {
        if (serial.of_variables_[variable] != of_variables_[variable]) {
            return fmt::format("{} ended with other data", detail::quote(plan_.variables[variable]));
        }
    }
    return {};
}

}  // namespace rwflow::workloads
