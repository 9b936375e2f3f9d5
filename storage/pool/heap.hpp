// Cuts the resource's memory into ranges by best fit, joins them again, and decides how much of it to keep.
//
// Note [Footprint]
// A paged resource gives address space for nothing. The heap reserves much, records which pages were handed
// out, and discards free ones to stay near the most that was ever in use. Gaps then cost no memory.
// Any other resource is paid by the segment, and gets only empty segments back. So there a block is not cut
// from a much larger segment, which it could pin.
// Giving a segment back to a synchronizing resource is worse than pinning one. That happens only as the heap grows or
// is trimmed, and a block is rather cut from any free range than paid for with a segment.
#pragma once

#include <cstddef>
#include <deque>
#include <list>
#include <rwflow/pool.hpp>
#include <vector>

#include "engine/base/poisoner.hpp"
#include "storage/pool/paged_resource.hpp"
#include "storage/pool/range.hpp"
#include "storage/pool/synchronizing_resource.hpp"

namespace rwflow::detail {

/// Not thread-safe.
class Heap {
public:
    Heap(MemoryResource& resource, std::size_t limit_bytes);
    Heap(const Heap&) = delete;
    Heap& operator=(const Heap&) = delete;
    ~Heap();

    /// Null if the resource has no room. As a `last_resort` it asks for no more than it needs, and risks pinning.
    /// @throws std::bad_alloc  and whatever the resource throws; the heap stays sound.
    Range* take(std::size_t size_bytes, std::size_t alignment_bytes, unsigned node, bool large, bool last_resort);
    void give(Range& range) noexcept;
    /// The taken range that holds `address`, or null.
    [[nodiscard]] Range* find(std::uintptr_t address) const noexcept;

    /// Gives back all that it can.
    void trim() noexcept;
    /// Gives back what it can of the excess over the limit.
    void shrink_to_limit() noexcept { shrink_to(limit_bytes_); }
    [[nodiscard]] bool over_limit() const noexcept { return footprint_bytes_ > limit_bytes_; }
    /// For a forked child. Returns false, and does nothing, if the child has its own copy of the memory.
    bool disown_segments() noexcept;

    [[nodiscard]] unsigned nodes() const noexcept { return layout_.nodes; }
    [[nodiscard]] unsigned current_node() const noexcept { return nodes() > 1 ? paged_->current_node() : 0; }
    /// How often `take` needed memory that the heap did not hold.
    [[nodiscard]] std::uint64_t growths() const noexcept { return growths_; }
    /// Counts the present footprint towards its peak.
    void note_footprint() noexcept { peak_footprint_bytes_ = std::max(peak_footprint_bytes_, footprint_bytes_); }
    void report(PoolStatistics& statistics, bool with_fragmentation = true) const noexcept;

private:
    [[nodiscard]] Range* best_fit(const Zone& zone, std::size_t size_bytes, std::size_t alignment_bytes,
                                  bool last_resort) const noexcept;
    Range* find_room(Zone& zone, std::size_t size_bytes, std::size_t alignment_bytes, bool last_resort);
    [[nodiscard]] std::size_t unpaged_segment_bytes(const Zone& zone, std::size_t size_bytes,
                                                    bool last_resort) const noexcept;
    Range* add_segment(Zone& zone, std::size_t size_bytes, std::size_t alignment_bytes, bool last_resort);
    void return_to_resource(const Segment& segment) noexcept;
    void release_empty_segments(std::size_t target_bytes, const Zone* only = nullptr) noexcept;

    Range& split(Range& range, std::size_t head_bytes) noexcept;
    void absorb_next(Range& range) noexcept;
    Range& new_record() noexcept;
    void recycle(Range& record) noexcept;

    void shrink_to(std::size_t target_bytes) noexcept;
    void mark_resident(const Range& range) noexcept;
    void discard_down_to(std::size_t target_bytes, bool split_huge_pages) noexcept;
    void discard_in(const Range& range, std::size_t target_bytes, std::size_t unit_bytes) noexcept;
    void split_huge_page_at(Segment& segment, std::size_t offset_bytes) noexcept;
    [[nodiscard]] std::size_t bytes_kept_by(const Range& range) const noexcept;
    [[nodiscard]] bool is_on_huge_pages(const Zone& zone) const noexcept;
    [[nodiscard]] std::size_t pages(std::size_t size_bytes) const noexcept { return size_bytes >> page_shift_; }
    [[nodiscard]] std::size_t pages_rounded_up(std::size_t size_bytes) const noexcept {
        return pages(round_up(size_bytes, layout_.page_bytes));
    }

    MemoryResource& resource_;
    PagedResource* paged_;  // Each of these two is the same resource, or null.
    SynchronizingResource* synchronizing_;
    PagedResource::Layout layout_;
    int page_shift_;
    Poisoner poisoner_;
    std::size_t limit_bytes_;

    std::vector<Zone> zones_;
    std::list<Segment> segments_;
    RangeTree<ByAddress> taken_;
    std::deque<Range> records_;
    Range* spare_records_ = nullptr;  // Linked through `after`.
    std::size_t spare_count_ = 0;

    std::size_t taken_bytes_ = 0;        // The pages that taken ranges touch.
    std::size_t small_taken_bytes_ = 0;  // The part of that outside the zones of large blocks.
    std::size_t peak_taken_bytes_ = 0;   // Since the last trim.
    std::size_t footprint_bytes_ = 0;
    std::size_t peak_footprint_bytes_ = 0;
    std::size_t reach_bytes_ = 0;
    std::size_t peak_reach_bytes_ = 0;
    std::uint64_t growths_ = 0;
};

}  // namespace rwflow::detail
