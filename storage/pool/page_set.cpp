#include "storage/pool/page_set.hpp"

#include <algorithm>
#include <bit>

namespace rwflow::detail {

constexpr std::uint64_t all_bits = ~std::uint64_t{0};

void PageSet::grow(std::size_t pages) { words_.resize(std::max(words_.size(), (pages + 63) / 64)); }

std::size_t PageSet::assign(std::size_t first, std::size_t end, bool member) noexcept {
    std::size_t changed = 0;
    while (first < end) {
        const std::size_t count = std::min(64 - first % 64, end - first);
        std::uint64_t& word = words_[first / 64];
        const std::uint64_t flips = (member ? ~word : word) & ((all_bits >> (64 - count)) << (first % 64));
        word ^= flips;
        changed += static_cast<std::size_t>(std::popcount(flips));
        first += count;
    }
    return changed;
}

std::size_t PageSet::find(std::size_t first, std::size_t end, bool member) const noexcept {
    const std::uint64_t invert = member ? 0 : all_bits;
    for (; first < end; first = (first | 63) + 1) {
        if (const std::uint64_t found = (words_[first / 64] ^ invert) >> (first % 64); found != 0) {
            return std::min(end, first + static_cast<std::size_t>(std::countr_zero(found)));
        }
    }
    return end;
}

}  // namespace rwflow::detail
