#include "storage/pool/heap.hpp"

#include <algorithm>
#include <bit>

#include "engine/base/pages.hpp"
#include "storage/pool/contract.hpp"

namespace rwflow::detail {

using os::huge_page_bytes;

Heap::Heap(MemoryResource& resource, std::size_t limit_bytes)
    : resource_{resource},
      paged_{dynamic_cast<PagedResource*>(&resource)},
      synchronizing_{dynamic_cast<SynchronizingResource*>(&resource)},
      layout_{paged_ != nullptr ? paged_->layout() : PagedResource::Layout{.page_bytes = min_range_bytes}},
      page_shift_{std::countr_zero(layout_.page_bytes)},
      poisoner_{resource.host_accessible()},
      limit_bytes_{limit_bytes} {
    for (unsigned node = 0; node < layout_.nodes; ++node) {
        zones_.push_back({node, false, {}});
        zones_.push_back({node, true, {}});
    }
}

Heap::~Heap() {
    for (const Segment& segment : segments_) {
        return_to_resource(segment);
    }
}

Range* Heap::take(std::size_t size_bytes, std::size_t alignment_bytes, unsigned node, bool large, bool last_resort) {
    size_bytes = round_up(size_bytes, min_range_bytes);
    while (spare_count_ < 3) {  // A new segment, and a remainder on either side.
        recycle(records_.emplace_back());
    }
    Range* range = find_room(zones_[node * 2 + (large ? 1 : 0)], size_bytes, alignment_bytes, last_resort);
    if (range == nullptr) {
        return nullptr;
    }

    Segment& segment = *range->segment;
    Zone& zone = *segment.zone;
    const std::uintptr_t start = round_up(range->start, alignment_bytes);
    const std::size_t reach = round_up(start + size_bytes - segment.start, layout_.page_bytes);
    if (reach > segment.reach_bytes) {
        segment.resident.grow(pages(round_up(reach, huge_page_bytes)));
        poisoner_.forbid(to_pointer(segment.start + segment.reach_bytes), reach - segment.reach_bytes);
        reach_bytes_ += reach - std::exchange(segment.reach_bytes, reach);
    }
    peak_reach_bytes_ = std::max(peak_reach_bytes_, reach_bytes_);

    zone.free.erase(*range);
    if (start != range->start) {
        Range& head = *range;
        range = &split(head, start - head.start);
        zone.free.insert(head);
    }
    if (range->size_bytes != size_bytes) {
        zone.free.insert(split(*range, size_bytes));
    }
    range->free = false;
    taken_.insert(*range);
    const std::size_t kept_bytes = bytes_kept_by(*range);
    taken_bytes_ += kept_bytes;
    small_taken_bytes_ += zone.large ? 0 : kept_bytes;
    peak_taken_bytes_ = std::max(peak_taken_bytes_, taken_bytes_);
    if (paged_ != nullptr) {
        mark_resident(*range);
    }
    return range;
}

void Heap::give(Range& range) noexcept {
    taken_.erase(range);
    const std::size_t kept_bytes = bytes_kept_by(range);
    taken_bytes_ -= kept_bytes;
    small_taken_bytes_ -= range.segment->zone->large ? 0 : kept_bytes;
    range.free = true;
    Segment& segment = *range.segment;
    Range* joined = &range;
    for (Range* neighbour : {range.after, range.before}) {
        if (neighbour != nullptr && neighbour->free) {
            if (!segment.inherited) {
                segment.zone->free.erase(*neighbour);
            }
            joined = neighbour->start < joined->start ? neighbour : joined;
            absorb_next(*joined);
        }
    }
    if (!segment.inherited) {
        segment.zone->free.insert(*joined);
    }
    if (over_limit()) {
        if (paged_ != nullptr && !segment.inherited) {
            discard_in(*joined, limit_bytes_, layout_.page_bytes);
        } else if (joined->size_bytes == segment.size_bytes && synchronizing_ == nullptr) {
            release_empty_segments(limit_bytes_);
        }
    }
}

// The pages that a taken range touches, and no other taken range does.
std::size_t Heap::bytes_kept_by(const Range& range) const noexcept {
    const std::uintptr_t low = range.before != nullptr && range.before->free ? range.before->start : range.start;
    const std::uintptr_t high = range.after != nullptr && range.after->free ? range.after->end() : range.end();
    const std::size_t first = std::max(pages(range.start), pages_rounded_up(low));
    const std::size_t end = std::min(pages_rounded_up(range.end()), pages(high));
    return (end - std::min(first, end)) << page_shift_;
}

bool Heap::is_on_huge_pages(const Zone& zone) const noexcept {
    return zone.large && os::has_usable_huge_pages(layout_.page_bytes);
}

Range* Heap::find(std::uintptr_t address) const noexcept {
    Range* range = taken_.below(address + 1);
    return range != nullptr && address < range->end() ? range : nullptr;
}

Range* Heap::best_fit(const Zone& zone, std::size_t size_bytes, std::size_t alignment_bytes,
                      bool last_resort) const noexcept {
    const std::size_t max_segment_bytes = paged_ != nullptr || last_resort || !zone.large
                                              ? SIZE_MAX
                                              : size_bytes * tuning::max_split_ratio;  // See Note [Footprint].
    for (Range* range = zone.free.above({size_bytes, 0}); range != nullptr && range->size_bytes <= max_segment_bytes;
         range = zone.free.above(BySize::key(*range))) {
        if (round_up(range->start, alignment_bytes) + size_bytes <= range->end() &&
            range->segment->size_bytes <= max_segment_bytes) {
            return range;
        }
    }
    return nullptr;
}

Range* Heap::find_room(Zone& zone, std::size_t size_bytes, std::size_t alignment_bytes, bool last_resort) {
    if (Range* range = best_fit(zone, size_bytes, alignment_bytes, last_resort)) {
        return range;
    }
    const auto grow = [&] { return add_segment(zone, size_bytes, alignment_bytes, last_resort); };
    if (synchronizing_ == nullptr) {
        return grow();
    }
    const bool is_within_limit =
        footprint_bytes_ + unpaged_segment_bytes(zone, size_bytes, last_resort) <= limit_bytes_;
    Range* range = is_within_limit ? grow() : nullptr;
    for (const Zone& any : zones_) {
        range = range != nullptr ? range : best_fit(any, size_bytes, alignment_bytes, true);
    }
    return range != nullptr || is_within_limit ? range : grow();
}

std::size_t Heap::unpaged_segment_bytes(const Zone& zone, std::size_t size_bytes, bool last_resort) const noexcept {
    return last_resort || zone.large
               ? size_bytes
               : std::max(size_bytes, std::min(tuning::segment_bytes, limit_bytes_ / 8) & -layout_.page_bytes);
}

Range* Heap::add_segment(Zone& zone, std::size_t size_bytes, std::size_t alignment_bytes, bool last_resort) {
    std::list<Segment> added(1);
    Segment& segment = added.front();
    segment.zone = &zone;
    segment.size_bytes = round_up(size_bytes, layout_.page_bytes);
    segment.alignment_bytes = std::max(alignment_bytes, layout_.page_bytes);
    if (paged_ != nullptr) {
        release_empty_segments(0, &zone);  // They are too small, and growing shapes would leave ever more of them.
        if (!last_resort) {
            segment.size_bytes = std::max(segment.size_bytes, layout_.reservation_bytes);
        }
        segment.start = to_address(paged_->reserve(segment.size_bytes, zone.node, is_on_huge_pages(zone)));
    } else {
        segment.size_bytes = unpaged_segment_bytes(zone, size_bytes, last_resort);
        const std::size_t needed = std::max(peak_taken_bytes_, taken_bytes_ + size_bytes);
        const std::size_t kept = std::max(needed * tuning::max_footprint_ratio + tuning::min_kept_bytes,
                                          synchronizing_ != nullptr ? synchronizing_->bytes_worth_keeping() : 0);
        const std::size_t allowed = std::min(limit_bytes_, kept);
        release_empty_segments(allowed - std::min(allowed, segment.size_bytes));
        segment.start = to_address(allocate_aligned(resource_, segment.size_bytes, segment.alignment_bytes));
    }
    if (segment.start == 0) {
        return nullptr;
    }
    if (paged_ == nullptr) {
        segment.reach_bytes = segment.size_bytes;
        reach_bytes_ += segment.size_bytes;
        footprint_bytes_ += segment.size_bytes;
        ++growths_;
        poisoner_.forbid(to_pointer(segment.start), segment.size_bytes);
    }
    Range& range = new_record();
    range.start = segment.start;
    range.size_bytes = segment.size_bytes;
    range.segment = &segment;
    segment.first = &range;
    zone.free.insert(range);
    segments_.splice(segments_.end(), added);
    return &range;
}

void Heap::return_to_resource(const Segment& segment) noexcept {
    poisoner_.allow(to_pointer(segment.start), segment.reach_bytes);
    if (paged_ != nullptr) {
        paged_->unreserve(to_pointer(segment.start), segment.size_bytes);
    } else {
        resource_.release(to_pointer(segment.start), segment.size_bytes, segment.alignment_bytes);
    }
}

// The oldest go first.
void Heap::release_empty_segments(std::size_t target_bytes, const Zone* only) noexcept {
    for (auto segment = segments_.begin();
         segment != segments_.end() && (footprint_bytes_ > target_bytes || target_bytes == 0);) {
        Range& range = *segment->first;
        if (!range.free || range.after != nullptr || (only != nullptr && segment->zone != only)) {
            ++segment;
            continue;
        }
        if (!segment->inherited) {
            segment->zone->free.erase(range);
        }
        recycle(range);
        footprint_bytes_ -=
            paged_ == nullptr
                ? segment->size_bytes
                : segment->resident.assign(0, pages(round_up(segment->reach_bytes, huge_page_bytes)), false)
                      << page_shift_;
        reach_bytes_ -= segment->reach_bytes;
        return_to_resource(*segment);
        segment = segments_.erase(segment);
    }
}

// Returns the tail.
Range& Heap::split(Range& range, std::size_t head_bytes) noexcept {
    Range& tail = new_record();
    tail.start = range.start + head_bytes;
    tail.size_bytes = std::exchange(range.size_bytes, head_bytes) - head_bytes;
    tail.segment = range.segment;
    tail.before = &range;
    tail.after = std::exchange(range.after, &tail);
    if (tail.after != nullptr) {
        tail.after->before = &tail;
    }
    return tail;
}

void Heap::absorb_next(Range& range) noexcept {
    Range& next = *range.after;
    range.size_bytes += next.size_bytes;
    range.after = next.after;
    if (range.after != nullptr) {
        range.after->before = &range;
    }
    recycle(next);
}

Range& Heap::new_record() noexcept {
    Range& record = *std::exchange(spare_records_, spare_records_->after);
    --spare_count_;
    record.before = record.after = nullptr;
    return record;
}

void Heap::recycle(Range& record) noexcept {
    record.after = std::exchange(spare_records_, &record);
    ++spare_count_;
}

void Heap::mark_resident(const Range& range) noexcept {
    Segment& segment = *range.segment;
    std::size_t first = pages(range.start - segment.start);
    std::size_t end = pages_rounded_up(range.end() - segment.start);
    if (segment.resident.find(first, end, false) == end) {
        return;
    }
    if (is_on_huge_pages(*segment.zone)) {
        // The first touch of an empty huge page brings in all of it.
        const std::size_t step = pages(huge_page_bytes);
        const auto is_empty = [&](std::size_t page) {
            return segment.resident.find(page, page + step, true) == page + step;
        };
        first = is_empty(first & -step) ? first & -step : first;
        end = is_empty((end - 1) & -step) ? std::min(round_up(end, step), pages(segment.size_bytes)) : end;
        if (const std::size_t whole = round_up(first, step); segment.has_split_pages && whole + step <= end) {
            paged_->use_huge_pages(to_pointer(segment.start + (whole << page_shift_)),
                                   ((end & -step) - whole) << page_shift_, true);
        }
    }
    footprint_bytes_ += segment.resident.assign(first, end, true) << page_shift_;
    ++growths_;
    // The new pages are untouched so far, so the process never holds both them and what goes now.
    const std::size_t spare_bytes = tuning::spare_bytes + small_taken_bytes_ / tuning::small_spare_divisor;
    shrink_to(std::min(limit_bytes_, std::max(peak_taken_bytes_ + spare_bytes, tuning::min_kept_bytes)));
}

// Best fit comes to the largest ranges last, so they go first.
void Heap::discard_down_to(std::size_t target_bytes, bool split_huge_pages) noexcept {
    for (const Zone& zone : zones_) {
        const std::size_t unit_bytes =
            is_on_huge_pages(zone) && !split_huge_pages ? huge_page_bytes : layout_.page_bytes;
        for (const Range* range = zone.free.below({SIZE_MAX, 0});
             range != nullptr && range->size_bytes >= unit_bytes && footprint_bytes_ > target_bytes;
             range = zone.free.below(BySize::key(*range))) {
            discard_in(*range, target_bytes, unit_bytes);
        }
    }
}

// Blocks are cut from the start of a range, so this works back from its end.
void Heap::discard_in(const Range& range, std::size_t target_bytes, std::size_t unit_bytes) noexcept {
    Segment& segment = *range.segment;
    const std::size_t unit = pages(unit_bytes);
    std::size_t end = pages(std::min(range.end() - segment.start, round_up(segment.reach_bytes, huge_page_bytes)));
    end &= -unit;
    const std::size_t first =
        segment.resident.find(pages(round_up(range.start - segment.start, unit_bytes)), end, true);
    while (first < end && footprint_bytes_ > target_bytes) {
        const std::size_t excess = pages_rounded_up(footprint_bytes_ - target_bytes);
        // At least a slab, so that a small excess does not crawl through a large empty range.
        const std::size_t from = (end - std::min(end - first, std::max(excess, pages(tuning::slab_bytes)))) & -unit;
        if (const std::size_t count = segment.resident.assign(from, end, false); count != 0) {
            split_huge_page_at(segment, from << page_shift_);
            split_huge_page_at(segment, end << page_shift_);
            paged_->discard(to_pointer(segment.start + (from << page_shift_)), (end - from) << page_shift_);
            footprint_bytes_ -= count << page_shift_;
        }
        end = from;
    }
}

// Otherwise the system would bring the discarded part back, along with the part that stays.
void Heap::split_huge_page_at(Segment& segment, std::size_t offset_bytes) noexcept {
    if (is_on_huge_pages(*segment.zone) && offset_bytes % huge_page_bytes != 0) {
        const std::size_t start = offset_bytes & -huge_page_bytes;
        paged_->use_huge_pages(to_pointer(segment.start + start), std::min(huge_page_bytes, segment.size_bytes - start),
                               false);
        segment.has_split_pages = true;
    }
}

void Heap::shrink_to(std::size_t target_bytes) noexcept {
    if (paged_ == nullptr) {
        release_empty_segments(target_bytes);
    } else {
        discard_down_to(target_bytes, false);
        discard_down_to(target_bytes, true);
    }
}

void Heap::trim() noexcept {
    if (paged_ != nullptr) {
        discard_down_to(0, true);  // Unmapping alone would leave shared pages to a child that has them too.
    }
    release_empty_segments(0);
    peak_taken_bytes_ = taken_bytes_;
}

bool Heap::disown_segments() noexcept {
    if (paged_ != nullptr && !layout_.shared) {
        return false;
    }
    for (Segment& segment : segments_) {
        segment.inherited = true;
    }
    for (Zone& zone : zones_) {
        zone.free = {};
    }
    return true;
}

void Heap::report(PoolStatistics& statistics, bool with_fragmentation) const noexcept {
    statistics.cached_bytes += footprint_bytes_ - taken_bytes_;
    statistics.footprint_bytes = footprint_bytes_;
    statistics.peak_footprint_bytes = peak_footprint_bytes_;
    statistics.high_water_bytes = peak_reach_bytes_;
    if (!with_fragmentation) {
        return;
    }
    std::size_t largest_bytes = 0;
    for (const Segment& segment : segments_) {
        const std::uintptr_t reach = segment.start + segment.reach_bytes;
        for (const Range* range = segment.first; range != nullptr && range->start < reach; range = range->after) {
            largest_bytes = std::max(largest_bytes, range->free ? std::min(range->end(), reach) - range->start : 0);
        }
    }
    if (largest_bytes != 0) {
        const std::size_t free_bytes = std::max(largest_bytes, reach_bytes_ - taken_bytes_);
        statistics.fragmentation = 1 - static_cast<double>(largest_bytes) / static_cast<double>(free_bytes);
    }
}

}  // namespace rwflow::detail
