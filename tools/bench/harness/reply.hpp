// How a driver answers `rwflow bench`.
#pragma once

#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

namespace rwflow::bench {

[[noreturn]] inline void refuse_arguments() {
    throw std::invalid_argument{"this program is a part of \"rwflow bench\". Run that instead."};
}

inline void require_serial_result(bool holds) {
    if (!holds) {
        throw std::runtime_error{"its results differ from those of a plain loop"};
    }
}

/// A result that consists of these numbers.
inline std::string result_of(const std::vector<double>& figures) {
    std::string result;
    for (const double figure : figures) {
        result.append(result.empty() ? "" : " ").append(std::to_string(figure));
    }
    return result;
}

/// Prints "result " and the answer to the command line `words`, or the error. Returns the exit status.
inline int reply(const std::vector<std::string>& words, std::string (*answer)(const std::vector<std::string>&)) {
    try {
        const std::string result = answer(words);
        std::cout << "result " << result << '\n';
        return 0;
    } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}

}  // namespace rwflow::bench
