// The result of a search, as CI systems read it.
#pragma once

#include <rwflow/explore.hpp>
#include <string>

namespace rwflow::cli {

/// One suite with one test case. A schedule that matters is a failure; a search that could not judge is an error.
std::string junit_report(const std::string& name, const Exploration& found, const std::string& verdict, double seconds);

}  // namespace rwflow::cli
