#include "tools/cli/progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <string_view>
#include <utility>

namespace rwflow::cli {
namespace {

constexpr std::chrono::milliseconds first_draw_delay{300};
constexpr std::size_t bar_columns = 30;
constexpr const char* wipe_line = "\r\x1b[K";

bool stderr_is_terminal() {
    const char* kind = std::getenv("TERM");
    return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view{kind} != "dumb");
}

std::size_t terminal_columns() {
    constexpr std::size_t usual = 80;
    winsize size{};
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : usual;
}

}  // namespace

Progress::Progress(std::string label)
    : label_{std::move(label)},
      visible_{stderr_is_terminal()},
      next_draw_{std::chrono::steady_clock::now() + first_draw_delay} {}

Progress::~Progress() {
    if (drawn_) {
        std::cerr << wipe_line;
    }
}

void Progress::show(double done, double total) {
    if (!due()) {
        return;
    }
    next_draw_ = std::chrono::steady_clock::now() + interval / 2;
    const double fraction = total > 0 ? std::clamp(done / total, 0.0, 1.0) : 0.0;
    const auto filled = static_cast<std::size_t>(fraction * bar_columns);
    std::string line = label_ + " [" + std::string(filled, '#') + std::string(bar_columns - filled, '.') + "] " +
                       std::to_string(static_cast<int>(fraction * 100)) + "%";
    line.resize(std::min(line.size(), terminal_columns() - 1));  // A wrapped line could not be wiped.
    std::cerr << wipe_line + line;
    drawn_ = true;
}

}  // namespace rwflow::cli
