// `Options::checked_access`: catches a write through a `read` view, an access outside a view, and the use of a view
// after its operation.
//
// Note [Checked views]
// A body gets a copy of its bytes, in a window at an address that nothing else has had. The window of a reader is
// read-only. When the operation ends, what it may write is copied back, and its windows are sealed. A fault in a
// window is noted and let through, and the operation fails when it ends. So readers that run together are told
// apart, and parts need not end at a page.
//
// Sealed pages lie on both sides of a window, and the view ends as close to them as its alignment allows. See also
// Note [Watching an end], and Note [Margins] for the rest of the window's pages.
//
// The window of a box reaches from its first byte to its last, so that the strides stay. Its gaps are margins.
//
// Where the address matters, because others know the memory, the body gets the memory itself. Bytes that it only
// reads, and that no protection covers, are hashed before and after.
#pragma once

#include <atomic>
#include <rwflow/detail/buffer_access.hpp>
#include <span>

#include "storage/devices/devices.hpp"

namespace rwflow::detail {

/// One storage's checks. The windows and the signal handlers are the process's, and last while any of these does.
class CheckedAccess {
public:
    /// `own_host_memory`: the storage was given no resource.
    CheckedAccess(Core& core, const Devices& devices, bool own_host_memory);
    CheckedAccess(const CheckedAccess&) = delete;
    CheckedAccess& operator=(const CheckedAccess&) = delete;
    ~CheckedAccess();

    /// A row too far from a box is far from it in memory, so the views of a grid get longer sealed pages.
    static void note_grid(Residency& residency) noexcept { residency.has_grid.store(true, std::memory_order_relaxed); }

    /// For uses of `staging` whose bytes are in place. They last until its operation ends.
    void open_views(const Staging& staging, std::span<const BufferUse> uses);
    /// Keeps `kept` until the operation's views have been copied back.
    static void keep_until_end(const Staging& staging, std::shared_ptr<void> kept);
    /// What the body gets for the bytes of one of those uses.
    [[nodiscard]] static std::span<std::byte> view(const Staging& staging, std::span<std::byte> bytes) noexcept;
    /// Hashes again. Call it before the closure is destroyed, which may own wrapped memory.
    static void compare(const Staging& staging) noexcept;

    /// Returns what the guard shows, which must be passed to `end_guard`. That copies back what the guard may write.
    [[nodiscard]] std::span<std::byte> open_guard(const BufferArgument& argument, std::span<std::byte> bytes);
    static void end_guard(std::span<std::byte> shown) noexcept;

private:
    [[nodiscard]] bool may_move(const BufferState& buffer, bool writes) const noexcept;
    void warn_of_no_room() noexcept;

    Core& core_;
    const Devices& devices_;
    const bool own_host_memory_;
    bool can_watch_ = false;
    std::atomic<bool> warned_{false};
};

}  // namespace rwflow::detail
