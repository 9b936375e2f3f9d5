// The forms of a report.
#pragma once

#include <ostream>
#include <string>

#include "tools/cli/fwd.hpp"
#include "tools/commands/report/verdict.hpp"

namespace rwflow::report {

struct Report {
    const Trace& trace;
    const Analysis& analysis;
    const Verdict& verdict;
};

std::string to_text(const Report& report);
cli::Json to_json(const Report& report);
/// The text of the JSON that page.js reads.
std::string page_json(const Report& report);

/// One page that loads nothing. No text of the user's is in its markup.
void write_page(const Report& report, std::ostream& out);
inline constexpr std::size_t max_page_ops = 5'000'000;

void write_graphviz(const Report& report, std::ostream& out);
inline constexpr std::size_t max_graphviz_ops = 2'000;

}  // namespace rwflow::report
