// Virtual memory, as Linux has it.
#pragma once

#include <cstddef>

namespace rwflow::detail::os {

// Note [Huge pages]
// A huge page is what one page of a page table maps: 2 MiB with pages of 4 kB, but 32 MiB with ARM's pages of 16 kB and
// 512 MiB with those of 64 kB. Its first touch brings in all of it. So we use only huge pages of this size, and
// elsewhere advise against them, since a system may hand them out unasked.
inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Whether a system with such pages has huge pages of `huge_page_bytes`.
constexpr bool has_usable_huge_pages(std::size_t page_bytes) noexcept {
    return page_bytes / sizeof(void*) * page_bytes == huge_page_bytes;
}

std::size_t page_bytes() noexcept;
/// RAM and swap together.
std::size_t machine_memory_bytes() noexcept;
/// False if untouched mappings count against a limit: `ulimit -v` or `-d`, or strict overcommit.
bool address_space_is_free() noexcept;

/// Pages that take memory once they are touched; null if the system refuses. Forked children share `shared` ones.
void* map_pages(std::size_t size_bytes, std::size_t alignment_bytes, bool shared) noexcept;
void unmap_pages(void* start, std::size_t size_bytes) noexcept;
/// Frees the memory behind whole pages, which stay mapped. For shared ones it does so in every process.
void discard_pages(void* start, std::size_t size_bytes, bool shared) noexcept;
/// A hint: for huge pages, or against them. It is always against those that are too large; see Note [Huge pages].
void advise_huge_pages(void* start, std::size_t size_bytes, bool wanted) noexcept;
/// For pages that a driver has locked, and may have withheld from forked children. It does nothing before Linux 5.12,
/// where a fork could leave the device with the child's pages in place of the parent's.
void pass_locked_pages_to_children(void* start, std::size_t size_bytes) noexcept;

/// Address space that allows no access and takes no memory; null if the system refuses.
void* map_sealed_pages(std::size_t size_bytes) noexcept;
/// Makes whole pages so again. What they held is lost.
void seal_pages(void* start, std::size_t size_bytes) noexcept;
enum class PageAccess : unsigned char { none, read, write };
/// Returns false if the system refuses. A signal handler may call it.
bool protect_pages(void* start, std::size_t size_bytes, PageAccess access) noexcept;

/// One more than the highest OS index of a NUMA node.
unsigned numa_node_count() noexcept;
unsigned current_numa_node() noexcept;
/// A hint, which yields to a policy that the user has set, as with `numactl`.
void prefer_numa_node(void* start, std::size_t size_bytes, unsigned node) noexcept;

}  // namespace rwflow::detail::os
