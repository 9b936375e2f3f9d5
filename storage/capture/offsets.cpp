// Note [Packing]
// The best packing is NP-hard to find. A round fills the addresses from the bottom: it takes the lowest stretch of
// time, and puts there the heaviest block that fits inside, counting one as heavier for each edge that lies flush.
// If none fits, the stretch is given up as far as its lower neighbour. The weights start as the blocks' lifetimes.
// After each round, the blocks that were live where the packing came out too high grow heavier, so that the next round
// serves those times first. A round that is clearly worse than the last is undone.
#include "storage/capture/offsets.hpp"

#include <algorithm>
#include <cstdint>
#include <map>
#include <random>
#include <set>
#include <tuple>
#include <utility>

namespace rwflow::detail {
namespace {

/// The search ends once it is so near to the peak, or has looked at so many blocks (a nanosecond or two each).
constexpr double good_enough = 1.02;
constexpr double most_looks = 2e8;
constexpr int most_rounds = 2000;
/// What a flush edge multiplies a weight by; the most by which one round raises a weight; and the largest share by
/// which a round may be worse than the last and still be built on.
constexpr double flush_factor = 3;
constexpr double largest_raise = 0.25;
constexpr double largest_setback = 0.2;

/// Gives each block the smallest gap that holds it when it begins. Its time is n log n, whatever the input.
Offsets best_fit(std::span<const Interval> intervals) {
    std::vector<std::tuple<std::size_t, bool, std::size_t>> events;
    for (std::size_t index = 0; index < intervals.size(); ++index) {
        events.emplace_back(intervals[index].begin, true, index);
        events.emplace_back(intervals[index].end, false, index);
    }
    std::ranges::sort(events);
    Offsets result{std::vector<std::size_t>(intervals.size())};
    std::map<std::size_t, std::size_t> gaps;  // Sizes by offset.
    std::set<std::pair<std::size_t, std::size_t>> by_size;
    const auto add = [&](std::size_t offset, std::size_t size) {
        if (size != 0) {
            gaps.emplace(offset, size);
            by_size.emplace(size, offset);
        }
    };
    const auto take = [&](auto gap) {
        const auto [offset, size] = *gap;
        by_size.erase({size, offset});
        gaps.erase(gap);
        return size;
    };
    add(0, SIZE_MAX);
    for (const auto& [time, begins, index] : events) {
        std::size_t size = intervals[index].size_bytes;
        if (begins) {
            const std::size_t offset = result.offsets_bytes[index] = by_size.lower_bound({size, 0})->second;
            add(offset + size, take(gaps.find(offset)) - size);
            result.size_bytes = std::max(result.size_bytes, offset + size);
            continue;
        }
        std::size_t offset = result.offsets_bytes[index];
        if (const auto above = gaps.find(offset + size); above != gaps.end()) {
            size += take(above);
        }
        if (auto below = gaps.lower_bound(offset);
            below != gaps.begin() && (--below, below->first + below->second == offset)) {
            offset = below->first;
            size += take(below);
        }
        add(offset, size);
    }
    return result;
}

class Packer {
public:
    /// Times are replaced by their ranks.
    explicit Packer(std::span<const Interval> intervals) : weights_(intervals.size()) {
        std::vector<std::size_t> times;
        for (const Interval& each : intervals) {
            times.insert(times.end(), {each.begin, each.end});
        }
        std::ranges::sort(times);
        times.erase(std::unique(times.begin(), times.end()), times.end());
        const auto rank = [&](std::size_t time) {
            return static_cast<std::uint32_t>(std::ranges::lower_bound(times, time) - times.begin());
        };
        for (const Interval& each : intervals) {
            const Block block{rank(each.begin), rank(each.end), static_cast<std::uint32_t>(blocks_.size())};
            weights_[block.index] = block.end - block.begin;
            blocks_.push_back(block);
            sizes_.push_back(each.size_bytes);
        }
        times_ = static_cast<std::uint32_t>(times.size() - 1);
    }

    /// Returns false if that would take the count of looks beyond the limit.
    bool pack(Offsets& result, double limit) {
        std::ranges::sort(blocks_, {}, [&](const Block& block) {
            return std::pair{-weights_[block.index], block.index};
        });
        std::vector<Block> left = blocks_;
        std::vector<Level> levels{{0, times_, 0}};
        result.size_bytes = 0;
        while (!left.empty()) {
            const auto lowest = std::ranges::min_element(levels, {}, &Level::height);
            const Level level = *lowest;
            const auto chosen = choose(left, levels, lowest);
            looks_ += static_cast<double>(2 * levels.size() + left.size());
            if (looks_ > limit) {
                return false;
            }
            if (chosen == left.end()) {
                lowest->height = std::min(lowest != levels.begin() ? lowest[-1].height : SIZE_MAX,
                                          lowest + 1 != levels.end() ? lowest[1].height : SIZE_MAX);
            } else {
                const std::size_t top = level.height + sizes_[chosen->index];
                result.offsets_bytes[chosen->index] = level.height;
                result.size_bytes = std::max(result.size_bytes, top);
                lowest->begin = chosen->end;
                levels.insert(lowest, {{level.begin, chosen->begin, level.height}, {chosen->begin, chosen->end, top}});
                left.erase(chosen);
            }
            tidy(levels);
        }
        return true;
    }

    /// Changes the weights for the next round. `wanted_bytes` is the height that no packing should pass.
    void learn(const Offsets& latest, std::size_t peak, std::size_t wanted_bytes) {
        double excess = 0;  // Unlike the height, it shows progress at one time while another is still too high.
        for (std::size_t index = 0; index < sizes_.size(); ++index) {
            const auto above = static_cast<double>(std::max(latest.offsets_bytes[index] + sizes_[index], peak) - peak);
            excess += above * above;
        }
        if (kept_weights_.empty() || excess <= kept_excess_ * (1 + largest_setback * random_share())) {
            kept_excess_ = excess;
            kept_ = latest;
            kept_weights_ = weights_;
        }
        weights_ = kept_weights_;
        std::vector<int> too_high(times_ + 1);  // First the changes, and in the end the count of such times before.
        for (const Block& block : blocks_) {
            if (kept_.offsets_bytes[block.index] + sizes_[block.index] > wanted_bytes) {
                ++too_high[block.begin];
                --too_high[block.end];
            }
        }
        for (int depth = 0, count = 0; int& each : too_high) {
            depth += std::exchange(each, count);
            count += depth > 0 ? 1 : 0;
        }
        for (const Block& block : blocks_) {
            if (too_high[block.end] != too_high[block.begin]) {
                weights_[block.index] *= 1 + largest_raise * random_share();
            }
        }
    }

private:
    struct Block {
        std::uint32_t begin;
        std::uint32_t end;
        std::uint32_t index;
    };
    /// A stretch of time that is filled to one height.
    struct Level {
        std::uint32_t begin;
        std::uint32_t end;
        std::size_t height;
    };

    double random_share() { return static_cast<double>(random_() % 1024) / 1024; }

    // `left` is by falling weight.
    std::vector<Block>::iterator choose(std::vector<Block>& left, const std::vector<Level>& levels,
                                        std::vector<Level>::const_iterator level) const noexcept {
        constexpr double most_gain = flush_factor * flush_factor * flush_factor * flush_factor;
        const std::size_t before = level != levels.begin() ? level[-1].height : 0;
        const std::size_t after = level + 1 != levels.end() ? level[1].height : 0;
        auto chosen = left.end();
        double heaviest = 0;
        for (auto block = left.begin(); block != left.end(); ++block) {
            if (block->begin < level->begin || block->end > level->end) {
                continue;
            }
            double weight = weights_[block->index];
            if (weight * most_gain <= heaviest) {
                break;
            }
            const std::size_t top = level->height + sizes_[block->index];
            const auto gain = [&](std::size_t beside) { return flush_factor * (beside == top ? flush_factor : 1); };
            weight *= (block->begin == level->begin ? gain(before) : 1) * (block->end == level->end ? gain(after) : 1);
            if (weight > heaviest) {
                heaviest = weight;
                chosen = block;
            }
        }
        return chosen;
    }

    static void tidy(std::vector<Level>& levels) noexcept {
        std::size_t kept = 0;
        for (const Level& level : levels) {
            if (kept != 0 && levels[kept - 1].height == level.height && level.begin != level.end) {
                levels[kept - 1].end = level.end;
            } else if (level.begin != level.end) {
                levels[kept++] = level;
            }
        }
        levels.resize(kept);
    }

    std::vector<Block> blocks_;
    std::vector<std::size_t> sizes_;
    std::vector<double> weights_;
    Offsets kept_;  // The last packing that was built on, and its weights.
    std::vector<double> kept_weights_;
    double kept_excess_ = 0;
    std::uint32_t times_ = 0;
    double looks_ = 0;
    std::minstd_rand random_;  // NOLINT(cert-msc*): the same input must give the same plan.
};

}  // namespace

std::size_t peak_bytes(std::span<const Interval> intervals) {
    std::vector<std::tuple<std::size_t, bool, std::size_t>> events;
    for (const Interval& each : intervals) {
        events.emplace_back(each.begin, true, each.size_bytes);
        events.emplace_back(each.end, false, each.size_bytes);
    }
    std::ranges::sort(events);
    std::size_t live = 0;
    std::size_t peak = 0;
    for (const auto& [time, begins, size] : events) {
        live = begins ? live + size : live - size;
        peak = std::max(peak, live);
    }
    return peak;
}

Offsets choose_offsets(std::span<const Interval> intervals, double effort) {
    Offsets best = best_fit(intervals);
    const std::size_t peak = peak_bytes(intervals);
    const auto is_good = [&] {
        return static_cast<double>(best.size_bytes) <= good_enough * static_cast<double>(peak);
    };
    if (is_good()) {
        return best;
    }
    Packer packer{intervals};
    Offsets packing = best;
    for (int round = 0; round < most_rounds && !is_good() && packer.pack(packing, effort * most_looks); ++round) {
        if (packing.size_bytes < best.size_bytes) {
            best = packing;
        }
        packer.learn(packing, peak, peak + (best.size_bytes - peak) / 10 * 9);
    }
    return best;
}

}  // namespace rwflow::detail
