#include "tests/support/counted_heap.hpp"

#include <cstdlib>
#include <new>

namespace rwflow::test {
namespace {

void* allocate(std::size_t size_bytes, std::size_t alignment_bytes) {
    ++allocations;
    ++allocations_of_this_thread;
    allocated_bytes += size_bytes;
    void* block = nullptr;
    if (allocations_until_failure-- == 0 || posix_memalign(&block, alignment_bytes, size_bytes) != 0) {
        throw std::bad_alloc{};
    }
    return block;
}

}  // namespace
}  // namespace rwflow::test

using rwflow::test::allocate;

// Not inlined: the compiler would take `free` for the wrong partner of `new`.
#define REPLACEMENT [[gnu::noinline]]
constexpr std::size_t usual = alignof(std::max_align_t);
REPLACEMENT void* operator new(std::size_t size) { return allocate(size, usual); }
REPLACEMENT void* operator new[](std::size_t size) { return allocate(size, usual); }
REPLACEMENT void* operator new(std::size_t size, const std::nothrow_t&) noexcept { return std::malloc(size); }
REPLACEMENT void* operator new[](std::size_t size, const std::nothrow_t&) noexcept { return std::malloc(size); }
REPLACEMENT void* operator new(std::size_t size, std::align_val_t to) { return allocate(size, std::size_t(to)); }
REPLACEMENT void operator delete(void* block) noexcept { std::free(block); }
REPLACEMENT void operator delete[](void* block) noexcept { std::free(block); }
REPLACEMENT void operator delete(void* block, std::size_t) noexcept { std::free(block); }
REPLACEMENT void operator delete[](void* block, std::size_t) noexcept { std::free(block); }
REPLACEMENT void operator delete(void* block, std::align_val_t) noexcept { std::free(block); }
REPLACEMENT void operator delete(void* block, std::size_t, std::align_val_t) noexcept { std::free(block); }
