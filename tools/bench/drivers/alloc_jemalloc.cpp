// jemalloc, which takes the place of malloc. Like the pool, it is told the size of what it frees.
#include <jemalloc/jemalloc.h>

#include <cstdlib>

#include "tools/bench/allocators/harness.hpp"

namespace {

struct Jemalloc {
    static std::string version() {
        const std::string full = JEMALLOC_VERSION;
        return "jemalloc " + full.substr(0, full.find('-'));
    }
    static void* allocate(std::size_t size_bytes) { return std::malloc(size_bytes); }
    static void release(void* block, std::size_t size_bytes) { sdallocx(block, size_bytes, 0); }
    static std::size_t high_water_bytes() { return 0; }
};

}  // namespace

int main(int argc, char** argv) { return rwflow::bench::run_driver<Jemalloc>({argv, argv + argc}); }
