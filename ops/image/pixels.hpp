// A picture as the kernels take it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace rwflow::detail {

/// A stretch of one axis: the pixels [first, first + count), of which [begin, end) is wanted, counted from `first`.
/// A reduced decoding makes those two fractional.
struct PixelSpan {
    int first = 0;
    int count = 0;
    double begin = 0;
    double end = 0;

    static PixelSpan whole(int count) { return {0, count, 0, static_cast<double>(count)}; }
};

/// Four bytes a pixel: red, green, blue and one that is unused.
class Pixels {
public:
    /// A kernel may load so many pixels beyond a row, if it ignores them: two of the widest vectors that there are.
    static constexpr std::size_t slack = 128;

    /// Uninitialised.
    Pixels(int width, int height)
        : x{PixelSpan::whole(width)},
          y{PixelSpan::whole(height)},
          stride_{static_cast<std::size_t>(width)},
          data_{std::make_unique_for_overwrite<std::uint32_t[]>(stride_ * height + slack)} {}

    /// Starts at column `x.first`.
    [[nodiscard]] std::uint32_t* row(int index) noexcept { return &data_[stride_ * (y.first + index) + x.first]; }
    [[nodiscard]] const std::uint32_t* row(int index) const noexcept {
        return &data_[stride_ * (y.first + index) + x.first];
    }

    PixelSpan x;
    PixelSpan y;

private:
    std::size_t stride_;
    std::unique_ptr<std::uint32_t[]> data_;
};

}  // namespace rwflow::detail
