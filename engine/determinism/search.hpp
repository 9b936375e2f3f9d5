// The search behind both `rwflow::explore` and `rwflow explore`. They differ only in how they run the program.
#pragma once

#include <functional>
#include <rwflow/explore.hpp>
#include <string>

#include "engine/determinism/session.hpp"

namespace rwflow::detail {

/// Output of any length, of which the start is kept.
class CapturedOutput {
public:
    static constexpr std::size_t kept_bytes = std::size_t{4} << 20;

    void append(std::string_view text);
    bool operator==(const CapturedOutput&) const = default;

    [[nodiscard]] std::string_view start() const noexcept { return start_; }
    [[nodiscard]] std::uint64_t size_bytes() const noexcept { return size_bytes_; }

private:
    std::uint64_t size_bytes_ = 0;
    std::uint64_t digest_ = 0;
    std::string start_;
};

/// What one run of the program gave.
struct Trial {
    enum class Ending : std::uint8_t { finished, crashed, hung };

    [[nodiscard]] bool same_result(const Trial& other) const {
        return status == other.status && output == other.output && errors == other.errors;
    }

    Ending ending = Ending::finished;
    std::string status;  // Printable, such as "exits with status 0".
    bool failed = false;
    CapturedOutput output;
    CapturedOutput errors;   // Stderr, if that is compared.
    std::string last_words;  // The end of stderr, for a report.
    std::string record;
};

struct SearchSubject {
    std::function<Trial(const SchedulePlan& plan)> run;
    /// What a user types to run it under a schedule.
    std::function<std::string(const std::string& schedule)> command;
};

[[nodiscard]] Exploration search_schedules(const SearchSubject& subject, const ExploreOptions& options);

}  // namespace rwflow::detail
