// The pool and the process around it: resident memory, fork, AddressSanitizer and the heap.
// This program replaces operator new, so it is one of its own.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <functional>
#include <latch>
#include <optional>
#include <thread>

#include "tests/support/counted_heap.hpp"
#include "tests/support/pool_checks.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace rwflow::test {
namespace {

/// The status, as `waitpid` gives it, of a child that succeeds if `body` returns true.
template <class Body>
int in_child(Body body) {
    const pid_t child = fork();
    if (child == 0) {
        const rlimit no_core{};
        setrlimit(RLIMIT_CORE, &no_core);
        static_cast<void>(std::signal(SIGABRT, SIG_DFL));
        static_cast<void>(std::signal(SIGSEGV, SIG_DFL));
        alarm(20);
        _exit(body() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

std::size_t resident_bytes(char* start, std::size_t size_bytes) {
    const std::size_t page_bytes = detail::os::page_bytes();
    std::vector<unsigned char> pages((size_bytes + page_bytes - 1) / page_bytes);
    REQUIRE(mincore(start, size_bytes, pages.data()) == 0);
    return std::count_if(pages.begin(), pages.end(), [](unsigned char page) { return page & 1; }) * page_bytes;
}

Block filled(Pool& pool, std::size_t size_bytes, char value) {
    const Block block = take(pool, size_bytes);
    std::memset(block.start, value, size_bytes);
    return block;
}

bool holds(const Block& block, char value) {
    return block.start[0] == value && std::memcmp(block.start, block.start + 1, block.size_bytes - 1) == 0;
}

void check_resident_within_limit(std::shared_ptr<MemoryResource> memory) {
    constexpr std::size_t limit_bytes = 16 * mib;
    Pool pool{std::move(memory), {.limit_bytes = limit_bytes}};
    std::mt19937 random{random_seed()};
    std::vector<Block> live{filled(pool, mib, 1)};
    char* const start = live[0].start;
    const auto resident = [&] { return resident_bytes(start, pool.statistics().high_water_bytes + 2 * mib); };
    for (char turn = 2; turn < 120; ++turn) {
        const std::size_t size_bytes = mib + random() % (turn % 4 == 0 ? 100 : 8) * 64 * kib;
        while (pool.statistics().live_bytes + size_bytes > limit_bytes) {
            std::swap(live[random() % live.size()], live.back());
            REQUIRE((live.back().start[0] != 0 && holds(live.back(), live.back().start[0])));
            give(pool, live.back());
            live.pop_back();
        }
        live.push_back(filled(pool, size_bytes, turn));
        REQUIRE(resident() <= limit_bytes);
    }
    CHECK(pool.statistics().high_water_bytes > limit_bytes);
    CHECK(pool.statistics().peak_footprint_bytes <= limit_bytes);
    pool.trim();
    CHECK(resident() == pool.statistics().live_bytes);
}

/// Host memory that lies `offset_bytes` off, from a resource that first calls `meddle`.
struct UnrulyMemory final : MemoryResource {
    void* allocate(std::size_t size_bytes, std::size_t alignment_bytes) override {
        meddle();
        ++live;
        return static_cast<char*>(host->allocate(size_bytes + offset_bytes, alignment_bytes)) + offset_bytes;
    }
    void release(void* block, std::size_t size_bytes, std::size_t alignment_bytes) noexcept override {
        --live;
        host->release(static_cast<char*>(block) - offset_bytes, size_bytes + offset_bytes, alignment_bytes);
    }

    std::shared_ptr<MemoryResource> host = host_memory();
    std::function<void()> meddle = [] {};
    std::size_t offset_bytes = 0;
    int live = 0;
};

}  // namespace

TEST_CASE("a misaligned block is refused and given back, and the pool goes on", "[pool][contract]") {
    const auto memory = std::make_shared<UnrulyMemory>();
    Pool pool{memory, {.pooled = GENERATE(true, false)}};
    const std::size_t size_bytes = GENERATE(100, 1 << 20);
    memory->offset_bytes = 16;
    CHECK_THROWS_AS(pool.allocate(size_bytes, 64), std::logic_error);
    CHECK(memory->live == 0);
    CHECK(pool.statistics().live_bytes == 0);
    memory->offset_bytes = 0;
    pool.release(pool.allocate(size_bytes, 64), size_bytes, 64);
}

TEST_CASE("a resource that uses its own pool, or forks, aborts and does not hang", "[pool][contract]") {
    const auto memory = std::make_shared<UnrulyMemory>();
    Pool pool{memory, {.pooled = GENERATE(true, false)}};
    const bool forks = GENERATE(false, true);
    memory->meddle = [&] { forks ? static_cast<void>(fork()) : static_cast<void>(pool.allocate(100)); };
    const int status = in_child([&] { return pool.allocate(100) != nullptr; });
    CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT));
}

TEST_CASE("resident host memory stays within the limit, however the gaps lie, and no live byte is lost", "[pool]") {
    check_resident_within_limit(host_memory());
}

TEST_CASE("resident shared memory stays within the limit too", "[pool]") {
    check_resident_within_limit(shared_memory());
}

TEST_CASE("a forked child fills shared memory, and its own use of the pool leaves the parent's alone", "[pool]") {
    Pool pool{shared_memory(), {.pooled = GENERATE(true, false)}};
    const std::size_t size_bytes = GENERATE(std::size_t{100}, 200 * kib, 3 * mib);
    const Block batch = filled(pool, size_bytes, 1);
    const Block spare = filled(pool, size_bytes, 2);
    const Block kept = filled(pool, size_bytes, 3);
    give(pool, take(pool, size_bytes));
    CHECK(in_child([&] {
              std::memset(batch.start, 7, size_bytes);
              give(pool, spare);
              filled(pool, size_bytes, 9);
              filled(pool, size_bytes, 9);
              give(pool, batch);
              pool.trim();
              return holds(kept, 3) && pool.statistics().live_bytes == 3 * size_bytes;
          }) == 0);
    CHECK(holds(batch, 7));
    CHECK(holds(spare, 2));
    const Block next = take(pool, size_bytes);
    CHECK(holds(next, 0));
    for (const Block& block : {batch, spare, kept, next}) {
        give(pool, block);
    }
}

TEST_CASE("a child can use a pool that another thread was using at the fork", "[pool][threads]") {
    Pool pool;
    std::atomic<bool> stop{false};
    std::latch warm{1};
    std::thread user{[&] {
        for (unsigned turn = 0; !stop; ++turn) {
            give(pool, take(pool, turn % 4 == 0 ? mib : 64));
            if (turn == 4) {
                warm.count_down();
            }
        }
    }};
    warm.wait();
    for (int i = 0; i < 20; ++i) {
        CHECK(in_child([&] {
                  const Block block = filled(pool, 64, 5);
                  pool.trim();
                  return holds(block, 5) && pool.statistics().cached_bytes == 0;
              }) == 0);
    }
    stop = true;
    user.join();
}

TEST_CASE("a release that cannot be right aborts", "[pool]") {
    Ledger ledger;
    Pool pool{std::make_shared<DeviceLike>(ledger)};
    const std::size_t size_bytes = GENERATE(std::size_t{64}, 100 * kib, 4 * mib);
    const Block block = take(pool, size_bytes);
    give(pool, take(pool, size_bytes));
    const auto aborts = [&](const std::vector<Block>& releases) {
        const int status = in_child([&] {
            close(STDERR_FILENO);
            Pool own{std::make_shared<DeviceLike>(ledger)};  // Not inherited, so that its cache is in play.
            const Block mine = take(own, size_bytes);
            give(own, take(own, size_bytes));
            take(own, size_bytes);
            for (const Block& each : releases) {
                own.release(each.start == nullptr ? mine.start : each.start, each.size_bytes, 16);
            }
            own.trim();
            return true;
        });
        return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT;
    };
    CHECK_FALSE(aborts({{nullptr, size_bytes}}));
    CHECK(aborts({{nullptr, size_bytes}, {nullptr, size_bytes}}));
    CHECK(aborts({{nullptr, size_bytes / 2}}));
    CHECK(aborts({block}));
}

TEST_CASE("steady-state work allocates nothing, from the heap or the resource", "[pool]") {
    Ledger ledger;
    Pool pool{GENERATE(true, false) ? host_memory() : std::make_shared<DeviceLike>(ledger)};
    std::array<Block, 400> blocks;
    const auto round = [&] {
        for (std::size_t i = 0; i < blocks.size(); ++i) {
            blocks[i] = take(pool, std::size_t{3} << i % 21);
        }
        std::for_each(blocks.begin(), blocks.end(), [&](const Block& block) { give(pool, block); });
    };
    for (int i = 0; i < 20; ++i) {
        round();
    }
    const std::size_t before = allocations_of_this_thread;
    const long calls_before = ledger.calls;
    for (int i = 0; i < 20; ++i) {
        round();
    }
    const std::size_t after = allocations_of_this_thread;
    CHECK(after == before);
    CHECK(ledger.calls == calls_before);
}

TEST_CASE("a failure of the heap at each allocation in turn leaves the pool sound", "[pool]") {
    for (long failing = 0;; ++failing) {
        Pool pool;
        bool reached = false;
        std::array<Block, 30> blocks;
        std::thread{[&] {
            allocations_until_failure = failing;
            for (std::size_t i = 0; i < blocks.size(); ++i) {
                blocks[i].size_bytes = std::size_t{5} << i % 21;
                blocks[i].start = static_cast<char*>(pool.try_allocate(blocks[i].size_bytes, 16));
            }
            reached = std::exchange(allocations_until_failure, -1) < 0;
        }}.join();
        std::thread{[&] {
            allocations_until_failure = 0;  // No cache for this thread at first.
            std::for_each(blocks.begin(), blocks.end(), [&](const Block& block) { give(pool, block); });
        }}.join();
        pool.trim();
        REQUIRE(std::none_of(blocks.begin(), blocks.end(), [](const Block& block) { return block.start == nullptr; }));
        REQUIRE((pool.statistics().live_bytes == 0 && pool.statistics().footprint_bytes == 0));
        if (!reached) {
            CHECK(failing > 5);
            break;
        }
    }
}

#ifdef __SANITIZE_ADDRESS__
TEST_CASE("AddressSanitizer knows which host memory is free", "[pool]") {
    const std::size_t size_bytes = GENERATE(std::size_t{100}, 100 * kib + 1, 3 * mib + 1);
    std::optional<Pool> pool{host_memory()};
    Block block;
    for (int turn = 0; turn < 2; ++turn) {
        block = take(*pool, size_bytes);
        CHECK(__asan_region_is_poisoned(block.start, size_bytes) == nullptr);
        CHECK(__asan_address_is_poisoned(block.start + size_bytes));
        give(*pool, block);
        CHECK(__asan_address_is_poisoned(block.start));
        CHECK(__asan_address_is_poisoned(block.start + size_bytes - 1));
    }
    pool.reset();
    CHECK(__asan_region_is_poisoned(block.start, size_bytes) == nullptr);

    Ledger ledger;
    pool.emplace(std::make_shared<DeviceLike>(ledger));
    block = take(*pool, size_bytes);
    give(*pool, block);
    CHECK_FALSE(__asan_address_is_poisoned(block.start));
    pool.reset();
}
#endif

}  // namespace rwflow::test
