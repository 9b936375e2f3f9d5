// Note [Rendering]
// A pixel is one 32-bit lane, so one permutation fetches a tap for a whole vector of results. Each source row is
// resampled across once, into a ring of planar rows that stays in the cache. A result row is then summed down that
// ring, recoloured and normalised in registers, and written once.
#include "ops/image/render.hpp"

#include <algorithm>
#include <bit>

#include "ops/image/checks.hpp"
#include "ops/image/filter.hpp"

// The kernel keeps arrays of vectors, which need a size that the compiler knows.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/image/render.cpp"
#include <hwy/aligned_allocator.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rwflow::detail::HWY_NAMESPACE {

static_assert(std::endian::native == std::endian::little, "red is taken to be the low byte of a pixel");

namespace hn = hwy::HWY_NAMESPACE;
using FloatTag = hn::ScalableTag<float>;
using WordTag = hn::ScalableTag<std::int32_t>;
using Floats = hn::Vec<FloatTag>;
using Words = hn::Vec<WordTag>;
constexpr FloatTag floats;
constexpr WordTag words;
constexpr std::size_t lanes = hn::MaxLanes(floats);
constexpr std::size_t max_ring_bytes = std::size_t{1} << 30;
static_assert(2 * lanes <= Pixels::slack);

/// Green is 256 times too large, and blue 65,536 times: the colour matrix makes up for that, which saves two shifts.
struct Sums {
    Floats red, green, blue;

    HWY_INLINE void add(Words pixels, Floats weight) {
        red = hn::MulAdd(hn::ConvertTo(floats, hn::And(pixels, hn::Set(words, 0xff))), weight, red);
        green = hn::MulAdd(hn::ConvertTo(floats, hn::And(pixels, hn::Set(words, 0xff00))), weight, green);
        blue = hn::MulAdd(hn::ConvertTo(floats, hn::And(pixels, hn::Set(words, 0xff0000))), weight, blue);
    }
};

/// Writes a vector of red, green and blue for each group of results.
HWY_NOINLINE void resample_row(const std::int32_t* row, const Filter& filter, float* HWY_RESTRICT out) {
    const std::size_t taps = filter.taps;
    const float* weights = filter.weights.data();
    const std::int32_t* const end = filter.first.data() + filter.first.size();
    for (const std::int32_t* first = filter.first.data(); first != end; first += lanes) {
        const std::int32_t low = std::min(first[0], first[lanes - 1]);
        const auto reach = static_cast<std::size_t>(std::abs(first[0] - first[lanes - 1]));
        const Words offsets = hn::Sub(hn::LoadU(words, first), hn::Set(words, low));
        const auto table = hn::IndicesFromVec(words, hn::And(offsets, hn::Set(words, lanes - 1)));
        const std::int32_t* from = row + low;
        Sums sums{hn::Zero(floats), hn::Zero(floats), hn::Zero(floats)};
        if (reach < lanes) {
            for (std::size_t tap = 0; tap < taps; ++tap, weights += lanes) {
                sums.add(hn::TableLookupLanes(hn::LoadU(words, from + tap), table), hn::LoadU(floats, weights));
            }
        } else if (reach < 2 * lanes) {
            const auto near = hn::Lt(offsets, hn::Set(words, lanes));
            for (std::size_t tap = 0; tap < taps; ++tap, weights += lanes) {
                sums.add(hn::IfThenElse(near, hn::TableLookupLanes(hn::LoadU(words, from + tap), table),
                                        hn::TableLookupLanes(hn::LoadU(words, from + tap + lanes), table)),
                         hn::LoadU(floats, weights));
            }
        } else {
            for (std::size_t tap = 0; tap < taps; ++tap, weights += lanes) {
                sums.add(hn::GatherIndex(words, from + tap, offsets), hn::LoadU(floats, weights));
            }
        }
        hn::Store(sums.red, floats, out);
        hn::Store(sums.green, floats, out + lanes);
        hn::Store(sums.blue, floats, out + 2 * lanes);
        out += 3 * lanes;
    }
}

HWY_NOINLINE void finish_row(std::span<const float* const> rows, const float* weights, const Rendering& rendering,
                             float* HWY_RESTRICT out, std::size_t plane_stride) {
    Floats matrix[3][4];
    Floats mean[3];
    Floats scale[3];
    for (std::size_t channel = 0; channel < 3; ++channel) {
        constexpr std::array<float, 4> shifts{1, 0x1p-8F, 0x1p-16F, 1};
        for (std::size_t column = 0; column < 4; ++column) {
            matrix[channel][column] = hn::Set(floats, rendering.colour[channel][column] * shifts[column]);
        }
        mean[channel] = hn::Set(floats, rendering.mean[channel]);
        scale[channel] = hn::Set(floats, rendering.scale[channel]);
    }
    const auto width = static_cast<std::size_t>(rendering.size.width);
    for (std::size_t x = 0; x < width; x += lanes) {
        Sums sums{hn::Zero(floats), hn::Zero(floats), hn::Zero(floats)};
        for (std::size_t tap = 0; tap < rows.size(); ++tap) {
            const Floats weight = hn::Set(floats, weights[tap]);
            const float* group = rows[tap] + 3 * x;
            sums.red = hn::MulAdd(hn::Load(floats, group), weight, sums.red);
            sums.green = hn::MulAdd(hn::Load(floats, group + lanes), weight, sums.green);
            sums.blue = hn::MulAdd(hn::Load(floats, group + 2 * lanes), weight, sums.blue);
        }
        for (std::size_t channel = 0; channel < 3; ++channel) {
            const Floats* mix = matrix[channel];
            Floats value = hn::MulAdd(sums.red, mix[0], mix[3]);
            value = hn::MulAdd(sums.blue, mix[2], hn::MulAdd(sums.green, mix[1], value));
            value = hn::Min(hn::Max(value, hn::Zero(floats)), hn::Set(floats, 255));
            value = hn::Mul(hn::Sub(value, mean[channel]), scale[channel]);
            float* to = out + channel * plane_stride + x;
            if (x + lanes <= width) {
                hn::StoreU(value, floats, to);
            } else {
                std::array<float, lanes> rest{};
                hn::StoreU(value, floats, rest.data());
                std::copy_n(rest.begin(), width - x, to);
            }
        }
    }
}

// See Note [Rendering].
void render_rows(const Pixels& source, const Rendering& rendering, const Planes& out) {
    const Filter across{source.x, rendering.size.width, rendering.mirror, lanes};
    const Filter down{source.y, rendering.size.height, false, 1};
    const std::size_t row_floats = 3 * across.first.size();
    if (down.taps * row_floats * sizeof(float) > max_ring_bytes) {
        throw std::invalid_argument{"cannot resize " + size_text({source.x.count, source.y.count}) + " to " +
                                    size_text(rendering.size) + " at once. Change the height first."};
    }
    const auto ring = hwy::AllocateAligned<float>(down.taps * row_floats);
    if (ring == nullptr) {
        throw std::bad_alloc{};
    }
    std::vector<const float*> rows(down.taps);
    const auto taps = static_cast<int>(down.taps);
    int next = 0;  // The first source row that the ring has not had.
    for (std::size_t y = 0; y < down.first.size(); ++y) {
        const int first = down.first[y];
        for (next = std::max(next, first); next < first + taps; ++next) {
            resample_row(reinterpret_cast<const std::int32_t*>(source.row(next)), across,
                         &ring[next % taps * row_floats]);
        }
        for (int tap = 0; tap < taps; ++tap) {
            rows[tap] = &ring[(first + tap) % taps * row_floats];
        }
        finish_row(rows, &down.weights[y * down.taps], rendering, out.data + y * out.row_stride, out.plane_stride);
    }
}

ops::Rgb average(const Pixels& source) {
    std::array<double, 3> totals{};
    const auto width = static_cast<std::size_t>(source.x.count);
    const Words byte = hn::Set(words, 0xff);
    for (int y = 0; y < source.y.count; ++y) {
        const auto* row = reinterpret_cast<const std::int32_t*>(source.row(y));
        Words sums[3] = {hn::Zero(words), hn::Zero(words), hn::Zero(words)};
        for (std::size_t x = 0; x < width; x += lanes) {
            Words pixels = hn::LoadU(words, row + x);
            if (x + lanes > width) {
                pixels = hn::IfThenElseZero(hn::FirstN(words, width - x), pixels);
            }
            sums[0] = hn::Add(sums[0], hn::And(pixels, byte));
            sums[1] = hn::Add(sums[1], hn::And(hn::ShiftRight<8>(pixels), byte));
            sums[2] = hn::Add(sums[2], hn::And(hn::ShiftRight<16>(pixels), byte));
        }
        for (std::size_t channel = 0; channel < 3; ++channel) {
            totals[channel] += hn::GetLane(hn::SumOfLanes(words, sums[channel]));
        }
    }
    const double count = static_cast<double>(width) * source.y.count;
    return {static_cast<float>(totals[0] / count), static_cast<float>(totals[1] / count),
            static_cast<float>(totals[2] / count)};
}

}  // namespace rwflow::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rwflow::detail {

HWY_EXPORT(render_rows);
HWY_EXPORT(average);

void render(const Pixels& source, const Rendering& rendering, const Planes& out) {
    HWY_DYNAMIC_DISPATCH(render_rows)(source, rendering, out);
}

ops::Rgb mean_colour(const Pixels& source) { return HWY_DYNAMIC_DISPATCH(average)(source); }

}  // namespace rwflow::detail
#endif
