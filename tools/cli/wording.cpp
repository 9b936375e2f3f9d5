#include "tools/cli/wording.hpp"

#include <sstream>

namespace rwflow::cli {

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

// With fmt 9's `group_digits`, g++ 12 warns of an overflow that cannot happen.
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
