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

    [[nodiscard]] std::size_t size() const noexcept { return static_cast<std::size_t>(end - begin); }
    [[nodiscard]] BufferBytes part(std::byte* from, std::byte* to) const noexcept {
        return {from, to, buffer, offset_bytes + static_cast<std::size_t>(from - begin), writes};
    }
};

/// The views of one operation that overlap, and so must share their bytes.
struct Overlap {
    struct Hashed {
        BufferBytes piece;
        std::size_t hash = 0;
    };

    BufferBytes whole;
    std::vector<BufferBytes> written{};  // In order of their starts.
    std::vector<Hashed> unwritten{};
    Window* window = nullptr;
    std::vector<std::byte> margins{};  // What a writable window had around its bytes at the start.

    [[nodiscard]] std::byte* shown(std::byte* real) const noexcept {
        return window != nullptr ? window->bytes.data() + (real - whole.begin) : real;
    }
    // No write gets into a read-only window, but one can go past it.
    [[nodiscard]] std::size_t hash(const BufferBytes& piece) const noexcept {
        const std::byte* start = whole.writes ? shown(piece.begin) : piece.begin;
        return std::hash<std::string_view>{}({reinterpret_cast<const char*>(start), piece.size()});
    }
    void hash_unwritten() {
        std::byte* from = whole.begin;
        const auto add = [&](std::byte* to) {
            if (from < to) {
                unwritten.push_back({whole.part(from, to), hash(whole.part(from, to))});
            }
        };
        for (const BufferBytes& each : written) {
            add(each.begin);
            from = std::max(from, each.end);
        }
        add(whole.end);
    }
};

struct OpenViews {
    std::map<const std::byte*, Overlap> overlaps;  // By their first byte.
    std::string problem;                           // That `compare` has found.
};

/// By address, not by buffer: memory may have been wrapped twice.
[[nodiscard]] std::vector<Overlap> find_overlaps(const Staging& staging, std::span<const BufferUse> uses);

/// Copies the piece into its window, and as much of the buffer around it as the pages have room for.
void fill_window(const Window& window, const BufferBytes& piece) noexcept;
/// The bytes of the pages that lie before and after those of the view.
[[nodiscard]] std::vector<std::byte> margins_of(const Window& window);
/// The first byte of the margins that has changed, or null.
[[nodiscard]] const std::byte* changed_margin(const Overlap& overlap) noexcept;
void copy_back(const OpenViews& views) noexcept;

}  // namespace rwflow::detail
