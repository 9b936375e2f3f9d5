// mimalloc, through its own functions.
#include <mimalloc.h>

#include "tools/bench/allocators/harness.hpp"

namespace {

struct Mimalloc {
    static std::string version() { return "mimalloc " + std::to_string(mi_version()); }
    static void* allocate(std::size_t size_bytes) { return mi_malloc(size_bytes); }
    static void release(void* block, std::size_t /*size_bytes*/) { mi_free(block); }
    static std::size_t high_water_bytes() { return 0; }
};

}  // namespace

int main(int argc, char** argv) { return rwflow::bench::run_driver<Mimalloc>({argv, argv + argc}); }
