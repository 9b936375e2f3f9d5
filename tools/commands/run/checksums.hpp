// Tells whether a run of a plan saw the same data as serial execution.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rwflow/view.hpp>
#include <string>
#include <vector>

#include "tools/commands/run/plan.hpp"

namespace rwflow::workloads {

/// An operation's buffers: those that it only reads, those that it changes, and those that it writes first.
/// Each list is in the order of the plan's.
struct Operands {
    std::vector<View<const std::byte>> read;
    std::vector<View<std::byte>> changed;
    std::vector<View<std::byte>> created;
};

// Note [Comparing with serial execution]
// An operation folds the checksums of what it reads before it works, and writes its outputs' after. So if it
// starts before an input is complete, or after a later writer has replaced one, its own checksum differs.
// Checksums do not depend on the work, which the serial run therefore leaves out.
// The memory is plain: only the engine orders these reads and writes, and ThreadSanitizer checks that it does.
//
// A buffer's checksum is kept in the buffer. There, an operation also marks its new buffers before it works,
// and looks at all of them again afterwards: no block may have gone to another buffer in the meantime.
class Checksums {
public:
    explicit Checksums(const Plan& plan);

    /// Before and after the work of an operation on bare variables.
    void begin(Index op) noexcept;
    void end(Index op) noexcept;

    /// The same for one on buffers.
    void begin(Index op, const Operands& operands) noexcept;
    void end(Index op, const Operands& operands) noexcept;
    /// Gives an input of the plan the contents that it starts with.
    static void fill_input(Index variable, View<std::byte> bytes) noexcept;

    /// The first difference. Empty if there is none.
    [[nodiscard]] std::string difference_from_serial() const;

private:
    [[nodiscard]] std::uint64_t kept(Index variable, std::uint64_t checksum) const noexcept;

    const Plan& plan_;
    std::vector<std::uint64_t> of_ops_;
    std::vector<std::uint64_t> of_variables_;
};

}  // namespace rwflow::workloads
