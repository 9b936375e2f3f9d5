#include "storage/checked/end_watch.hpp"

#include <array>
#include <cstdint>
#include <utility>

#include "engine/base/pages.hpp"
#include "storage/checked/stepping.hpp"

namespace rwflow::detail::end_watch {
namespace {

// A step takes some microseconds. These allow a few passes over the last bytes, one byte at a time.
constexpr std::size_t least_steps = 256;
constexpr std::size_t steps_for_each_byte = 4;
// `strlen`, `memcmp` and their like read whole groups of vectors, and ignore what lies past the end.
constexpr std::size_t libc_read_ahead_bytes = 256;

struct Watched {
    Window* first = nullptr;
    std::array<Window*, 2> opened{};  // For the instruction that is being stepped.
};

[[gnu::tls_model("initial-exec")]] constinit thread_local Watched watched;

std::byte* last_page(const Window& window) noexcept {
    return window.pages.data() + window.pages.size() - os::page_bytes();
}

bool protect_last_page(const Window& window, bool shut) noexcept {
    return os::protect_pages(last_page(window), os::page_bytes(), shut ? os::PageAccess::none : window.access());
}

void end(Window& window) noexcept {
    if (std::exchange(window.watcher, nullptr) != nullptr) {
        protect_last_page(window, false);
    }
}

}  // namespace

void start(Window& window) noexcept {
    const auto last_bytes = static_cast<std::size_t>(window.bytes.data() + window.bytes.size() - last_page(window));
    if (last_bytes < os::page_bytes() && stepping::stop_at_system_calls()) {
        window.next_watched = std::exchange(watched.first, &window);
        window.watcher = &watched;
        window.steps_left = least_steps + steps_for_each_byte * last_bytes;
        protect_last_page(window, true);
    }
}

void end_all() noexcept {
    for (; watched.first != nullptr; watched.first = watched.first->next_watched) {
        end(*watched.first);
    }
    stepping::allow_system_calls();
}

bool lets_through(Window& window, const void* address, void* context) noexcept {
    const auto* const byte = static_cast<const std::byte*>(address);
    const bool reads = stepping::is_read(context);
    const auto offset = static_cast<std::size_t>(byte - window.bytes.data());
    const bool reads_ahead =
        reads && offset < window.bytes.size() + libc_read_ahead_bytes && stepping::is_in_libc(context);
    if (window.steps_left == 0 || (offset >= window.bytes.size() && !reads_ahead) || !(reads || window.writable)) {
        return false;
    }
    Window*& slot = watched.opened[watched.opened[0] != nullptr ? 1 : 0];
    if (window.watcher != &watched || window.steps_left == 1 || slot != nullptr) {
        window.watcher = nullptr;  // Also if the watch has ended since the fault.
    } else {
        --window.steps_left;
        slot = &window;
        stepping::set_single_step(context, true);
    }
    return window.culprit != nullptr || protect_last_page(window, false);
}

bool is_active() noexcept { return watched.first != nullptr; }

bool is_stepping() noexcept { return watched.opened[0] != nullptr; }

void finish_step(void* context) noexcept {
    for (const Window* window : std::exchange(watched.opened, {})) {
        if (window != nullptr && window->watcher != nullptr) {
            protect_last_page(*window, true);
        }
    }
    stepping::set_single_step(context, false);
}

}  // namespace rwflow::detail::end_watch
