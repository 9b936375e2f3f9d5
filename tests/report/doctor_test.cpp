// The doctor's checks, on machines that no test can set up.
#include "tests/support/catch.hpp"
#include "tools/commands/doctor/checks.hpp"

namespace rwflow::doctor {
namespace {

Survey healthy(const std::string& description = "pack:1 core:8 pu:1") {
    Survey survey;
    survey.machine = detail::whole_machine(detail::topology_from_synthetic(description));
    survey.online_cpus = static_cast<int>(survey.machine.granted_cpus.size());
    return survey;
}

/// Every finding above `ok`, one a line.
std::string complaints(const Survey& survey) {
    std::string text;
    for (const Finding& finding : check_machine(survey)) {
        text += finding.level == Level::ok ? "" : finding.check + ": " + finding.text + " Fix: " + finding.fix + '\n';
    }
    return text;
}

bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

TEST_CASE("a healthy machine has no finding", "[doctor]") { CHECK(complaints(healthy()).empty()); }

TEST_CASE("a quota counts only if it is below the allowed CPUs", "[doctor]") {
    Survey survey = healthy();
    survey.machine.quota_cpus = 8;
    CHECK(complaints(survey).empty());
    survey.machine.quota_cpus = 1.5;
    CHECK(has(complaints(survey), "quota is the time of 1.5 CPUs, of the 8 allowed, so an engine starts 2 workers"));
}

TEST_CASE("a cpuset is told from an affinity mask", "[doctor]") {
    Survey survey = healthy();
    survey.online_cpus = 64;
    CHECK(has(complaints(survey), "cpuset allows 8 of 64 CPUs"));
    CHECK_FALSE(has(complaints(survey), "taskset"));
}

TEST_CASE("powersave counts only where it holds the clock down", "[doctor]") {
    Survey survey = healthy();
    survey.frequency_governor = "powersave";
    survey.frequency_driver = "intel_pstate";
    CHECK(complaints(survey).empty());
    survey.frequency_driver = "acpi-cpufreq";
    CHECK(has(complaints(survey), "cpupower"));
}

TEST_CASE("the threads and the kernels of OpenBLAS are named", "[doctor]") {
    Survey survey = healthy();
    survey.libraries.emplace_back().threads_before = 8;
    survey.blas_kernels = "Prescott";
    survey.has_avx2 = true;
    CHECK(has(complaints(survey), "would use 8 threads"));
    CHECK(has(complaints(survey), "OPENBLAS_CORETYPE"));
}

TEST_CASE("a GPU's problem is split into its cause and its fix", "[doctor]") {
    Survey survey = healthy();
    survey.gpus.gpus.emplace_back().problem = "it is too old. Use a newer GPU.";
    CHECK(complaints(survey) == "gpu: cuda:0 cannot be used: it is too old. Fix: Use a newer GPU.\n");
}

TEST_CASE("poor scaling is blamed on other processes or on the cores", "[doctor]") {
    const auto judge = [](const char* description, double speedup, double cpu_share) {
        return check_scaling(healthy(description).machine, {{{1, 1, 1}, {8, speedup, cpu_share}}, 1e-7});
    };
    CHECK(judge("core:8 pu:1", 7.5, 0.99).level == Level::ok);
    CHECK(judge("core:4 pu:2", 4.2, 0.99).level == Level::ok);
    CHECK(has(judge("core:8 pu:1", 4.2, 0.99).fix, "cooling"));
    CHECK(has(judge("core:8 pu:1", 4.2, 0.5).fix, "Something else uses these CPUs"));
}

}  // namespace
}  // namespace rwflow::doctor
