#include "tools/commands/doctor/checks.hpp"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>

#include "engine/base/text.hpp"
#include "engine/base/units.hpp"
#include "tools/cli/wording.hpp"

namespace rwflow::doctor {
namespace {

using cli::counted;
using cli::ranges;
using detail::CpuCore;
using detail::Machine;
using detail::printable;
using detail::quote;
using Findings = std::vector<Finding>;

std::vector<CpuCore> granted_cores(const Machine& machine) {
    std::vector<CpuCore> cores;
    for (const CpuCore& core : machine.topology.cores) {
        if (std::ranges::any_of(core.cpus,
                                [&](int cpu) { return std::ranges::binary_search(machine.granted_cpus, cpu); })) {
            cores.push_back(core);
        }
    }
    return cores;
}

std::string how_to_widen_affinity(const Survey& survey, const std::vector<int>& all) {
    const auto has = [&](const char* name) { return survey.variables.contains(name); };
    if (has("OMPI_COMM_WORLD_RANK")) {
        return "mpirun has bound this rank. Give it --bind-to none, or --map-by slot:PE=N for N cores a rank.";
    }
    if (has("SLURM_JOB_ID")) {
        return "Slurm has bound this task. Ask for more with --cpus-per-task, on srun too.";
    }
    return fmt::format(
        "Start the program without taskset or numactl, or under taskset -c {}. The mask is inherited, so also look at "
        "the shell, and at CPUAffinity= of a systemd unit.",
        ranges(all));
}

void check_affinity(const Survey& survey, Findings& findings) {
    const Machine& machine = survey.machine;
    if (!machine.warning.empty()) {
        findings.push_back({"topology", Level::warning, machine.warning, "Unset the HWLOC_* variables."});
    }
    const std::vector<int> all = all_cpus(machine.topology);
    const std::size_t granted = machine.granted_cpus.size();
    const bool cpuset = machine.warning.empty() && static_cast<std::size_t>(survey.online_cpus) > all.size();
    if (granted < all.size()) {
        findings.push_back({"affinity", Level::warning,
                            fmt::format("The affinity mask allows {} of {} CPUs ({}), so an engine starts {}.", granted,
                                        all.size(), ranges(machine.granted_cpus),
                                        counted(static_cast<std::size_t>(default_workers(machine)), "worker")),
                            how_to_widen_affinity(survey, all)});
    } else if (!cpuset) {
        findings.push_back({"affinity", Level::ok, fmt::format("Every CPU is allowed ({}).", ranges(all))});
    }
    if (cpuset) {
        findings.push_back(
            {"affinity", Level::warning,
             fmt::format("The cgroup's cpuset allows {} of {} CPUs ({}).", all.size(), survey.online_cpus, ranges(all)),
             "Widen it: --cpuset-cpus for Docker, AllowedCPUs= for systemd, --cpus-per-task for Slurm."});
    }
}

Finding check_quota(const Machine& machine) {
    if (!machine.quota_cpus) {
        return {"quota", Level::ok, "The cgroup sets no CPU quota."};
    }
    const std::string text = fmt::format("The cgroup's quota is the time of {:g} CPUs", *machine.quota_cpus);
    if (*machine.quota_cpus >= static_cast<double>(machine.granted_cpus.size())) {
        return {"quota", Level::ok, text + ", which covers every allowed CPU."};
    }
    return {"quota", Level::warning,
            fmt::format("{}, of the {} allowed, so an engine starts {}.", text, machine.granted_cpus.size(),
                        counted(static_cast<std::size_t>(default_workers(machine)), "worker")),
            "Raise it: --cpus for Docker, resources.limits.cpu for Kubernetes, CPUQuota= for systemd. More workers "
            "would only be throttled."};
}

Finding check_smt(const Survey& survey) {
    const Machine& machine = survey.machine;
    const std::size_t cores = granted_cores(machine).size();
    const std::size_t threads = machine.granted_cpus.size();
    if (threads == cores) {
        if (survey.smt_control == "off" || survey.smt_control == "forceoff") {
            return {"smt", Level::note, "SMT is switched off in the kernel.",
                    "If that is not intended, remove nosmt from the kernel's command line."};
        }
        return {"smt", Level::ok, "Each allowed CPU is a core of its own."};
    }
    const std::string text =
        fmt::format("The {} allowed CPUs are hardware threads of {}", threads, counted(cores, "core"));
    if (cores < machine.topology.cores.size()) {
        std::vector<int> apart;
        for (std::size_t core = 0; core < std::min(threads, machine.topology.cores.size()); ++core) {
            apart.push_back(machine.topology.cores[core].cpus.front());
        }
        std::ranges::sort(apart);
        return {"smt", Level::warning, text + ", while other cores are left out.",
                "Allow one thread of each core first: taskset -c " + ranges(apart) + '.'};
    }
    return {"smt", Level::note, text + ". Two threads of a core do much less than two cores.",
            fmt::format("For bodies that fill the vector units, as BLAS does, also try RWFLOW_WORKERS={}.", cores)};
}

Finding check_numa(const Machine& machine) {
    std::set<int> nodes;
    for (const CpuCore& core : granted_cores(machine)) {
        nodes.insert(core.numa);
    }
    if (nodes.size() == 1) {
        return {"numa", Level::ok, "The allowed CPUs are on one NUMA node."};
    }
    return {
        "numa", Level::note,
        fmt::format("The allowed CPUs span {} NUMA nodes. A page lies on the node of the thread that first writes it.",
                    nodes.size()),
        "Fill large data inside operations, not on the pushing thread. Or start the program under numactl "
        "--interleave=all, or one process on each node."};
}

void check_frequency(const Survey& survey, Findings& findings) {
    // Under these two drivers, "powersave" follows the load.
    const bool adaptive = survey.frequency_driver == "intel_pstate" || survey.frequency_driver.ends_with("epp");
    if (survey.frequency_governor == "powersave" && !adaptive) {
        findings.push_back({"frequency", Level::warning, "The powersave governor holds the CPUs at their lowest clock.",
                            "As root, run: cpupower frequency-set -g schedutil"});
    }
}

void check_blas(const Survey& survey, Findings& findings) {
    const std::size_t before = findings.size();
    for (const LibraryReport& library : survey.libraries) {
        if (library.kind == LibraryKind::openmp) {
            continue;
        }
        const bool openblas = library.kind == LibraryKind::openblas;
        const std::string name = fmt::format("{} {}", openblas ? "OpenBLAS" : "MKL", printable(library.version));
        const std::string path = quote(library.path);
        if (openblas && library.threading == "serial") {
            findings.push_back({"blas", Level::problem,
                                fmt::format("{} at {} is a serial build. Unless it was built with USE_LOCKING, it "
                                            "gives wrong results when two operations call it at once.",
                                            name, path),
                                "Use a threaded build. On Debian, install libopenblas0-pthread, and check "
                                "LD_LIBRARY_PATH and update-alternatives. Until then, make each operation that calls "
                                "it take a resource of 1 unit, as rwflow's own operators in effect do."});
            continue;
        }
        if (library.warning.empty()) {
            findings.push_back({"blas", Level::ok, fmt::format("{}, {} build, at {}.", name, library.threading, path)});
        } else {
            const std::size_t advice = library.warning.rfind(". ");  // Its last sentence says what to do.
            findings.push_back({"blas", Level::warning, printable(library.warning.substr(0, advice + 1)),
                                printable(library.warning.substr(advice + 2))});
        }
        if (library.threads_before > 1) {
            findings.push_back(
                {"blas", Level::note,
                 fmt::format("Each call of {} would use {} threads of its own, which compete with the workers.", name,
                             library.threads_before),
                 fmt::format("If your operations call it, call rwflow::limit_library_threads first, or set "
                             "{}_NUM_THREADS=1. rwflow's own operators do.",
                             openblas ? "OPENBLAS" : "MKL")});
        }
    }
    if (survey.blas_kernels == "Prescott" && survey.has_avx2) {
        findings.push_back({"blas", Level::warning,
                            "OpenBLAS uses its Prescott kernels, which leave this processor's AVX2 unused.",
                            "Set OPENBLAS_CORETYPE=Haswell, or install a newer OpenBLAS."});
    }
    if (findings.size() == before) {
        findings.push_back({"blas", Level::ok, "Neither OpenBLAS nor MKL is loaded as a shared library."});
    }
}

void check_environment(const Survey& survey, Findings& findings) {
    constexpr std::array team_sizes{"OMP_NUM_THREADS",  "OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "MKL_NUM_THREADS",
                                    "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS",  "RAYON_NUM_THREADS"};
    constexpr std::array bindings{"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"};
    const std::size_t before = findings.size();
    if (!survey.bad_variable.empty()) {
        findings.push_back({"environment", Level::problem, survey.bad_variable, "Correct the variable, or unset it."});
    }
    const long granted = default_workers(survey.machine);
    for (const auto& [name, value] : survey.variables) {
        if (survey.bad_variable.find(": " + name + " is ") != std::string::npos) {
            continue;
        }
        const auto add = [&, &variable = name, &text = value](Level level, const std::string& effect,
                                                              const std::string& fix = "Unset it.") {
            findings.push_back({"environment", level, fmt::format("{} is {}: {}", variable, quote(text), effect), fix});
        };
        const auto is = [&text = value](const char* word) { return strcasecmp(text.c_str(), word) == 0; };
        const auto among = [&variable = name](const auto& list) { return std::ranges::count(list, variable) > 0; };
        const long number = std::strtol(value.c_str(), nullptr, 10);
        if (name == "RWFLOW_WORKERS" && number > 0 && number != granted) {
            add(Level::warning, fmt::format("{} workers than the {} that the machine grants.",
                                            number < granted ? "fewer" : "more", granted));
        } else if (name == "RWFLOW_SCHEDULE" && !is("threaded")) {
            add(Level::warning, "every engine runs its operations on one thread.");
        } else if (name == "RWFLOW_FAULTS" && !is("off")) {
            add(Level::warning, "every engine injects faults.");
        } else if ((name == "RWFLOW_CHECKED_ACCESS" || name == "RWFLOW_GPU_SYNC" || name == "RWFLOW_GPU_BLAME" ||
                    name == "CUDA_LAUNCH_BLOCKING") &&
                   number == 1) {
            add(Level::warning, "a slow mode, for debugging.");
        } else if (name == "RWFLOW_TRACE" || name == "RWFLOW_RECORD") {
            add(Level::note, "every program that embeds the engine writes that file.", "Unset it when you are done.");
        } else if (among(team_sizes) && number > 1) {
            add(Level::warning,
                fmt::format("each operation that calls that library starts {} threads beside the workers.", number),
                "Set it to 1, and let the operations run in parallel.");
        } else if (among(bindings) && !is("false") && !is("none") && !is("disabled")) {
            add(Level::warning,
                "OpenMP binds the main thread to one place, and an engine made after that sees only those CPUs.");
        } else if (name == "OMP_WAIT_POLICY" && is("active")) {
            add(Level::warning, "idle OpenMP threads spin on the workers' cores.");
        }
    }
    if (findings.size() == before) {
        findings.push_back({"environment", Level::ok, "No variable limits or multiplies the threads."});
    }
}

void check_gpus(const GpuReport& report, Findings& findings) {
    // The engine's messages give the cause in their first sentence, and then what to do.
    const auto add = [&](Level level, const std::string& start, const std::string& message) {
        const std::size_t stop = message.find(". ");
        const bool advised = stop != std::string::npos;
        findings.push_back({"gpu", level, start + (advised ? message.substr(0, stop + 1) : message),
                            advised ? message.substr(stop + 2) : "See what nvidia-smi says."});
    };
    if (!report.problem.empty()) {
        add(report.driver_version == 0 ? Level::note : Level::warning, "No GPU can be used: ", report.problem);
    }
    for (const GpuInfo& gpu : report.gpus) {
        if (gpu.problem.empty()) {
            findings.push_back(
                {"gpu", Level::ok,
                 fmt::format("cuda:{} is {}, sm_{}, {}; the driver has CUDA {}.{}.", gpu.index, printable(gpu.name),
                             gpu.capability, detail::size_text(static_cast<double>(gpu.memory_bytes)),
                             report.driver_version / 1000, report.driver_version % 1000 / 10)});
        } else {
            add(Level::warning, fmt::format("cuda:{} cannot be used: ", gpu.index), gpu.problem);
        }
    }
}

}  // namespace

std::vector<Finding> check_machine(const Survey& survey) {
    Findings findings;
    check_affinity(survey, findings);
    findings.push_back(check_quota(survey.machine));
    findings.push_back(check_smt(survey));
    findings.push_back(check_numa(survey.machine));
    check_frequency(survey, findings);
    check_blas(survey, findings);
    check_environment(survey, findings);
    check_gpus(survey.gpus, findings);
    return findings;
}

Finding check_scaling(const Machine& machine, const Scaling& scaling) {
    constexpr double enough = 0.75;  // One busy core has a higher clock than all of them.
    const ScalingPoint& most = scaling.points.back();
    std::string text = "Speed-up on independent operations:";
    for (const ScalingPoint& point : scaling.points) {
        text += fmt::format("{}{:.2f} with {}", point.workers == 1 ? " " : ", ", point.speedup,
                            counted(static_cast<std::size_t>(point.workers), "worker"));
    }
    text += fmt::format(". An empty operation costs {}.", detail::duration_text(1e9 * scaling.operation_seconds));

    const double quota = machine.quota_cpus.value_or(most.workers);
    if (most.cpu_share < enough * std::min(1.0, quota / most.workers)) {
        return {"scaling", Level::warning,
                fmt::format("{} The workers had a CPU for only {:.0f}% of their time.", text, 100 * most.cpu_share),
                "Something else uses these CPUs. Look with top; in a virtual machine, also at its steal time."};
    }
    // An efficiency core counts as half, and a second hardware thread as nothing.
    double expected = 0;
    for (const CpuCore& core : granted_cores(machine)) {
        expected += core.slowness == 0 ? 1 : 0.5;
    }
    expected = std::min(expected, quota);
    if (most.speedup < enough * expected) {
        return {"scaling", Level::warning, fmt::format("{} These cores should give about {:.1f}.", text, expected),
                "The cores slow down when all are busy. Check the cooling and the power limit; a virtual machine's "
                "CPUs may be hardware threads of fewer cores."};
    }
    return {"scaling", Level::ok, text};
}

}  // namespace rwflow::doctor
