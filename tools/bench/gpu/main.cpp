// The driver of the `gpu` part of `rwflow bench`: one round of one case on cuda:0. Prints "result " and the figures.
//
//     DRIVER chain|independent|temporaries|overlap COUNT WORKERS ROUND
#include <string>

#include "tools/bench/gpu/cases.hpp"
#include "tools/bench/harness/reply.hpp"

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
    refuse_arguments();
}

std::string answer(const std::vector<std::string>& words) { return result_of(measure(words)); }

}  // namespace
}  // namespace rwflow::bench

int main(int argc, char** argv) { return rwflow::bench::reply({argv, argv + argc}, rwflow::bench::answer); }
