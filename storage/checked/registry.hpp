// The windows of all storages that check accesses, and what becomes of a fault in one of them.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "engine/base/lasting.hpp"
#include "engine/extension.hpp"
#include "storage/checked/margins.hpp"
#include "storage/checked/overlaps.hpp"
#include "storage/checked/windows.hpp"

namespace rwflow::detail {

/// It is never destroyed: a fault may come at any time.
class WindowRegistry final : os::ForkParticipant {
public:
    static WindowRegistry& instance();

    /// The first storage installs the signal handlers, and the last removes them. Both take the lock.
    void add_storage();
    void remove_storage() noexcept;

    // The handler must not wait for the lock on a thread that holds it, as one may whose stack overflows.
    void lock() noexcept;
    void unlock() noexcept;

    // Guarded by the lock, which is a leaf.
    std::optional<Windows> windows;
    Margins margins;
    std::unordered_map<const Operation*, OpenViews> operations;

private:
    friend Lasting<WindowRegistry>;
    WindowRegistry() { join_forks(); }
    void lock_for_fork() noexcept override { lock(); }
    void unlock_after_fork() noexcept override { unlock(); }
    void recover_in_child() noexcept override;

    SpinLock lock_;
    int storages_ = 0;
};

/// Ends the calling thread's watches: see Note [Watching an end].
void end_watches() noexcept;

inline constexpr std::string_view advice_on_writes = "Declare write or overwrite for a buffer that changes.";

/// In pieces, so that the signal handler can write it with no allocation.
[[nodiscard]] std::array<std::string_view, 6> describe_breach(const Window& window, Breach breach) noexcept;

}  // namespace rwflow::detail
