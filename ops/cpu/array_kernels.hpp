// The array kernels on the CPU. Idle workers share large work.
#pragma once

#include <span>
#include <vector>

#include "ops/array/fold.hpp"
#include "ops/array/map.hpp"
#include "ops/random/draw.hpp"

namespace rwflow::detail::arrays {

void compute(const Map& map);
void compute(const Fold& fold);
void compute(const Draw& draw);

/// The rows that a mask keeps.
class Selection {
public:
    /// Borrows the flags.
    explicit Selection(std::span<const std::uint8_t> flags);

    [[nodiscard]] std::size_t kept() const noexcept { return offsets_.back(); }
    void compact(const std::byte* in, std::byte* out, std::size_t row_bytes) const;

private:
    std::span<const std::uint8_t> flags_;
    std::vector<std::size_t> offsets_;  // How many are kept before each chunk, and in all.
};

}  // namespace rwflow::detail::arrays
