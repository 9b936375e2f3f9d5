// Resources that watch a pool, and a random program that checks what it hands out.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <rwflow/pool.hpp>
#include <vector>

#include "engine/base/pages.hpp"
#include "storage/pool/paged_resource.hpp"
#include "storage/pool/tuning.hpp"
#include "tests/support/catch.hpp"

namespace rwflow::test {

using detail::tuning::kib;
using detail::tuning::mib;

struct Block {
    char* start = nullptr;
    std::size_t size_bytes = 0;
    std::size_t alignment_bytes = 16;
};

inline Block take(Pool& pool, std::size_t size_bytes) {
    return {static_cast<char*>(pool.allocate(size_bytes, 16)), size_bytes};
}

inline void give(Pool& pool, const Block& block) { pool.release(block.start, block.size_bytes, block.alignment_bytes); }

/// Memory that faults when it is touched, as a device's does. For one caller at a time.
class Ledger {
public:
    void* open(std::size_t size_bytes, std::size_t alignment_bytes, unsigned node = 0) {
        if (calls++ == failing_call || size_bytes > capacity_bytes - held_bytes) {
            return nullptr;
        }
        auto* start = static_cast<char*>(detail::os::map_pages(size_bytes, alignment_bytes, false));
        mprotect(start, size_bytes, PROT_NONE);
        held_bytes += size_bytes;
        entries_[start] = {size_bytes, alignment_bytes, node};
        return start;
    }
    void close(void* start, std::size_t size_bytes, std::size_t alignment_bytes) {
        const auto entry = entries_.extract(static_cast<char*>(start));
        if (!entry || entry.mapped().size_bytes != size_bytes || entry.mapped().alignment_bytes != alignment_bytes) {
            ++bad_releases;
            return;
        }
        held_bytes -= size_bytes;
        detail::os::unmap_pages(start, size_bytes);
    }
    /// -1 unless the block lies within one allocation.
    [[nodiscard]] int node_of(const Block& block) const {
        auto entry = entries_.upper_bound(block.start);
        if (entry == entries_.begin()) {
            return -1;
        }
        --entry;
        const bool inside = block.start + block.size_bytes <= entry->first + entry->second.size_bytes;
        return inside ? static_cast<int>(entry->second.node) : -1;
    }

    std::size_t capacity_bytes = std::size_t{1} << 36;
    long failing_call = -1;
    long calls = 0;
    long bad_releases = 0;
    std::size_t held_bytes = 0;

private:
    struct Entry {
        std::size_t size_bytes;
        std::size_t alignment_bytes;
        unsigned node;
    };
    std::map<char*, Entry> entries_;
};

class DeviceLike final : public MemoryResource {
public:
    explicit DeviceLike(Ledger& ledger) : ledger_{ledger} {}
    /// It refuses in both ways.
    void* allocate(std::size_t size_bytes, std::size_t alignment_bytes) override {
        void* start = ledger_.open(size_bytes, alignment_bytes);
        return start != nullptr || ledger_.calls % 2 == 0 ? start : throw std::bad_alloc{};
    }
    void release(void* block, std::size_t size_bytes, std::size_t alignment_bytes) noexcept override {
        ledger_.close(block, size_bytes, alignment_bytes);
    }

private:
    Ledger& ledger_;
};

/// Paged memory on two NUMA nodes.
class TwoNodes final : public detail::PagedResource {
public:
    static inline thread_local unsigned node_of_thread = 0;

    explicit TwoNodes(Ledger& ledger, std::size_t reservation_bytes = 8 * mib)
        : ledger_{ledger}, reservation_bytes_{reservation_bytes} {}
    void* allocate(std::size_t size_bytes, std::size_t alignment_bytes) override {
        return ledger_.open(size_bytes, alignment_bytes);
    }
    void release(void* block, std::size_t size_bytes, std::size_t alignment_bytes) noexcept override {
        ledger_.close(block, size_bytes, alignment_bytes);
    }
    [[nodiscard]] Layout layout() const noexcept override { return {page_bytes, reservation_bytes_, 2, false}; }
    [[nodiscard]] unsigned current_node() const noexcept override { return node_of_thread; }
    void* reserve(std::size_t size_bytes, unsigned node, bool huge_pages) noexcept override {
        wants_huge_pages |= huge_pages;
        return ledger_.open(size_bytes, 2 * mib, node);
    }
    void unreserve(void* start, std::size_t size_bytes) noexcept override { ledger_.close(start, size_bytes, 2 * mib); }
    void discard(void* start, std::size_t size_bytes) noexcept override {
        on_discard({static_cast<char*>(start), size_bytes});
    }
    void use_huge_pages(void* /*start*/, std::size_t /*size_bytes*/, bool wanted) noexcept override {
        wants_huge_pages |= wanted;
    }

    std::size_t page_bytes = 4 * kib;
    std::function<void(const Block&)> on_discard = [](const Block&) {};
    bool wants_huge_pages = false;

private:
    Ledger& ledger_;
    std::size_t reservation_bytes_;
};

/// Allocates and releases at random, and checks each block against those that are live.
class RandomUser {
public:
    RandomUser(Pool& pool, unsigned seed, std::size_t limit_bytes = 0)
        : pool_{pool}, random_{seed}, limit_bytes_{limit_bytes != 0 ? limit_bytes : SIZE_MAX} {}
    RandomUser(const RandomUser&) = delete;
    RandomUser& operator=(const RandomUser&) = delete;
    ~RandomUser() {
        for (const auto& [start, block] : live) {
            give(pool_, block);
        }
    }

    /// Returns the block, if it has allocated one.
    const Block* step() {
        if (random_() % 100 < live.size()) {
            const Block block = live.extract(std::next(live.begin(), random_() % live.size())).mapped();
            live_bytes -= block.size_bytes;
            give(pool_, block);
            return nullptr;
        }
        Block block;
        block.size_bytes = random_() % (std::size_t{2} << random_() % 23);
        block.alignment_bytes = std::size_t{1} << random_() % (random_() % 8 == 0 ? 22 : 8);
        block.start = static_cast<char*>(pool_.try_allocate(block.size_bytes, block.alignment_bytes));
        const bool fits = block.size_bytes <= limit_bytes_ - live_bytes;
        if (block.start == nullptr) {
            refusals_within_limit += fits ? 1 : 0;
            return nullptr;
        }
        const auto next = live.lower_bound(block.start);
        const auto end_of = [](const Block& each) { return each.start + std::max<std::size_t>(each.size_bytes, 1); };
        const bool overlaps = (next != live.end() && next->first < end_of(block)) ||
                              (next != live.begin() && end_of(std::prev(next)->second) > block.start);
        const bool aligned = reinterpret_cast<std::uintptr_t>(block.start) % block.alignment_bytes == 0;
        if (!fits || overlaps || !aligned) {
            FAIL("size " << block.size_bytes << ": fits " << fits << ", overlaps " << overlaps << ", aligned "
                         << aligned);
        }
        live_bytes += block.size_bytes;
        peak_live_bytes = std::max(peak_live_bytes, live_bytes);
        ++allocations;
        return &(live[block.start] = block);
    }

    std::map<char*, Block> live;
    std::size_t live_bytes = 0;
    std::size_t peak_live_bytes = 0;
    std::size_t allocations = 0;
    int refusals_within_limit = 0;

private:
    Pool& pool_;
    std::mt19937 random_;
    std::size_t limit_bytes_;
};

}  // namespace rwflow::test
