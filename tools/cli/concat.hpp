// Builds messages and reports.
//
//     concat("task ", detail::quote(id), " ran for ", fixed(seconds, 3), " s");
#pragma once

#include <iomanip>
#include <sstream>
#include <string>

namespace rwflow::cli {

template <class... Parts>
std::string concat(const Parts&... parts) {
    std::ostringstream text;
    (text << ... << parts);
    return text.str();
}

inline std::string fixed(double value, int decimals) { return concat(std::fixed, std::setprecision(decimals), value); }

}  // namespace rwflow::cli
