// rwflow's pool on host memory, with its default options.
#include <rwflow/pool.hpp>

#include "tools/bench/allocators/harness.hpp"

namespace {

struct Rwflow {
    static std::string version() { return "rwflow " RWFLOW_VERSION; }
    void* allocate(std::size_t size_bytes) { return pool.try_allocate(size_bytes); }
    void release(void* block, std::size_t size_bytes) { pool.release(block, size_bytes); }
    [[nodiscard]] std::size_t high_water_bytes() const { return pool.statistics().high_water_bytes; }

    rwflow::Pool pool;
};

}  // namespace

int main(int argc, char** argv) { return rwflow::bench::run_driver<Rwflow>({argv, argv + argc}); }
