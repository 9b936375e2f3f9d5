#include "storage/checked/windows.hpp"

#include <algorithm>
#include <cstdint>

#include "storage/pool/size_classes.hpp"

namespace rwflow::detail {
namespace {

std::uintptr_t number(const void* address) noexcept { return reinterpret_cast<std::uintptr_t>(address); }

}  // namespace

Windows::~Windows() {
    for (const WindowChunk& chunk : chunks_) {
        os::unmap_pages(chunk.pages.data(), chunk.pages.size());
    }
}

Breach Window::breach_at(const void* address) const noexcept {
    if (ended) {
        return Breach::late_use;
    }
    if (number(address) < number(bytes.data())) {
        return Breach::before_start;
    }
    return number(address) - number(bytes.data()) < bytes.size() ? Breach::write : Breach::past_end;
}

Window* Windows::open(Window window, std::span<const std::byte> original, Layout layout) {
    const std::size_t page_bytes = os::page_bytes();
    const std::size_t unit_bytes = std::min(layout.alignment_bytes, page_bytes);
    const std::size_t odd_bytes = (number(original.data()) + original.size()) % unit_bytes;
    const std::size_t last_bytes =
        odd_bytes == 0 || layout.short_last_page ? odd_bytes : page_bytes - unit_bytes + odd_bytes;
    const std::size_t lead_bytes = (last_bytes - original.size()) % page_bytes;
    const std::size_t size_bytes = round_up(lead_bytes + original.size(), page_bytes);
    const std::size_t guard_bytes = round_up(layout.guard_bytes, page_bytes);
    const std::size_t slack_bytes = layout.alignment_bytes - unit_bytes;
    WindowChunk* chunk =
        live_.size() < limits_.live ? chunk_with_room(size_bytes + 2 * guard_bytes + slack_bytes) : nullptr;
    if (chunk == nullptr) {
        return nullptr;
    }
    std::byte* const first = chunk->pages.data() + chunk->used_bytes;
    std::byte* start = first + guard_bytes;
    start += (number(original.data()) - lead_bytes - number(start)) % layout.alignment_bytes;
    window.reach = {first, start + size_bytes + guard_bytes};
    window.pages = {start, size_bytes};
    window.bytes = {start + lead_bytes, original.size()};
    window.original = number(original.data());
    window.chunk = chunk;

    List added;
    added.push_back(std::move(window));
    const auto entry = by_address_.emplace(first, added.begin()).first;
    if (!os::protect_pages(start, size_bytes, os::PageAccess::write)) {
        by_address_.erase(entry);
        return nullptr;
    }
    chunk->used_bytes += added.front().reach.size();
    ++chunk->pins;
    live_.splice(live_.end(), added);
    release_old_chunks();
    return &live_.back();
}

WindowChunk* Windows::chunk_with_room(std::size_t size_bytes) {
    if (!chunks_.empty() && chunks_.back().pages.size() - chunks_.back().used_bytes >= size_bytes) {
        return &chunks_.back();
    }
    std::list<WindowChunk> added(1);
    const std::size_t chunk_bytes = std::max(size_bytes, limits_.chunk_bytes);
    auto* start = static_cast<std::byte*>(os::map_sealed_pages(chunk_bytes));
    if (start == nullptr) {
        return nullptr;
    }
    if (!chunks_.empty() && chunks_.back().pins == 0) {
        os::seal_pages(chunks_.back().pages.data(), chunks_.back().pages.size());
    }
    added.front().pages = {start, chunk_bytes};
    reserved_bytes_ += chunk_bytes;
    chunks_.splice(chunks_.end(), added);
    return &chunks_.back();
}

void Windows::release_old_chunks() noexcept {
    for (auto chunk = chunks_.begin(); chunk != chunks_.end() && reserved_bytes_ > limits_.reserved_bytes;) {
        if (chunk->pins != 0) {
            ++chunk;
            continue;
        }
        const auto last = by_address_.lower_bound(chunk->pages.data() + chunk->pages.size());
        for (auto entry = by_address_.lower_bound(chunk->pages.data()); entry != last;) {
            ended_.erase(entry->second);
            entry = by_address_.erase(entry);
        }
        os::unmap_pages(chunk->pages.data(), chunk->pages.size());
        reserved_bytes_ -= chunk->pages.size();
        chunk = chunks_.erase(chunk);
    }
}

void Windows::end(Window& window) noexcept {
    window.ended = true;
    window.owner = nullptr;
    if (window.culprit == nullptr) {
        seal(live_, window);
    }
}

void Windows::seal(List& from, Window& window) noexcept {
    // Sealing a chunk as a whole also frees its page tables.
    const bool whole = --window.chunk->pins == 0 && window.chunk != &chunks_.back();
    const std::span pages = whole ? window.chunk->pages : window.reach;
    os::seal_pages(pages.data(), pages.size());
    ended_.splice(ended_.end(), from, place_of(window));
    if (ended_.size() > limits_.named) {
        by_address_.erase(ended_.front().reach.data());
        ended_.pop_front();
    }
}

Windows::List::iterator Windows::place_of(const Window& window) noexcept {
    return by_address_.find(window.reach.data())->second;
}

Window* Windows::find(const void* address) noexcept {
    const auto after = by_address_.upper_bound(address);
    if (after == by_address_.begin()) {
        return nullptr;
    }
    Window& window = *std::prev(after)->second;
    return number(address) - number(window.reach.data()) < window.reach.size() ? &window : nullptr;
}

bool Windows::covers(const void* address) const noexcept {
    return std::ranges::any_of(chunks_, [&](const WindowChunk& chunk) {
        return number(address) - number(chunk.pages.data()) < chunk.used_bytes;
    });
}

bool Windows::breach(Window& window, const Operation& culprit, const void* address) noexcept {
    if (window.culprit == nullptr) {
        window.culprit = &culprit;
        window.breached_at = address;
        window.breach = window.breach_at(address);
        window.watcher = nullptr;
        window.chunk->pins += window.ended ? 1 : 0;
        breached_.splice(breached_.end(), window.ended ? ended_ : live_, place_of(window));
    }
    ++window.faults;
    return os::protect_pages(window.reach.data(), window.reach.size(), os::PageAccess::write);
}

Window* Windows::breached_by(const Operation& culprit) noexcept {
    const auto found = std::ranges::find(breached_, &culprit, &Window::culprit);
    return found != breached_.end() ? &*found : nullptr;
}

void Windows::mend(Window& window) noexcept {
    window.culprit = nullptr;
    window.faults = 0;
    if (window.ended) {
        seal(breached_, window);
    } else {
        os::protect_pages(window.reach.data(), window.reach.size(), os::PageAccess::none);
        os::protect_pages(window.pages.data(), window.pages.size(), window.access());
        live_.splice(live_.end(), breached_, place_of(window));
    }
}

void Windows::forget_operations() noexcept {
    while (!breached_.empty()) {
        mend(breached_.front());
    }
    for (Window& window : live_) {
        window.owner = nullptr;
    }
}

}  // namespace rwflow::detail
