// Hints to the processor.
#pragma once

#include <cstddef>

namespace rwflow::detail {

inline constexpr std::size_t cache_line_bytes = 64;

/// One turn of a spin loop.
inline void relax() noexcept {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
}

/// Fetches a line for writing, which saves the second trip that a write after a read would make.
inline void prefetch_to_write(const void* address) noexcept {
#if defined(__x86_64__)
    // The builtin gives this instruction only with -mprfchw; processors that lack it ignore it.
    asm("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

inline void prefetch_to_read(const void* address) noexcept { __builtin_prefetch(address, 0); }

}  // namespace rwflow::detail
