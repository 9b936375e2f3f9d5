// Checks of the engine's own invariants. A user's mistake is reported with an exception instead.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace rwflow::detail {

[[noreturn, gnu::cold]] inline void die(const char* message, const char* file, int line) noexcept {
    static_cast<void>(std::fprintf(stderr, "rwflow: %s (%s:%d)\n", message, file, line));
    std::abort();
}

}  // namespace rwflow::detail

#define RWFLOW_ASSERT(condition)                       \
    (__builtin_expect(static_cast<bool>(condition), 1) \
         ? void()                                      \
         : ::rwflow::detail::die("bug: " #condition, __FILE__, __LINE__))
