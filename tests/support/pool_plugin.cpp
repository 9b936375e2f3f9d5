// A library with its own copy of the pool, for a program to load and unload.
#include <rwflow/pool.hpp>

extern "C" [[gnu::visibility("default")]] std::size_t use_a_pool() {
    rwflow::Pool pool;
    pool.release(pool.allocate(100), 100);
    return pool.statistics().peak_live_bytes;
}
