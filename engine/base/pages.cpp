#include "engine/base/pages.hpp"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace rwflow::detail::os {
namespace {

constexpr unsigned max_numa_nodes = 1024;

// The last number in a small file, such as 3 for "0-3"; 0 if there is none.
unsigned last_number_in(const char* path) noexcept {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return 0;
    }
    std::array<char, 4096> text{};
    const ssize_t length = ::read(file, text.data(), text.size());
    close(file);
    unsigned number = 0;
    for (ssize_t i = 0; i < length && text[i] != '\n'; ++i) {
        number = text[i] >= '0' && text[i] <= '9' ? number * 10 + (text[i] - '0') : 0;
    }
    return number;
}

std::size_t whole_pages(std::size_t size_bytes) noexcept { return (size_bytes + page_bytes() - 1) & -page_bytes(); }

}  // namespace

std::size_t page_bytes() noexcept { return static_cast<std::size_t>(getpagesize()); }

std::size_t machine_memory_bytes() noexcept {
    struct sysinfo info {};
    return sysinfo(&info) == 0 ? (info.totalram + info.totalswap) * info.mem_unit : PTRDIFF_MAX;
}

bool address_space_is_free() noexcept {
    for (const auto kind : {RLIMIT_AS, RLIMIT_DATA}) {
        if (rlimit limit{}; getrlimit(kind, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
            return false;
        }
    }
    return last_number_in("/proc/sys/vm/overcommit_memory") != 2;
}

void* map_pages(std::size_t size_bytes, std::size_t alignment_bytes, bool shared) noexcept {
    const std::size_t size = whole_pages(size_bytes);
    const std::size_t extra = std::max(alignment_bytes, page_bytes()) - page_bytes();
    void* mapping = mmap(nullptr, size + extra, PROT_READ | PROT_WRITE,
                         (shared ? MAP_SHARED : MAP_PRIVATE) | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) {
        return nullptr;
    }
    const std::size_t before = -reinterpret_cast<std::uintptr_t>(mapping) & (alignment_bytes - 1);
    char* start = static_cast<char*>(mapping) + before;
    if (before != 0) {
        munmap(mapping, before);
    }
    if (before != extra) {
        munmap(start + size, extra - before);
    }
    return start;
}

void unmap_pages(void* start, std::size_t size_bytes) noexcept { munmap(start, whole_pages(size_bytes)); }

void discard_pages(void* start, std::size_t size_bytes, bool shared) noexcept {
    madvise(start, size_bytes, shared ? MADV_REMOVE : MADV_DONTNEED);
}

void advise_huge_pages(void* start, std::size_t size_bytes, bool wanted) noexcept {
    madvise(start, size_bytes, wanted && has_usable_huge_pages(page_bytes()) ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void pass_locked_pages_to_children(void* start, std::size_t size_bytes) noexcept {
    if (utsname system{}; uname(&system) == 0 && strverscmp(system.release, "5.12") >= 0) {
        madvise(start, size_bytes, MADV_DOFORK);
    }
}

void* map_sealed_pages(std::size_t size_bytes) noexcept {
    void* start = mmap(nullptr, size_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start != MAP_FAILED ? start : nullptr;
}

// A fresh mapping, unlike one that was once written, merges with its sealed neighbours.
void seal_pages(void* start, std::size_t size_bytes) noexcept {
    if (mmap(start, size_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != start) {
        mprotect(start, size_bytes, PROT_NONE);
        discard_pages(start, size_bytes, false);
    }
}

bool protect_pages(void* start, std::size_t size_bytes, PageAccess access) noexcept {
    constexpr std::array flags{PROT_NONE, PROT_READ, PROT_READ | PROT_WRITE};
    return mprotect(start, size_bytes, flags[static_cast<std::size_t>(access)]) == 0;
}

unsigned numa_node_count() noexcept {
    return std::min(last_number_in("/sys/devices/system/node/online") + 1, max_numa_nodes);
}

unsigned current_numa_node() noexcept {
    unsigned cpu = 0;
    unsigned node = 0;
    return getcpu(&cpu, &node) == 0 ? node : 0;
}

void prefer_numa_node(void* start, std::size_t size_bytes, unsigned node) noexcept {
    int policy = MPOL_DEFAULT;
    if (node >= max_numa_nodes || syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL) != 0 ||
        policy != MPOL_DEFAULT) {
        return;
    }
    constexpr unsigned word_bits = sizeof(unsigned long) * 8;
    std::array<unsigned long, max_numa_nodes / word_bits> mask{};
    mask[node / word_bits] = 1UL << (node % word_bits);
    syscall(SYS_mbind, start, size_bytes, MPOL_PREFERRED, mask.data(), max_numa_nodes + 1UL, 0U);
}

}  // namespace rwflow::detail::os
