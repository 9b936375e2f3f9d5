// What drivers and reports say of several times.
#pragma once

#include <algorithm>
#include <vector>

namespace rwflow::bench {

/// There is at least one sample.
inline double median_of(std::vector<double> samples) {
    std::sort(samples.begin(), samples.end());
    return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

}  // namespace rwflow::bench
