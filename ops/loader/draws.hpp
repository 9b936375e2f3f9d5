// A sequence of random numbers that depends on its key alone.
#pragma once

#include <cmath>
#include <numbers>
#include <rwflow/ops/loader.hpp>

#include "ops/random/philox.hpp"

namespace rwflow::detail {

class Draws {
public:
    /// These take the top byte of Philox's stream, which keeps them clear of users' small stream numbers.
    enum class Purpose : std::uint8_t { shuffle = 0xf0, geometry, colour, picture };

    Draws(Purpose purpose, const ops::SampleKey& key) noexcept
        : seed_{key.seed},
          stream_{std::uint64_t{static_cast<std::uint8_t>(purpose)} << 56U ^ key.epoch},
          position_{std::uint64_t{key.index} << 16U} {}

    std::uint32_t word() noexcept {
        if (used_ == words_.size()) {
            words_ = philox(seed_, stream_, position_++);
            used_ = 0;
        }
        return words_[used_++];
    }

    /// Each of [0, count) is equally likely: Lemire's multiplication, with rejection.
    std::uint32_t below(std::uint32_t count) noexcept {
        while (true) {
            const std::uint64_t product = std::uint64_t{word()} * count;
            const auto low = static_cast<std::uint32_t>(product);
            if (low >= count || low >= (0 - count) % count) {
                return static_cast<std::uint32_t>(product >> 32U);
            }
        }
    }

    float uniform(float low, float high) noexcept { return low + (high - low) * unit_float(word()); }
    bool chance(float probability) noexcept { return unit_float(word()) < probability; }
    float normal() noexcept {
        const float radius = std::sqrt(-2 * std::log(1 - unit_float(word())));
        return radius * std::cos(uniform(0, 2 * std::numbers::pi_v<float>));
    }

private:
    std::uint64_t seed_;
    std::uint64_t stream_;
    std::uint64_t position_;
    RandomWords words_{};
    std::size_t used_ = words_.size();
};

}  // namespace rwflow::detail
