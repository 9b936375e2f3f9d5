// Pages of their own for each view, which are sealed when the view ends.
//
// Note [Bounded quarantine]
// Windows are cut one after the other from chunks of address space, so no address serves twice while its chunk is
// kept. A sealed window holds no memory, and merges with its neighbours into one mapping. Two limits bound the
// rest: the oldest ended windows lose their names, and later the oldest chunks go back to the system.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <rwflow/detail/fwd.hpp>
#include <span>
#include <string>
#include <vector>

#include "engine/base/pages.hpp"

namespace rwflow::detail {

struct WindowChunk {
    std::span<std::byte> pages;
    std::size_t used_bytes = 0;
    std::size_t pins = 0;  // Its windows that are live or breached.
};

enum class Breach : std::uint8_t { write, late_use, before_start, past_end, outside_box };

struct Window {
    [[nodiscard]] os::PageAccess access() const noexcept {
        return writable ? os::PageAccess::write : os::PageAccess::read;
    }
    /// What a forbidden access to `address` would be now.
    [[nodiscard]] Breach breach_at(const void* address) const noexcept;

    std::string holder;                // The operation or the guard, for messages.
    std::string buffer;                // Its label.
    const Operation* owner = nullptr;  // Null for a guard, and once it has ended.
    std::size_t offset_bytes = 0;      // Of `bytes` in the buffer.
    bool writable = false;
    std::span<std::byte> bytes{};
    std::span<std::byte> pages{};
    std::span<std::byte> reach{};  // The pages, and the sealed ones on both sides.
    WindowChunk* chunk = nullptr;
    bool ended = false;
    bool is_of_grid = false;
    std::vector<std::span<std::byte>> written{};  // The real bytes of a guard that writes.

    // See Note [Margins].
    std::uintptr_t original = 0;            // The real address of `bytes`.
    std::vector<std::uintptr_t> margins{};  // The real address of each.
    bool was_opened = false;                // For an update, during which no write to the pages would fault.

    // The first forbidden access. Until its operation ends, the pages allow everything.
    const Operation* culprit = nullptr;
    const void* breached_at = nullptr;
    Breach breach = Breach::write;
    unsigned faults = 0;

    // See Note [Watching an end].
    const void* watcher = nullptr;  // Stands for the thread. Null unless the last page is shut between steps.
    Window* next_watched = nullptr;
    std::size_t steps_left = 0;  // 0 only if the window has never been watched.
};

/// Not thread-safe. `find`, `covers`, `breached_by` and `breach` allocate nothing, so a signal handler may call them.
class Windows {
public:
    struct Limits {
        std::size_t live = 8192;  // Each takes two of the process's 65,530 mappings.
        std::size_t named = 65536;
        std::size_t chunk_bytes = std::size_t{16} << 20;
        std::size_t reserved_bytes = std::size_t{16} << 30;
    };

    explicit Windows(Limits limits) noexcept : limits_{limits} {}
    Windows(const Windows&) = delete;
    Windows& operator=(const Windows&) = delete;
    ~Windows();

    struct Layout {
        std::size_t alignment_bytes = 1;
        std::size_t guard_bytes = 1;  // Sealed on each side, at least.
        /// Where the alignment keeps the bytes from ending with a page: whether as few of them as possible lie in
        /// the last page, or as many.
        bool short_last_page = false;
    };

    /// Gives `window` writable pages, for bytes that are aligned as those of `original` are, up to the layout's
    /// alignment. Null if there are too many, or the system refuses.
    Window* open(Window window, std::span<const std::byte> original, Layout layout);
    void end(Window& window) noexcept;

    /// The window whose reach holds `address`.
    [[nodiscard]] Window* find(const void* address) noexcept;
    /// Whether `address` is in a window, be it one that has lost its name.
    [[nodiscard]] bool covers(const void* address) const noexcept;

    /// Lets every access through, until `mend`. False if the system refuses.
    bool breach(Window& window, const Operation& culprit, const void* address) noexcept;
    /// The first that it has breached, if any.
    [[nodiscard]] Window* breached_by(const Operation& culprit) noexcept;
    void mend(Window& window) noexcept;
    /// In a forked child, the operations of the parent never end.
    void forget_operations() noexcept;

private:
    using List = std::list<Window>;

    WindowChunk* chunk_with_room(std::size_t size_bytes);
    void seal(List& from, Window& window) noexcept;
    void release_old_chunks() noexcept;
    [[nodiscard]] List::iterator place_of(const Window& window) noexcept;

    const Limits limits_;
    std::list<WindowChunk> chunks_;  // The oldest first.
    std::size_t reserved_bytes_ = 0;
    List live_;
    List breached_;
    List ended_;  // The oldest first.
    std::map<const void*, List::iterator> by_address_;
};

}  // namespace rwflow::detail
