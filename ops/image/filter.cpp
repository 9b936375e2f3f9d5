#include "ops/image/filter.hpp"

#include <algorithm>
#include <cmath>

namespace rwflow::detail {

Filter::Filter(const PixelSpan& source, int size, bool reversed, std::size_t lanes)
    : first((size + lanes - 1) / lanes * lanes) {
    const double step = (source.end - source.begin) / size;
    const double radius = std::max(step, 1.0);
    // In units where source pixel i has its centre at i.
    const auto centre = [&](std::size_t result) {
        const int index = std::min(static_cast<int>(result), size - 1);
        return source.begin + ((reversed ? size - 1 - index : index) + 0.5) * step - 0.5;
    };
    for (std::size_t result = 0; result < first.size(); ++result) {
        first[result] = std::max(static_cast<int>(std::floor(centre(result) - radius)) + 1, 0);
        const int end = std::min(static_cast<int>(std::ceil(centre(result) + radius)), source.count);
        taps = std::max<std::size_t>(taps, end - first[result]);
    }
    weights.resize(first.size() * taps);
    for (std::size_t result = 0; result < first.size(); ++result) {
        first[result] = std::min(first[result], source.count - static_cast<int>(taps));
        const double distance = first[result] - centre(result);
        const auto weight = [&](std::size_t tap) { return std::max(radius - std::abs(distance + tap), 0.0); };
        double sum = 0;
        for (std::size_t tap = 0; tap < taps; ++tap) {
            sum += weight(tap);
        }
        float* out = &weights[result / lanes * lanes * taps + result % lanes];
        for (std::size_t tap = 0; tap < taps; ++tap) {
            out[tap * lanes] = static_cast<float>(weight(tap) / sum);
        }
    }
}

}  // namespace rwflow::detail
