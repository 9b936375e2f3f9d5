// The driver of the `gpu` part of `rwflow bench`: one round of one case on cuda:0. Prints "result " and the figures.
//
//     DRIVER chain|independent|temporaries|overlap COUNT WORKERS ROUND
#include <iostream>
#include <string>

#include "tools/bench/gpu/cases.hpp"

namespace rwflow::bench {
namespace {

constexpr std::size_t independent_words = 256;

std::vector<double> measure(const std::vector<std::string>& words) {
    if (words.size() == 5) {
        const std::string& name = words[1];
        const GpuSettings settings{std::stoull(words[2]), std::stoi(words[3]), std::stoi(words[4])};
        if (name == "chain" || name == "independent") {
            return measure_launches(name == "chain" ? 1 : independent_words, settings);
        }
        if (name == "temporaries") {
            return measure_temporaries(settings);
        }
        if (name == "overlap") {
            return measure_overlap(settings);
        }
    }
    throw std::invalid_argument{"this program is a part of \"rwflow bench\". Run that instead."};
}

}  // namespace
}  // namespace rwflow::bench

int main(int argc, char** argv) {
    try {
        const std::vector<double> figures = rwflow::bench::measure({argv, argv + argc});
        std::cout << "result";
        for (const double figure : figures) {
            std::cout << ' ' << figure;
        }
        std::cout << '\n';
        return 0;
    } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
