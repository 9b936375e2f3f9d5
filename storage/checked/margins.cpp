#include "storage/checked/margins.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace rwflow::detail {
namespace {

// Outside the buffer. Unlike zero, it is seldom what a stray write leaves.
constexpr std::byte outside_pattern{0xa5};

std::uintptr_t address_of(const std::byte* byte) noexcept { return reinterpret_cast<std::uintptr_t>(byte); }

// Other operations may be writing these bytes. Only a body that strays sees the copy, and it would race with them too.
[[gnu::no_sanitize("thread", "address")]] void copy_neighbours(std::byte* to, const volatile std::byte* from,
                                                               std::size_t size_bytes) noexcept {
    for (std::size_t index = 0; index < size_bytes; ++index) {
        to[index] = from[index];
    }
}

// `real` and `to` stand for bytes of one page. One that the block does not touch may not be mapped.
void copy_real_bytes(std::span<std::byte> to, std::uintptr_t real, std::span<const std::byte> block,
                     bool wrapped) noexcept {
    const std::size_t unit_bytes = wrapped ? os::page_bytes() : 1;
    const std::uintptr_t start = address_of(block.data());
    const std::uintptr_t first = std::max(real, start / unit_bytes * unit_bytes);
    const std::uintptr_t last =
        std::min(real + to.size(), (start + block.size() + unit_bytes - 1) / unit_bytes * unit_bytes);
    // NOLINTBEGIN(performance-no-int-to-ptr): the bytes may lie outside every object that we know.
    if (first < last) {
        copy_neighbours(to.data() + (first - real), reinterpret_cast<const std::byte*>(first), last - first);
    } else if (wrapped) {
        const iovec local{to.data(), to.size()};
        const iovec remote{reinterpret_cast<void*>(real), to.size()};
        static_cast<void>(process_vm_readv(getpid(), &local, 1, &remote, 1, 0));
    }
    // NOLINTEND(performance-no-int-to-ptr)
}

// A breached window allows everything until it is mended.
void set_open(const Window& window, bool open) noexcept {
    if (window.culprit == nullptr && (!window.writable || window.watcher != nullptr)) {
        const std::span last_page = window.pages.last(os::page_bytes());
        const std::size_t rest_bytes = window.pages.size() - last_page.size();
        const os::PageAccess access = open ? os::PageAccess::write : window.access();
        os::protect_pages(window.pages.data(), rest_bytes, access);
        os::protect_pages(last_page.data(), last_page.size(),
                          !open && window.watcher != nullptr ? os::PageAccess::none : access);
    }
}

}  // namespace

void Margins::add(Window& window, std::span<std::byte> shown, std::span<const std::byte> block, bool wrapped) {
    for (; shown.size() > os::page_bytes(); shown = shown.subspan(os::page_bytes())) {  // `update` counts on that.
        add(window, shown.first(os::page_bytes()), block, wrapped);
    }
    if (shown.empty()) {
        return;
    }
    const std::uintptr_t real = window.original + address_of(shown.data()) - address_of(window.bytes.data());
    std::vector<std::byte> values(shown.size(), outside_pattern);
    const std::size_t head_bytes = std::min(values.size(), os::page_bytes() - real % os::page_bytes());
    copy_real_bytes(std::span{values}.first(head_bytes), real, block, wrapped);
    if (head_bytes < values.size()) {
        copy_real_bytes(std::span{values}.subspan(head_bytes), real + head_bytes, block, wrapped);
    }
    std::ranges::copy(values, shown.begin());
    window.margins.push_back(real);
    margins_.emplace(Key{real, &window}, Margin{&window, shown, std::move(values)});
}

void Margins::update(std::span<const std::byte> written) noexcept {
    const std::uintptr_t start = address_of(written.data());
    const std::uintptr_t end = start + written.size();
    for (auto entry = margins_.lower_bound({start - std::min(start, os::page_bytes()), nullptr});
         entry != margins_.end() && entry->first.first < end; ++entry) {
        const std::uintptr_t real = entry->first.first;
        Margin& margin = entry->second;
        const std::uintptr_t first = std::max(real, start);
        const std::uintptr_t last = std::min(real + margin.shown.size(), end);
        if (first >= last || std::memcmp(&margin.expected[first - real], &written[first - start], last - first) == 0) {
            continue;
        }
        margin.window->was_opened = true;
        set_open(*margin.window, true);
        for (std::uintptr_t at = first; at < last; ++at) {
            if (margin.shown[at - real] == margin.expected[at - real]) {  // A stray write stays, to be found.
                margin.shown[at - real] = margin.expected[at - real] = written[at - start];
            }
        }
        set_open(*margin.window, false);
    }
}

const std::byte* Margins::remove(Window& window) noexcept {
    const std::byte* changed = nullptr;
    for (const std::uintptr_t real : std::exchange(window.margins, {})) {
        const auto entry = margins_.extract({real, &window});
        if (changed == nullptr && !entry.empty()) {
            const Margin& margin = entry.mapped();
            if (std::memcmp(margin.shown.data(), margin.expected.data(), margin.shown.size()) != 0) {
                changed = &*std::ranges::mismatch(margin.shown, margin.expected).in1;
            }
        }
    }
    return changed;
}

}  // namespace rwflow::detail
