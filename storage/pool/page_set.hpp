// A set of page numbers, as a bitmap. Ranges are half-open, and must lie within what `grow` was given.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace rwflow::detail {

class PageSet {
public:
    void grow(std::size_t pages);
    /// Returns how many pages that changed.
    std::size_t assign(std::size_t first, std::size_t end, bool member) noexcept;
    /// The lowest page of the range that is in the set, or that is not; `end` if there is none.
    [[nodiscard]] std::size_t find(std::size_t first, std::size_t end, bool member) const noexcept;

private:
    std::vector<std::uint64_t> words_;
};

}  // namespace rwflow::detail
