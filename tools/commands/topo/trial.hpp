// Tries a description on hwloc in a child process.
//
// hwloc trusts its input: an XML object without `complete_cpuset` crashes version 2.9, "memcache:2 pu:2"
// aborts it, and it needs many seconds for a few thousand siblings. It also gives its reasons only on stderr.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace rwflow::cli {

inline constexpr int max_trial_cpu_seconds = 2;

struct Trial {
    enum class Outcome : std::uint8_t { returned, crashed, too_slow };
    Outcome outcome = Outcome::returned;
    std::string diagnostics;  ///< The start of what hwloc wrote to stderr.
};

/// Throwing counts as returning. Call this while the program has one thread.
/// @throws std::system_error  if no child can be started.
Trial try_in_child(const std::function<void()>& load);

}  // namespace rwflow::cli
