#include "tools/commands/augment/tally.hpp"

#include <bit>
#include <span>

#include "ops/image/box_rows.hpp"

namespace rwflow::augment {

void Tally::add(Storage& storage, const ops::Batch& batch) {
    // A prime, so that the samples drift through every column and channel.
    constexpr std::size_t pixel_stride = 1021;
    const auto mix = [this](std::span<const float> values, std::size_t stride) {
        for (std::size_t at = 0; at < values.size(); at += stride) {
            digest = (digest ^ std::bit_cast<std::uint32_t>(values[at])) * 0x100000001b3;
        }
    };
    images += batch.samples.size();
    const HostGuard<float> pixels = storage.host_read(batch.arrays[0].buffer<float>());
    mix(pixels, pixel_stride);
    if (batch.arrays.size() > 2) {
        const HostGuard<float> rows = storage.host_read(batch.arrays[2].buffer<float>());
        mix(rows, 1);
        for (std::size_t label = detail::box_floats - 1; label < rows.size(); label += detail::box_floats) {
            boxes += rows[label] >= 0 ? 1 : 0;
        }
    }
}

}  // namespace rwflow::augment
