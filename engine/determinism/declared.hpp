// What an operation has declared, as text for schedules and reports.
//
// Note [Addresses in a record]
// An access to all of a wrap, such as a slice of a NumPy array, differs from another only in its addresses. These
// change from run to run. So only the record of `serial` has them, as ` @[FIRST LAST]`. A replay ignores them, and a
// report turns them into offsets within the stretches of memory that the run has used.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "engine/determinism/script.hpp"
#include "engine/extension.hpp"

namespace rwflow::detail {

[[nodiscard]] std::string list_accesses(const Operation& operation, bool with_addresses);
[[nodiscard]] std::string without_addresses(std::string_view accesses);
/// Unnamed variables are numbered as they are made, which may depend on the order.
[[nodiscard]] std::string without_numbers(std::string_view accesses);

/// The wraps of one run. Those that overlap or touch are one stretch.
class WrappedMemory {
public:
    explicit WrappedMemory(const Script& run);

    /// The accesses of one of the run's events, with offsets for their addresses. Stretches are numbered as they come.
    [[nodiscard]] std::string with_offsets(std::string_view accesses);

private:
    std::map<std::uint64_t, int> numbers_;  // By a stretch's first address. 0 until it has been shown.
    int shown_ = 0;
};

}  // namespace rwflow::detail
