// What counted_heap.cpp has seen. It replaces operator new, so a program that links it is one of its own.
#pragma once

#include <atomic>
#include <cstddef>

namespace rwflow::test {

/// By all threads.
inline std::atomic<std::size_t> allocations{0};
inline std::atomic<std::size_t> allocated_bytes{0};

inline thread_local std::size_t allocations_of_this_thread = 0;
/// After so many more allocations by this thread, one throws `std::bad_alloc`. Negative: none does.
inline thread_local long allocations_until_failure = -1;

}  // namespace rwflow::test
