#include "storage/checked/overlaps.hpp"

#include <algorithm>
#include <cstring>

namespace rwflow::detail {
namespace {

// Outside the buffer. Unlike zero, it is seldom what a stray write leaves.
constexpr std::byte outside_pattern{0xa5};

// Other operations may be writing these bytes. Only a body that strays sees the copy, and it would race with them too.
[[gnu::no_sanitize("thread")]] void copy_neighbours(std::byte* to, const volatile std::byte* from,
                                                    std::size_t size_bytes) noexcept {
    for (std::size_t index = 0; index < size_bytes; ++index) {
        to[index] = from[index];
    }
}

std::span<std::byte> margin_before(const Window& window) noexcept { return {window.pages.data(), window.bytes.data()}; }

std::span<std::byte> margin_after(const Window& window) noexcept {
    return window.pages.subspan(margin_before(window).size() + window.bytes.size());
}

}  // namespace

std::vector<Overlap> find_overlaps(const Staging& staging, std::span<const BufferUse> uses) {
    std::vector<BufferBytes> pieces;
    for (const BufferUse& use : uses) {
        if (use.state->size_bytes == unknown_size) {  // An output is opened by `allocate`.
            continue;
        }
        const ByteRange range = range_of(use);
        std::byte* const block = use.residency().replica_on(staging.device)->block.load(std::memory_order_acquire);
        if (const std::span bytes{block + range.begin, range.end - range.begin}; !bytes.empty()) {
            pieces.push_back(
                {bytes.data(), bytes.data() + bytes.size(), use.state, use.offset_bytes, use.mode != AccessMode::read});
        }
    }
    std::ranges::sort(pieces, {}, &BufferBytes::begin);
    std::vector<Overlap> overlaps;
    for (const BufferBytes& piece : pieces) {
        if (overlaps.empty() || !std::less{}(piece.begin, overlaps.back().whole.end)) {
            overlaps.push_back({piece});
        }
        Overlap& overlap = overlaps.back();
        overlap.whole.end = std::max(overlap.whole.end, piece.end);
        if (piece.writes) {
            overlap.whole.writes = true;
            overlap.written.push_back(piece);
        }
    }
    return overlaps;
}

void fill_window(const Window& window, const BufferBytes& piece) noexcept {
    const std::span before = margin_before(window);
    const std::span after = margin_after(window);
    const std::size_t known_bytes = piece.buffer->known_bytes();
    const std::size_t rest_bytes = known_bytes - std::min(known_bytes, piece.offset_bytes + piece.size());
    const std::size_t lead_bytes = std::min(before.size(), piece.offset_bytes);
    std::memset(before.data(), std::to_integer<int>(outside_pattern), before.size());
    std::memset(after.data(), std::to_integer<int>(outside_pattern), after.size());
    copy_neighbours(window.bytes.data() - lead_bytes, piece.begin - lead_bytes, lead_bytes);
    std::memcpy(window.bytes.data(), piece.begin, piece.size());
    copy_neighbours(after.data(), piece.end, std::min(after.size(), rest_bytes));
}

std::vector<std::byte> margins_of(const Window& window) {
    const std::span before = margin_before(window);
    const std::span after = margin_after(window);
    std::vector<std::byte> margins{before.begin(), before.end()};
    margins.insert(margins.end(), after.begin(), after.end());
    return margins;
}

const std::byte* changed_margin(const Overlap& overlap) noexcept {
    const std::byte* former = overlap.margins.data();
    if (overlap.margins.empty()) {
        return nullptr;
    }
    for (const std::span margin : {margin_before(*overlap.window), margin_after(*overlap.window)}) {
        if (std::memcmp(margin.data(), former, margin.size()) != 0) {
            return &*std::mismatch(margin.begin(), margin.end(), former).first;
        }
        former += margin.size();
    }
    return nullptr;
}

void copy_back(const OpenViews& views) noexcept {
    for (const auto& [start, overlap] : views.overlaps) {
        if (overlap.window != nullptr) {
            for (const BufferBytes& piece : overlap.written) {
                std::memcpy(piece.begin, overlap.shown(piece.begin), piece.size());
            }
        }
    }
}

}  // namespace rwflow::detail
