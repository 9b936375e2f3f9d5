// What the engine and the operators both know of OpenBLAS.
#pragma once

#include <charconv>
#include <string_view>

namespace rwflow::detail {

/// How many threads may be inside it at once; 0 if no limit is known.
/// `config` reads like "OpenBLAS 0.3.21 DYNAMIC_ARCH NO_AFFINITY Haswell MAX_THREADS=64".
///
/// It has a table of at least 2 * MAX_THREADS buffers. Each call takes one and so does each thread of its own, of
/// which there are fewer than MAX_THREADS. Past the table it stops with "too many memory regions".
inline int openblas_call_limit(bool serial_build, std::string_view config) noexcept {
    if (serial_build) {
        return 1;
    }
    constexpr std::string_view label = "MAX_THREADS=";
    int limit = 0;
    if (const std::size_t at = config.find(label); at != std::string_view::npos) {
        std::from_chars(config.data() + at + label.size(), config.data() + config.size(), limit);
    }
    return limit;
}

}  // namespace rwflow::detail
