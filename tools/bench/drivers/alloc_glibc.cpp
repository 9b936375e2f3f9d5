// The C library's allocator.
#include <gnu/libc-version.h>

#include <cstdlib>

#include "tools/bench/allocators/harness.hpp"

namespace {

struct Glibc {
    static std::string version() { return std::string{"glibc "} + gnu_get_libc_version(); }
    static void* allocate(std::size_t size_bytes) { return std::malloc(size_bytes); }
    static void release(void* block, std::size_t /*size_bytes*/) { std::free(block); }
    static std::size_t high_water_bytes() { return 0; }
};

}  // namespace

int main(int argc, char** argv) { return rwflow::bench::run_driver<Glibc>({argv, argv + argc}); }
