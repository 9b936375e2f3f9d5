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
