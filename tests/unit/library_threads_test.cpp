// limit_library_threads, on the system's OpenBLAS and libgomp and on the stand-ins in tests/support.
#include <dlfcn.h>

#include <algorithm>
#include <memory>
#include <rwflow/rwflow.hpp>
#include <thread>

#include "tests/support/catch.hpp"

using namespace rwflow;

namespace {

using Library = std::shared_ptr<void>;

Library load(const std::string& name, int flags = 0) {
    void* handle = dlopen(name.c_str(), RTLD_NOW | flags);
    INFO("loading " << name);
    REQUIRE(handle != nullptr);
    return {handle, dlclose};
}

Library load_stand_in(const std::string& name) { return load(RWFLOW_STAND_INS "/lib" + name + ".so"); }

template <class Signature>
Signature* function(const Library& library, const char* name) {
    return reinterpret_cast<Signature*>(dlsym(library.get(), name));
}

// The one report whose file name contains `name`.
LibraryReport report_of(std::vector<LibraryReport> reports, std::string_view name) {
    std::erase_if(reports, [&](const LibraryReport& report) {
        return !contains(report.path.substr(report.path.rfind('/') + 1), name);
    });
    REQUIRE(reports.size() == 1);
    return reports.front();
}

Options logging_to(std::string& log, int workers) {
    return {.workers = workers, .log = [&log](LogLevel /*level*/, std::string_view message) { log += message; }};
}

}  // namespace

TEST_CASE("the system's OpenBLAS is found and limited", "[libraries]") {
    const Library openblas = load("libopenblas.so.0", RTLD_NODELETE);
    function<void(int)>(openblas, "openblas_set_num_threads")(2);
    const int before = function<int()>(openblas, "openblas_get_num_threads")();

    const LibraryReport report = report_of(limit_library_threads(), "libopenblas");
    CHECK(function<int()>(openblas, "openblas_get_num_threads")() == 1);
    CHECK(report.kind == LibraryKind::openblas);
    CHECK(report.version.starts_with("0."));
    CHECK(report.threads_before == before);
    CHECK(report.threads_after == 1);
    CHECK(report.max_concurrent_calls >= 1);
}

TEST_CASE("OpenMP is limited on the caller and on every worker", "[libraries]") {
    const Library gomp = load("libgomp.so.1", RTLD_NODELETE);
    auto* max_threads = function<int()>(gomp, "omp_get_max_threads");
    int unlimited = 0;
    std::thread{[&] { unlimited = max_threads(); }}.join();
    const int limit = unlimited + 1;  // No thread has this value by chance.

    std::vector<int> seen_by_own_hook(2);
    Options options{.workers = 2};
    const LibraryReport report = report_of(limit_library_threads(options, limit), "omp");
    CHECK(report.kind == LibraryKind::openmp);
    CHECK(report.threads_after == limit);
    CHECK(max_threads() == limit);

    options.on_worker_start = [&](int worker) { seen_by_own_hook.at(worker) = max_threads(); };
    int seen_by_body = 0;
    {
        Engine engine{options};
        engine.push([&] { seen_by_body = max_threads(); });
    }
    CHECK(seen_by_body == limit);
    CHECK(seen_by_own_hook == std::vector{limit, limit});
}

TEST_CASE("MKL is found and limited", "[libraries]") {
    const Library mkl = load_stand_in("mkl_stand_in");
    const LibraryReport report = report_of(limit_library_threads(2), "mkl_stand_in");
    CHECK(function<int()>(mkl, "MKL_Get_Max_Threads")() == 2);
    CHECK(report.kind == LibraryKind::mkl);
    CHECK(report.version == "2024.2");
    CHECK(report.threads_before == 8);
    CHECK(report.threads_after == 2);
    CHECK(report.warning.empty());
}

TEST_CASE("a serial OpenBLAS draws a warning in the log", "[libraries]") {
    const Library serial = load_stand_in("serial_stand_in");
    std::string log;
    Options options = logging_to(log, 2);
    const LibraryReport report = report_of(limit_library_threads(options), "serial_stand_in");
    CHECK(report.threading == "serial");
    CHECK(report.version == "0.3.21");
    CHECK(report.max_concurrent_calls == 1);
    CHECK(contains(report.warning, "wrong results"));
    CHECK(contains(log, report.warning));
}

TEST_CASE("an OpenBLAS built for fewer threads than there are workers draws a warning", "[libraries]") {
    const Library small = load_stand_in("wheel_stand_in");
    const int workers = GENERATE(3, 4);
    std::string log;
    Options options = logging_to(log, workers);
    const LibraryReport report = report_of(limit_library_threads(options), "wheel_stand_in");
    CHECK(report.threading == "pthreads");
    CHECK(report.threads_after == 1);
    CHECK(report.max_concurrent_calls == 3);
    CHECK(contains(log, "too many memory regions") == (workers > 3));
}

TEST_CASE("a library that is not loaded is left alone, and a limit below 1 is refused", "[libraries]") {
    load_stand_in("mkl_stand_in").reset();
    const std::vector<LibraryReport> reports = limit_library_threads();
    CHECK(std::none_of(reports.begin(), reports.end(), [](auto& report) { return contains(report.path, "stand_in"); }));
    CHECK_THROWS_AS(limit_library_threads(0), std::invalid_argument);
}
