// The bytes that an operation's views show, and their copies in windows.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "storage/checked/windows.hpp"
#include "storage/residency/staging.hpp"

namespace rwflow::detail {

/// Bytes of a buffer, where they really are.
struct BufferBytes {
    std::byte* begin = nullptr;
    std::byte* end = nullptr;
    const BufferState* buffer = nullptr;
    std::size_t offset_bytes = 0;
    bool writes = false;
    std::byte* box_end = nullptr;  // Null unless they are a row of a box.

    [[nodiscard]] std::size_t size() const noexcept { return static_cast<std::size_t>(end - begin); }
    [[nodiscard]] BufferBytes part(std::byte* from, std::byte* to) const noexcept {
        return {from, to, buffer, offset_bytes + static_cast<std::size_t>(from - begin), writes};
    }
};

/// The views of one operation that must share their bytes: they overlap or interleave, or one writes what a margin of
/// another would show.
struct Overlap {
    struct Hashed {
        BufferBytes piece;
        std::size_t hash = 0;
    };

    BufferBytes whole;
    std::vector<BufferBytes> runs{};     // What the views cover: disjoint, and in order.
    std::vector<BufferBytes> written{};  // In order of their starts.
    std::vector<Hashed> unwritten{};
    Window* window = nullptr;

    [[nodiscard]] std::byte* shown(std::byte* real) const noexcept {
        return window != nullptr ? window->bytes.data() + (real - whole.begin) : real;
    }
    // No write gets into a read-only window, but one can go past it.
    [[nodiscard]] std::size_t hash(const BufferBytes& piece) const noexcept {
        const std::byte* start = whole.writes ? shown(piece.begin) : piece.begin;
        return std::hash<std::string_view>{}({reinterpret_cast<const char*>(start), piece.size()});
    }
    void hash_unwritten();
};

struct OpenViews {
    std::map<const std::byte*, Overlap> overlaps;  // By their first byte.
    std::string problem;                           // That `compare` has found.
    std::shared_ptr<void> kept;                    // Keeps the real bytes in place.
};

/// By address, not by buffer: memory may have been wrapped twice.
[[nodiscard]] std::vector<Overlap> find_overlaps(const Staging& staging, std::span<const BufferUse> uses);

void copy_back(const OpenViews& views) noexcept;

}  // namespace rwflow::detail
