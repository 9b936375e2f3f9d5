#include "storage/checked/overlaps.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace rwflow::detail {
namespace {

// A margin is shorter than a page. Different buffers are neighbours only if they wrap memory that touches.
bool is_near(const BufferBytes& earlier, const BufferBytes& later) noexcept {
    const auto gap_bytes = reinterpret_cast<std::intptr_t>(later.begin) - reinterpret_cast<std::intptr_t>(earlier.end);
    return earlier.buffer == later.buffer ? std::cmp_less(gap_bytes, os::page_bytes())
                                          : gap_bytes <= 0 && earlier.buffer->wrapped && later.buffer->wrapped;
}

bool is_before(const std::byte* one, const std::byte* other) noexcept { return std::less{}(one, other); }

void add_piece(Overlap& overlap, const BufferBytes& piece) {
    if (overlap.runs.empty() || !std::less{}(piece.begin, overlap.whole.end)) {
        overlap.runs.push_back(piece);
    }
    overlap.runs.back().end = overlap.whole.end = std::max(overlap.whole.end, piece.end);
    overlap.whole.box_end = std::max(overlap.whole.box_end, piece.box_end, is_before);
    if (piece.writes) {
        overlap.whole.writes = true;
        overlap.written.push_back(piece);
    }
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
            pieces.push_back({bytes.data(), bytes.data() + bytes.size(), use.state, use.offset_bytes,
                              use.mode != AccessMode::read,
                              use.box_end_bytes != 0 ? block + use.box_end_bytes : nullptr});
        }
    }
    std::ranges::sort(pieces, {}, &BufferBytes::begin);
    std::vector<Overlap> overlaps;
    for (std::span rest{pieces}; !rest.empty();) {
        const BufferBytes* furthest = rest.data();
        std::size_t count = 1;
        const std::byte* box_end = furthest->box_end;
        for (; count < rest.size() && (is_before(rest[count].begin, box_end) || is_near(*furthest, rest[count]));
             ++count) {
            box_end = std::max<const std::byte*>(box_end, rest[count].box_end, is_before);
            furthest = std::less{}(furthest->end, rest[count].end) ? &rest[count] : furthest;
        }
        const std::span near = rest.first(count);
        const bool writes = std::ranges::any_of(near, &BufferBytes::writes);
        for (const BufferBytes& piece : near) {
            if (&piece == near.data() || (!writes && !is_before(piece.begin, overlaps.back().whole.end) &&
                                          !is_before(piece.begin, overlaps.back().whole.box_end))) {
                overlaps.push_back({piece});
            }
            add_piece(overlaps.back(), piece);
        }
        rest = rest.subspan(count);
    }
    return overlaps;
}

void Overlap::hash_unwritten() {
    auto next = written.begin();
    for (const BufferBytes& run : runs) {
        std::byte* from = run.begin;
        const auto add = [&](std::byte* to) {
            if (from < to) {
                unwritten.push_back({run.part(from, to), hash(run.part(from, to))});
            }
        };
        for (; next != written.end() && next->begin < run.end; ++next) {
            add(next->begin);
            from = std::max(from, next->end);
        }
        add(run.end);
    }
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
