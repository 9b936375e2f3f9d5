// The bytes of a window's pages that belong to no view.
//
// Note [Margins]
// Protection works by pages, so a read of a margin may go unnoticed. It must then see what it would see in place. So a
// margin starts as a copy of the real bytes, and each operation that writes those brings it up to date before it ends.
// A margin that differs from what was put there has had a stray write.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "storage/checked/windows.hpp"

namespace rwflow::detail {

/// Those of all live windows. Guarded by the lock that guards the windows.
class Margins {
public:
    /// Fills `shown`, a part of the window's pages. Those must still be writable.
    /// `block` is the buffer's real memory. Outside it, only wrapped memory has neighbours with a meaning.
    void add(Window& window, std::span<std::byte> shown, std::span<const std::byte> block, bool wrapped);
    /// The real bytes `written` have new values.
    void update(std::span<const std::byte> written) noexcept;
    /// Returns the first byte of the window's margins that a stray write has changed, or null.
    const std::byte* remove(Window& window) noexcept;

private:
    struct Margin {
        Window* window;
        std::span<std::byte> shown;
        std::vector<std::byte> expected;
    };
    using Key = std::pair<std::uintptr_t, const Window*>;  // The real address of the first byte comes first.

    std::map<Key, Margin> margins_;
};

}  // namespace rwflow::detail
