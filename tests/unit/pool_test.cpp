// The pool's rules, mostly on memory that it would crash on if it touched it.
#include <algorithm>
#include <cstring>
#include <deque>
#include <latch>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "tests/support/pool_checks.hpp"

namespace rwflow::test {
namespace {

std::shared_ptr<MemoryResource> resource_on(Ledger& ledger, bool paged) {
    if (paged) {
        return std::make_shared<TwoNodes>(ledger);
    }
    return std::make_shared<DeviceLike>(ledger);
}

std::shared_ptr<TwoNodes> memory_with_pages(Ledger& ledger, std::size_t page_bytes) {
    auto memory = std::make_shared<TwoNodes>(ledger);
    memory->page_bytes = page_bytes;
    return memory;
}

}  // namespace

TEST_CASE("random sequences never overlap or leak, and only the limit refuses", "[pool]") {
    const bool paged = GENERATE(false, true);
    const PoolOptions options{.limit_bytes = GENERATE(0 * mib, 100 * kib, 12 * mib), .pooled = GENERATE(true, false)};
    const unsigned seed = random_seed() + GENERATE(0U, 1U, 2U);
    CAPTURE(paged, options.limit_bytes, options.pooled, seed);
    Ledger ledger;
    Pool pool{resource_on(ledger, paged), options};
    {
        RandomUser user{pool, seed, options.limit_bytes};
        for (int step = 1; step <= 3000; ++step) {
            const Block* block = user.step();
            REQUIRE((block == nullptr || ledger.node_of(*block) == 0));
            const PoolStatistics statistics = pool.statistics();
            REQUIRE((statistics.live_bytes == user.live_bytes && statistics.peak_live_bytes == user.peak_live_bytes &&
                     statistics.hits + statistics.misses == user.allocations &&
                     statistics.live_bytes + statistics.cached_bytes <= statistics.footprint_bytes));
            if (step % 700 == 0) {
                pool.trim();
            }
        }
        CHECK(user.refusals_within_limit == 0);
        CHECK((options.pooled || ledger.calls == static_cast<long>(user.allocations)));
    }
    pool.trim();
    CHECK(pool.statistics().footprint_bytes == 0);
    CHECK(ledger.held_bytes == 0);
    CHECK(ledger.bad_releases == 0);
}

TEST_CASE("a failure of the resource at each call in turn is retried, or fails only that allocation", "[pool]") {
    const bool paged = GENERATE(false, true);
    const bool pooled = GENERATE(true, false);
    for (long failing_call = 0;; ++failing_call) {
        CAPTURE(paged, pooled, failing_call, random_seed());
        Ledger ledger;
        ledger.failing_call = failing_call;
        {
            Pool pool{resource_on(ledger, paged), {.pooled = pooled}};
            RandomUser user{pool, random_seed()};
            for (int step = 0; step < (pooled ? 1000 : 100); ++step) {
                user.step();
            }
            REQUIRE(user.refusals_within_limit == (!pooled && failing_call < ledger.calls ? 1 : 0));
            REQUIRE(pool.statistics().live_bytes == user.live_bytes);
        }
        REQUIRE((ledger.held_bytes == 0 && ledger.bad_releases == 0));
        if (failing_call >= ledger.calls) {
            CHECK(failing_call >= 2);
            break;
        }
    }
}

TEST_CASE("a full resource gets the cache back before the pool gives up", "[pool]") {
    Ledger ledger;
    ledger.capacity_bytes = 8 * mib;
    Pool pool{resource_on(ledger, false)};
    give(pool, take(pool, 5 * mib));
    std::thread{[&] { give(pool, take(pool, 100)); }}.join();
    const Block all = take(pool, 8 * mib);
    CHECK(pool.try_allocate(1) == nullptr);
    CHECK_THROWS_WITH(pool.allocate(1),
                      "cannot allocate 1 bytes while 8388608 are live: the memory resource has no room. "
                      "Release memory, or ask for less.");
    give(pool, all);
    give(pool, take(pool, 1));  // Cut from the large segment, or from a new one.
}

TEST_CASE("small long-lived blocks do not pin a huge freed one", "[pool]") {
    Ledger ledger;
    ledger.capacity_bytes = 300 * mib;
    Pool pool{resource_on(ledger, false)};
    give(pool, take(pool, 256 * mib));
    for (const std::size_t size : {8 * mib, 2 * mib, 100 * kib, std::size_t{16}}) {
        take(pool, size);
    }
    CHECK(pool.try_allocate(280 * mib) != nullptr);
}

TEST_CASE("freed neighbours join, and the smallest gap that fits is used", "[pool]") {
    Pool pool;
    std::vector<Block> blocks;
    for (const std::size_t size : {4, 4, 4, 2, 6, 2}) {
        blocks.push_back(take(pool, size * mib));
    }
    for (const int i : {0, 2, 1, 4}) {
        give(pool, blocks[i]);
    }
    CHECK(pool.statistics().fragmentation == Approx(6.0 / 18));
    CHECK(take(pool, 5 * mib).start == blocks[4].start);
    CHECK(take(pool, 12 * mib).start == blocks[0].start);
    const PoolStatistics statistics = pool.statistics();
    CHECK(statistics.high_water_bytes == 22 * mib);
    CHECK(statistics.cached_bytes == mib);
    CHECK((statistics.hits == 2 && statistics.misses == 6));
}

TEST_CASE("ever new shapes do not grow the cache without bound", "[pool]") {
    const bool paged = GENERATE(false, true);
    Ledger ledger;
    Pool pool{resource_on(ledger, paged)};
    for (std::size_t size = 1; size < 40 * mib; size += size / 50 + 1) {
        give(pool, take(pool, size));
        REQUIRE(ledger.held_bytes < 200 * mib);
    }
    CHECK(pool.statistics().peak_footprint_bytes < (paged ? 56 : 100) * mib);
}

TEST_CASE("the limit and trim reach the cache of a thread that is asleep", "[pool][threads]") {
    Ledger ledger;
    Pool pool{resource_on(ledger, GENERATE(false, true)), {.limit_bytes = 4 * mib}};
    const bool by_trim = GENERATE(false, true);
    std::latch cached{1};
    std::latch done{1};
    std::thread sleeper{[&] {
        give(pool, take(pool, 500 * kib));
        cached.count_down();
        done.wait();
    }};
    cached.wait();
    CHECK(pool.statistics().cached_bytes >= 500 * kib);
    if (by_trim) {
        pool.trim();
        CHECK(ledger.held_bytes == 0);
    } else {
        CHECK(pool.try_allocate(4 * mib) != nullptr);
        CHECK(pool.statistics().footprint_bytes == 4 * mib);
        CHECK(pool.try_allocate(1) == nullptr);
    }
    done.count_down();
    sleeper.join();
}

TEST_CASE("threads free each other's blocks while another trims", "[pool][threads]") {
    constexpr int thread_count = 4;
    constexpr std::size_t queue_length = 8;
    constexpr std::size_t largest_bytes = 2 * mib;
    // Just enough, so any refusal is wrong. With small blocks only, the limit keeps taking the threads' credit.
    const std::size_t max_bytes = GENERATE_COPY(std::size_t{64}, largest_bytes);
    const std::size_t limit_bytes = (queue_length + thread_count) * max_bytes;
    Pool pool{host_memory(), {.limit_bytes = limit_bytes}};
    std::mutex mutex;
    std::deque<Block> queue;
    std::atomic<int> faults{0};
    std::atomic<int> running{thread_count};
    const auto work = [&](unsigned seed) {
        std::mt19937 random{seed};
        for (int turn = 0; turn < 10'000; ++turn) {
            Block block{nullptr, std::max<std::size_t>(max_bytes >> random() % 18, 32)};
            block.start = static_cast<char*>(pool.try_allocate(block.size_bytes, 16));
            if (block.start == nullptr) {
                ++faults;
                continue;
            }
            const std::uint64_t mark = std::uint64_t{seed} << 32 | turn;
            std::memcpy(block.start, &mark, 8);
            std::memcpy(block.start + block.size_bytes - 8, &mark, 8);
            if (turn % 4 == 0) {
                const std::lock_guard guard{mutex};
                queue.push_back(block);
                if (queue.size() <= queue_length) {
                    continue;
                }
                block = queue.front();
                queue.pop_front();
            }
            faults += std::memcmp(block.start, block.start + block.size_bytes - 8, 8) != 0 ? 1 : 0;
            give(pool, block);
        }
        --running;
    };
    std::vector<std::thread> threads;
    threads.reserve(thread_count);
    for (unsigned i = 0; i < thread_count; ++i) {
        threads.emplace_back(work, random_seed() + i + 1);
    }
    while (running > 0) {
        pool.trim();
        faults += pool.statistics().peak_live_bytes > limit_bytes ? 1 : 0;
        std::this_thread::sleep_for(std::chrono::microseconds{500});  // Fresh huge pages are slow.
    }
    std::for_each(threads.begin(), threads.end(), std::mem_fn(&std::thread::join));
    std::for_each(queue.begin(), queue.end(), [&](const Block& block) { give(pool, block); });
    pool.trim();
    CHECK(faults == 0);
    CHECK(pool.statistics().live_bytes == 0);
    CHECK(pool.statistics().footprint_bytes == 0);
}

TEST_CASE("threads and pools may end in any order", "[pool][threads]") {
    SECTION("a new thread takes over the cache of one that has exited") {
        Pool pool;
        for (int i = 0; i < 50; ++i) {
            std::thread{[&] { give(pool, take(pool, 500 * kib)); }}.join();
        }
        CHECK(pool.statistics().misses == 1);
    }
    SECTION("a thread outlives a pool, and gets none of its blocks from the next") {
        int strays = 0;
        std::thread{[&] {
            for (int i = 0; i < 5; ++i) {
                Pool pool;
                give(pool, take(pool, 100));
                strays += pool.statistics().misses == 1 ? 0 : 1;
            }
        }}.join();
        CHECK(strays == 0);
    }
    SECTION("a thread-local object releases while its thread exits") {
        Pool pool;
        std::thread{[&] {
            thread_local std::pmr::vector<int> numbers{&pool.as_pmr()};
            numbers.resize(10);
        }}.join();
        CHECK(pool.statistics().peak_live_bytes == 10 * sizeof(int));
        CHECK(pool.statistics().live_bytes == 0);
    }
}

TEST_CASE("only huge pages of 2 MiB are used, and not those of 32 or 512 MiB that go with larger pages", "[pool]") {
    const std::size_t page_bytes = GENERATE(4 * kib, 16 * kib, 64 * kib);
    Ledger ledger;
    const auto memory = memory_with_pages(ledger, page_bytes);
    Pool pool{memory};
    take(pool, mib + 1);
    CHECK(memory->wants_huge_pages == (page_bytes == 4 * kib));
    CHECK(pool.statistics().footprint_bytes == (page_bytes == 4 * kib ? 2 * mib : mib + page_bytes));
}

TEST_CASE("a small block takes at most an eighth more than its size, however large the pages are", "[pool]") {
    const std::size_t page_bytes = GENERATE(4 * kib, 16 * kib, 64 * kib);
    const std::size_t size_bytes = GENERATE(std::size_t{16}, 64, 33 * kib, 65 * kib);
    CAPTURE(page_bytes, size_bytes);
    Ledger ledger;
    Pool pool{memory_with_pages(ledger, page_bytes)};
    for (std::size_t live_bytes = 0; live_bytes < 2 * mib; live_bytes += size_bytes) {
        take(pool, size_bytes);
    }
    const PoolStatistics statistics = pool.statistics();
    CHECK(statistics.footprint_bytes <= statistics.live_bytes + statistics.live_bytes / 8 + page_bytes);
}

TEST_CASE("a page that blocks share is given back with the last of them, and no sooner", "[pool]") {
    const std::size_t page_bytes = GENERATE(4 * kib, 16 * kib, 64 * kib);
    CAPTURE(page_bytes, random_seed());
    Ledger ledger;
    const auto memory = memory_with_pages(ledger, page_bytes);
    Pool pool{memory};
    std::vector<Block> live;
    int bad_discards = 0;
    memory->on_discard = [&](const Block& gone) {
        const bool is_whole = (reinterpret_cast<std::uintptr_t>(gone.start) | gone.size_bytes) % page_bytes == 0;
        const auto overlaps = [&](const Block& block) {
            return block.start < gone.start + gone.size_bytes && gone.start < block.start + block.size_bytes;
        };
        bad_discards += is_whole && std::ranges::none_of(live, overlaps) ? 0 : 1;
    };
    std::mt19937 random{random_seed()};
    for (int step = 0; step < 400; ++step) {
        if (random() % 30 < live.size()) {
            std::swap(live[random() % live.size()], live.back());
            const Block block = live.back();
            live.pop_back();
            pool.release(block.start, block.size_bytes, block.alignment_bytes);
        } else {
            // With such an alignment a block is in no slab, which would keep more pages.
            const std::size_t size_bytes = 1 + random() % (step % 8 == 0 ? 3 * mib : 100 * kib);
            live.push_back({static_cast<char*>(pool.allocate(size_bytes, 8 * kib)), size_bytes, 8 * kib});
        }
        pool.trim();
        std::set<std::uintptr_t> pages;
        for (const Block& block : live) {
            const auto start = reinterpret_cast<std::uintptr_t>(block.start);
            for (auto page = start / page_bytes; page * page_bytes < start + block.size_bytes; ++page) {
                pages.insert(page);
            }
        }
        const PoolStatistics statistics = pool.statistics();
        REQUIRE(bad_discards == 0);
        REQUIRE(statistics.footprint_bytes == pages.size() * page_bytes);
        REQUIRE(statistics.cached_bytes == 0);
        REQUIRE((statistics.fragmentation >= 0 && statistics.fragmentation < 1));
    }
}

TEST_CASE("a block comes from the NUMA node that its thread is on now", "[pool]") {
    Ledger ledger;
    Pool pool{resource_on(ledger, true)};
    RandomUser user{pool, random_seed()};
    for (int step = 5000; step >= 0; --step) {
        TwoNodes::node_of_thread = step / 50 % 2;
        if (const Block* block = user.step()) {
            REQUIRE(ledger.node_of(*block) == static_cast<int>(TwoNodes::node_of_thread));
        }
    }
}

TEST_CASE("odd requests have defined results", "[pool]") {
    Pool pool{host_memory(), {.limit_bytes = GENERATE(0 * mib, mib), .pooled = GENERATE(true, false)}};
    give(pool, take(pool, 16));
    const Block first = take(pool, 0);
    const Block second = take(pool, 0);
    CHECK(first.start != second.start);
    CHECK(pool.statistics().live_bytes == 0);
    give(pool, first);
    give(pool, second);
    pool.release(nullptr, 16);

    for (const std::size_t size : {SIZE_MAX, SIZE_MAX - 4096, SIZE_MAX / 2, std::size_t{1} << 46}) {
        CHECK(pool.try_allocate(size, 4096) == nullptr);
    }
    for (const std::size_t alignment : {0 * mib, std::size_t{3}, std::size_t{12}, 4 * mib}) {
        CHECK_THROWS_AS(pool.try_allocate(8, alignment), std::invalid_argument);
    }
    CHECK_THROWS_AS(Pool{nullptr}, std::invalid_argument);
}

TEST_CASE("a pool serves standard containers, from a standard resource", "[pool]") {
    std::pmr::synchronized_pool_resource upstream;
    Pool pool{pmr_memory(upstream), {.limit_bytes = 5000}};
    std::pmr::vector<char> text(3000, 'x', &pool.as_pmr());
    CHECK(pool.statistics().live_bytes == 3000);
    try {
        text.reserve(4000);
        FAIL("no exception");
    } catch (const OutOfMemory& error) {
        CHECK((error.requested_bytes() == 4000 && error.limit_bytes() == 5000));
        CHECK(contains(error.what(), "4000 bytes while 3000 are live: the pool's limit is 5000 bytes"));
    }
}

}  // namespace rwflow::test
