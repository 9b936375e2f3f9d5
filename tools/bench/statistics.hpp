// What the reports say of the samples of one measurement. There is at least one.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace rwflow::bench {

inline double median_of(std::vector<double> samples) {
    std::sort(samples.begin(), samples.end());
    return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

/// Half of the range, as a fraction of the median.
inline double spread_of(const std::vector<double>& samples) {
    const auto [least, most] = std::minmax_element(samples.begin(), samples.end());
    return (*most - *least) / 2 / median_of(samples);
}

inline std::string describe_rounds(int rounds) {
    return "the median of " + std::to_string(rounds) + (rounds == 1 ? " round" : " rounds ± half of their range");
}

}  // namespace rwflow::bench
