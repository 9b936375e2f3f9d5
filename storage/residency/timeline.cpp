#include "storage/residency/timeline.hpp"

#include <algorithm>
#include <bit>

namespace rwflow::detail {
namespace {

Timeline::Summary join(const Timeline::Summary& first, const Timeline::Summary& second) noexcept {
    return {first.change + second.change, std::max(first.peak, first.change + second.peak), first.late || second.late};
}

}  // namespace

void Timeline::append(Event& event) {
    if (end_ == events_.size()) {
        compact();
    }
    event.index = end_++;
    events_[event.index] = &event;
    update(event.index);
}

void Timeline::set_bytes(Event& event, Wide bytes) noexcept {
    event.bytes = bytes;
    if (event.listed()) {
        update(event.index);
    }
}

void Timeline::remove(Event& event) noexcept {
    if (event.listed()) {
        events_[event.index] = nullptr;
        update(event.index);
        event.index = unlisted;
    }
}

void Timeline::clear() noexcept {
    for (Event* event : events_) {
        if (event != nullptr) {
            remove(*event);
        }
    }
}

Timeline::Summary Timeline::before(const Event& event) const noexcept {
    Summary summary;
    for (std::size_t node = event.listed() ? events_.size() + event.index : 0; node > 1; node /= 2) {
        if (node % 2 == 1) {
            summary = join(tree_[node - 1], summary);
        }
    }
    return summary;
}

const Timeline::Event* Timeline::first_taking() const noexcept {
    const auto takes = [](const Summary& summary) { return summary.peak > no_peak / 2; };
    if (!takes(all())) {
        return nullptr;
    }
    std::size_t node = 1;
    while (node < events_.size()) {
        node = takes(tree_[2 * node]) ? 2 * node : 2 * node + 1;
    }
    return events_[node - events_.size()];
}

void Timeline::update(std::size_t index) noexcept {
    const Event* event = events_[index];
    std::size_t node = events_.size() + index;
    tree_[node] =
        event != nullptr ? Summary{event->bytes, event->bytes > 0 ? event->bytes : no_peak, event->late} : Summary{};
    for (node /= 2; node >= 1; node /= 2) {
        tree_[node] = join(tree_[2 * node], tree_[2 * node + 1]);
    }
}

// Leaves at least a third of it free, so its cost is spread over that many appends.
void Timeline::compact() {
    const auto count = events_.size() - static_cast<std::size_t>(std::ranges::count(events_, nullptr));
    std::vector<Event*> old(std::bit_ceil(std::max<std::size_t>(count + count / 2, 64)));
    std::vector<Summary>(2 * old.size()).swap(tree_);
    old.swap(events_);
    end_ = 0;
    for (Event* event : old) {
        if (event != nullptr) {
            append(*event);
        }
    }
}

}  // namespace rwflow::detail
