// Searches for a schedule that changes a result, and names the two operations at fault.
// See docs/reference/determinism.md.
//
//     const rwflow::Exploration found = rwflow::explore([] {
//         rwflow::Engine engine;
//         return std::to_string(simulate(engine));
//     });
//     INFO(found.report);
//     CHECK(found.deterministic());
#pragma once

#include <cstdint>
#include <functional>
#include <rwflow/detail/fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rwflow {

struct ExploreOptions {
    /// Tries the seeds from 1 to this.
    int runs = 64;
    /// If not empty, the file to which a schedule that changes the result is written.
    std::string save_to{};
};

struct Exploration {
    enum class Verdict : std::uint8_t {
        deterministic,
        schedule_matters,
        unrepeatable,  ///< Runs under one schedule differ.
        no_engine,
        serial_crash,  ///< These two only from `rwflow explore`.
        serial_hang,
    };
    /// An operation, or the code of the host thread between two calls of the engine.
    struct Party {
        std::string name{};      ///< `host` for that thread. For an unnamed operation, its location.
        std::string location{};  ///< `file:line` of the push; for the host, of its last one.
        std::string declared{};  ///< As in `read "a", write "b"`.
    };

    [[nodiscard]] bool deterministic() const noexcept { return verdict == Verdict::deterministic; }

    Verdict verdict = Verdict::deterministic;
    /// How many seeds were tried.
    int runs = 0;
    /// For `schedule_matters`: a value for `run_under` or `RWFLOW_SCHEDULE` that shows the difference.
    std::string schedule{};
    /// The two whose order matters, as the serial run has them. Empty if no pair was found.
    std::vector<Party> pair{};
    std::vector<std::string> warnings{};
    /// All this, for a person.
    std::string report{};
};

/// Calls `program` serially and under each seed, and compares what it returns or throws. The schedules apply to
/// the engines that it makes on the calling thread, and win over their options and `RWFLOW_SCHEDULE`.
/// It must make and destroy them itself, and start from the same state each time.
///
/// @throws std::invalid_argument  if `runs` is below 1.
[[nodiscard]] RWFLOW_API Exploration explore(const std::function<std::string()>& program,
                                             const ExploreOptions& options = {});

/// Calls `program` once in the same way, under a value of `RWFLOW_SCHEDULE`.
/// @throws std::invalid_argument  if that is none; and whatever `program` throws.
RWFLOW_API std::string run_under(std::string_view schedule, const std::function<std::string()>& program);

}  // namespace rwflow
