// One thread budget: keeps OpenBLAS, MKL and OpenMP from starting a team of threads on every worker.
//
//     rwflow::Options options;
//     std::vector<rwflow::LibraryReport> libraries = rwflow::limit_library_threads(options);
//     rwflow::Engine engine{options};
//
//     rwflow::Resource blas;  // Empty, it limits nothing.
//     for (const rwflow::LibraryReport& library : libraries) {
//         if (library.kind == rwflow::LibraryKind::openblas && library.max_concurrent_calls > 0) {
//             blas = engine.resource(library.max_concurrent_calls, "blas");
//         }
//     }
//     engine.push(multiply, {rwflow::write(c)}, {.resources = {blas}});
#pragma once

#include <cstdint>
#include <rwflow/detail/fwd.hpp>
#include <rwflow/options.hpp>
#include <string>
#include <vector>

namespace rwflow {

enum class LibraryKind : std::uint8_t { openblas, mkl, openmp };

/// A library that `limit_library_threads` found. Fields are only ever appended.
struct LibraryReport {
    LibraryKind kind = LibraryKind::openblas;
    std::string path;
    /// Empty if the library does not tell, and no OpenMP runtime does.
    std::string version;
    /// "serial", "pthreads", "openmp" or "tbb". Empty if unknown.
    std::string threading;
    /// How many threads one call from the calling thread would use, in the library's own words.
    int threads_before = 0;
    int threads_after = 0;
    /// How many threads may safely be inside the library at once: the units to give `Engine::resource`.
    /// 0 if no limit is known.
    int max_concurrent_calls = 0;
    /// What is unsafe about this build, and what to do. Empty if nothing is known to be.
    std::string warning;
};

/// Limits each OpenBLAS, MKL and OpenMP runtime that is loaded now, as a shared library, to `threads`
/// threads per call. It loads none itself. Each warning is also written to the log of `options`.
///
/// OpenMP keeps its limit per thread, so this sets it for the calling thread, and through
/// `options.library_limits` on each worker, before `on_worker_start` runs there.
///
/// Any thread may call this, while no other is inside one of those libraries.
/// @throws std::invalid_argument  if `threads` is below 1, or for a bad option or `RWFLOW_*` variable.
RWFLOW_API std::vector<LibraryReport> limit_library_threads(Options& options, int threads = 1);

/// The same without an engine's options. The limits of OpenMP, and of an OpenBLAS that is built on it,
/// then hold for the calling thread only.
RWFLOW_API std::vector<LibraryReport> limit_library_threads(int threads = 1);

}  // namespace rwflow
