#include "tools/cli/wording.hpp"

#include <array>
#include <span>

#include "tools/cli/concat.hpp"

namespace rwflow::cli {
namespace {

std::string scaled(double value, double step, std::span<const char* const> units) {
    std::size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < units.size(); ++unit) {
        value /= step;
    }
    return concat(fixed(value, value < 9.995 ? 2 : value < 99.95 ? 1 : 0), ' ', units[unit]);
}

}  // namespace

std::string ranges(const std::vector<int>& numbers) {
    std::string text;
    for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
        while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) {
            ++last;
        }
        text.append(first > 0 ? "," : "").append(std::to_string(numbers[first]));
        text += last > first ? '-' + std::to_string(numbers[last]) : "";
    }
    return text;
}

std::string grouped(std::size_t count) {
    std::string digits = std::to_string(count);
    for (std::size_t left = digits.size(); left > 3;) {
        digits.insert(left -= 3, 1, ',');
    }
    return digits;
}

std::string counted(std::size_t count, const std::string& noun) {
    return grouped(count) + ' ' + noun + (count == 1 ? "" : "s");
}

std::string duration_text(double seconds) {
    constexpr std::array units{"ns", "µs", "ms", "s"};
    return seconds < 0.5e-9 ? "0 s" : scaled(seconds * 1e9, 1000, units);
}

std::string size_text(double bytes) {
    constexpr std::array units{"KiB", "MiB", "GiB", "TiB"};
    return bytes < 1024 ? fixed(bytes, 0) + " bytes" : scaled(bytes / 1024, 1024, units);
}

std::string wrapped(const std::string& head, const std::string& text) {
    constexpr std::size_t columns = 100;
    std::string lines = head;
    std::size_t column = head.size();
    std::istringstream words{text};
    for (std::string word; std::getline(words, word, ' ');) {
        if (column > head.size()) {
            const bool fits = column + 1 + word.size() <= columns;
            lines += fits ? std::string{" "} : '\n' + std::string(head.size(), ' ');
            column = fits ? column + 1 : head.size();
        }
        lines += word;
        column += word.size();
    }
    return lines + '\n';
}

}  // namespace rwflow::cli
