// Libraries are recognised by the functions that they define, since Python wheels rename the files.
#include <algorithm>
#include <array>
#include <optional>
#include <rwflow/library_threads.hpp>
#include <sstream>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "engine/base/loaded_libraries.hpp"
#include "engine/base/log.hpp"
#include "engine/base/settings.hpp"
#include "engine/topology/machine.hpp"
#include "engine/topology/openblas.hpp"

namespace rwflow {
namespace {

using detail::LoadedLibrary;

// A limit that each thread must set for itself.
struct ThreadLimit {
    LoadedLibrary library;  // Keeps `set` valid.
    void (*set)(int);
};

// The word that follows `label` in `text`, or nothing.
std::string word_after(const std::string& text, std::string_view label) {
    std::string word;
    if (const std::size_t at = text.find(label); at != std::string::npos) {
        std::istringstream{text.substr(at + label.size())} >> word;
    }
    return word;
}

std::optional<LibraryReport> limit(LibraryKind kind, const LoadedLibrary& library, const std::string& getter,
                                   const std::string& setter, int threads) {
    auto* get = library.function<int()>(getter);
    auto* set = library.function<void(int)>(setter);
    if (get == nullptr || set == nullptr) {
        return std::nullopt;
    }
    LibraryReport report;
    report.kind = kind;
    report.path = library.path();
    report.threads_before = get();
    set(threads);
    report.threads_after = get();
    return report;
}

void judge_openblas(LibraryReport& report, const std::string& config, int workers) {
    report.version = word_after(config, "OpenBLAS ");
    report.max_concurrent_calls = detail::openblas_call_limit(report.threading == "serial", config);
    if (report.threading == "serial") {
        report.warning = report.path +
                         " is a serial build of OpenBLAS, which gives wrong results under concurrent calls unless it "
                         "was built with USE_LOCKING. Use a threaded build (Debian: libopenblas0-pthread), or make "
                         "each operation that calls it take a resource of 1 unit.";
        return;
    }
    if (report.max_concurrent_calls > 0 && report.max_concurrent_calls < workers) {
        const std::string most = std::to_string(report.max_concurrent_calls);
        report.warning = report.path + " was built for " + most + " threads, and calls from " +
                         std::to_string(workers) +
                         " workers at once can stop it with \"too many memory regions\". Make each operation that "
                         "calls it take a resource of " +
                         most + " units, or rebuild it with a larger NUM_THREADS.";
    }
}

std::optional<LibraryReport> limit_openblas(const LoadedLibrary& library, int threads, int workers) {
    // SciPy's and the 64-bit-integer builds decorate every name.
    for (const std::string_view prefix : {"openblas_", "scipy_openblas_"}) {
        for (const std::string_view suffix : {"", "64_", "_64"}) {
            const auto name = [&](std::string_view stem) { return std::string{prefix}.append(stem).append(suffix); };
            std::optional<LibraryReport> report =
                limit(LibraryKind::openblas, library, name("get_num_threads"), name("set_num_threads"), threads);
            if (!report) {
                continue;
            }
            if (auto* get_parallel = library.function<int()>(name("get_parallel"))) {
                constexpr std::array models{"serial", "pthreads", "openmp"};
                const auto model = static_cast<std::size_t>(get_parallel());
                report->threading = model < models.size() ? models.at(model) : "";
            }
            auto* get_config = library.function<char*()>(name("get_config"));
            judge_openblas(*report, get_config != nullptr ? get_config() : "", workers);
            return report;
        }
    }
    return std::nullopt;
}

// MKL does not say which threading layer it uses, but has loaded it by the end of its first call.
std::string mkl_threading() {
    constexpr std::array<std::pair<std::string_view, std::string_view>, 4> layers{{{"libmkl_sequential", "serial"},
                                                                                   {"libmkl_intel_thread", "openmp"},
                                                                                   {"libmkl_gnu_thread", "openmp"},
                                                                                   {"libmkl_tbb_thread", "tbb"}}};
    for (const LoadedLibrary& library : LoadedLibrary::all()) {
        for (const auto& [file, threading] : layers) {
            if (library.path().find(file) != std::string::npos) {
                return std::string{threading};
            }
        }
    }
    return {};
}

std::optional<LibraryReport> limit_mkl(const LoadedLibrary& library, int threads) {
    std::optional<LibraryReport> report =
        limit(LibraryKind::mkl, library, "MKL_Get_Max_Threads", "MKL_Set_Num_Threads", threads);
    if (!report) {
        return std::nullopt;
    }
    if (auto* get_version = library.function<void(char*, int)>("MKL_Get_Version_String")) {
        std::array<char, 256> text{};
        get_version(text.data(), static_cast<int>(text.size()) - 1);
        const std::string version = word_after(text.data(), "Version ");  // As in "2024.2.2-Product".
        report->version = version.substr(0, version.find('-'));
    }
    report->threading = mkl_threading();
    if (report->threading == "tbb") {
        report->warning = report->path +
                          " is MKL with its oneTBB layer, which ignores thread limits. Set MKL_THREADING_LAYER to "
                          "sequential, or link another layer.";
    }
    return report;
}

// libmkl_rt passes calls on to an interface library with the same functions: the two are one MKL.
void limit_each_mkl(int threads, std::vector<LibraryReport>& reports) {
    bool reported = false;
    for (const LoadedLibrary& library : LoadedLibrary::all()) {
        if (std::optional<LibraryReport> report = limit_mkl(library, threads); report && !reported) {
            reports.push_back(std::move(*report));
            reported = true;
        }
    }
}

}  // namespace

std::vector<LibraryReport> limit_library_threads(Options& options, int threads) {
    if (threads < 1) {
        throw std::invalid_argument{"cannot limit library threads: threads is " + std::to_string(threads) +
                                    ". Give 1 or more."};
    }
    const detail::Log log{options};
    const int asked = detail::resolve_options(options).workers;
    const int workers = asked > 0 ? asked : detail::default_workers(detail::this_machine());

    // MKL goes first, since its first call loads its OpenMP runtime. OpenBLAS goes last, since its OpenMP
    // build changes that runtime's limit.
    std::vector<LibraryReport> reports;
    limit_each_mkl(threads, reports);
    const std::vector<LoadedLibrary> libraries = LoadedLibrary::all();
    std::vector<ThreadLimit> per_thread;
    for (const LoadedLibrary& library : libraries) {
        if (auto report = limit(LibraryKind::openmp, library, "omp_get_max_threads", "omp_set_num_threads", threads)) {
            report->threading = "openmp";
            reports.push_back(std::move(*report));
            per_thread.push_back({library, library.function<void(int)>("omp_set_num_threads")});
        }
    }
    for (const LoadedLibrary& library : libraries) {
        if (auto report = limit_openblas(library, threads, workers)) {
            reports.push_back(std::move(*report));
        }
    }

    if (!per_thread.empty()) {
        options.library_limits = [limits = std::move(per_thread), threads](int /*worker*/) {
            for (const ThreadLimit& each : limits) {
                each.set(threads);
            }
        };
    }
    for (const LibraryReport& report : reports) {
        if (!report.warning.empty()) {
            log.write(LogLevel::warning, report.warning);
        }
    }
    return reports;
}

std::vector<LibraryReport> limit_library_threads(int threads) {
    Options options;
    return limit_library_threads(options, threads);
}

}  // namespace rwflow
