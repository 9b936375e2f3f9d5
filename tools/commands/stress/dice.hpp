// The random numbers and shapes of one program. They are the same on every machine.
#pragma once

#include <algorithm>

#include "tools/commands/stress/program.hpp"

namespace rwflow::stress {

class Dice {
public:
    explicit Dice(std::uint64_t key) noexcept : key_{key} {}

    std::uint64_t draw() noexcept { return fold(key_, draws_++); }
    unsigned below(unsigned count) noexcept { return static_cast<unsigned>((draw() >> 32U) * count >> 32U); }
    std::uint8_t small(unsigned count) noexcept { return static_cast<std::uint8_t>(below(count)); }
    bool one_in(unsigned count) noexcept { return below(count) == 0; }

    /// From now on, no shape spans more cells, and no box of a grid has more. `only_ranges` spares grids.
    void limit_shapes(unsigned cells, bool only_ranges) noexcept {
        widest_ = cells;
        only_ranges_ = only_ranges;
    }
    [[nodiscard]] unsigned widest() const noexcept { return widest_; }

    Patch anywhere(Patch shape) noexcept {
        shape.first = small(cells_per_buffer - shape.span() + 1);
        return shape;
    }

    Patch new_range() noexcept {
        return anywhere({.count = static_cast<std::uint8_t>(1 + below(widest_ >> below(4)))});
    }

    Patch new_shape() noexcept {
        Patch shape = any_size_of_shape();
        while (shape.span() > widest_ || (only_ranges_ && shape.is_box())) {
            shape = any_size_of_shape();
        }
        return shape;
    }

    /// A box of a grid of 8 by 8 or of 4 by 4 by 4, and then that box with a halo of 0 or 1.
    std::array<Patch, 2> new_tile() noexcept {
        std::array<Patch, 2> boxes = any_size_of_tile();
        while (static_cast<unsigned>(std::popcount(boxes[1].cells())) > widest_) {
            boxes = any_size_of_tile();
        }
        return boxes;
    }

private:
    // A range, a box of a grid of 8 by 8 or of 4 by 4 by 4, or one whose strides are related to no other's.
    Patch any_size_of_shape() noexcept {
        const auto up_to = [&](unsigned most) { return static_cast<std::uint8_t>(1 + below(most)); };
        switch (below(5)) {
            case 0:
                return anywhere({.count = up_to(4), .axes = {{{8, up_to(8)}}}});
            case 1:
                return anywhere({.count = up_to(3), .axes = {{{4, up_to(4)}, {16, up_to(4)}}}});
            case 2: {
                Patch shape{.count = up_to(3)};
                for (Patch::Axis& axis : shape.axes) {
                    const unsigned span = shape.span();
                    const unsigned stride = span + below(6);
                    const unsigned most = std::min(5U, 1 + (cells_per_buffer - span) / stride);
                    axis = {static_cast<std::uint8_t>(stride), up_to(most)};
                }
                return anywhere(shape);
            }
            default:
                return new_range();
        }
    }

    std::array<Patch, 2> any_size_of_tile() noexcept {
        const unsigned rank = 2 + below(2);
        const unsigned side = rank == 2 ? 8 : 4;
        const unsigned halo = one_in(4) ? 0 : 1;
        std::array<Patch, 2> boxes;
        for (unsigned axis = 0, stride = 1; axis < rank; ++axis, stride *= side) {
            const unsigned first = below(side);
            const unsigned end = first + 1 + below(side - first);
            for (unsigned index = 0; index < boxes.size(); ++index) {
                Patch& box = boxes[index];
                const unsigned from = first - std::min(first, index * halo);
                const auto count = static_cast<std::uint8_t>(std::min(side, end + index * halo) - from);
                box.first = static_cast<std::uint8_t>(box.first + from * stride);
                if (axis == 0) {
                    box.count = count;
                } else {
                    box.axes[axis - 1] = {static_cast<std::uint8_t>(stride), count};
                }
            }
        }
        return boxes;
    }

    std::uint64_t key_;
    std::uint64_t draws_ = 0;
    unsigned widest_ = cells_per_buffer;
    bool only_ranges_ = false;
};

}  // namespace rwflow::stress
