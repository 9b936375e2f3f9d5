#include "mpi/machine/binding.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>
#include <string_view>

#include "engine/base/cpu_grant.hpp"
#include "mpi/machine/pmix.hpp"

namespace rwflow::detail::net {
namespace {

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
    return std::ranges::find(words, word) != words.end();
}

std::string file_name_of(const std::string& path) { return std::filesystem::path{path}.filename(); }

std::string proc_file(int process, const char* name) { return "/proc/" + std::to_string(process) + '/' + name; }

/// 0 if it is not known.
int parent_of(int process) {
    std::ifstream status{proc_file(process, "status")};
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with("PPid:")) {
            return std::stoi(line.substr(5));
        }
    }
    return 0;
}

struct LauncherProcess {
    int id;
    int child;  // The one that it has started: this process, or the outermost wrapper.
    std::string program;
};

// By the program's file, since a wrapper script may have any name. Not "the first ancestor that is no rank": that of an
// orphan is init, which may use every CPU.
std::optional<LauncherProcess> find_launcher_process() {
    int child = getpid();
    for (int process = getppid(); process > 0; child = process, process = parent_of(process)) {
        std::error_code unreadable;
        std::string program = file_name_of(std::filesystem::read_symlink(proc_file(process, "exe"), unreadable));
        program = program.substr(0, program.find(' '));  // An upgrade appends " (deleted)".
        if (is_among(program, {"orterun", "orted", "prterun", "prte", "prted", "hydra_pmi_proxy"})) {
            return LauncherProcess{process, child, std::move(program)};
        }
    }
    return std::nullopt;
}

std::vector<std::string> arguments_of(int process) {
    std::vector<std::string> words;
    std::ifstream file{proc_file(process, "cmdline")};
    for (std::string word; std::getline(file, word, '\0');) {
        words.push_back(word);
    }
    return words;
}

std::vector<std::string> mca_settings() {
    std::vector<std::string> settings;
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        if (const std::string_view text = *entry; text.starts_with("OMPI_MCA_") || text.starts_with("PRTE_MCA_")) {
            settings.emplace_back(text.substr(text.find("_MCA_") + 5));
        }
    }
    return settings;
}

// "node", "slot" and "ppr:2:node" say only which machine a rank goes to, unless "PE=4" or "PE-LIST=0,1" follows.
bool mapping_chooses_cpus(std::string policy) {
    std::ranges::transform(policy, policy.begin(), [](unsigned char letter) { return std::tolower(letter); });
    const std::size_t start = policy.starts_with("ppr:") ? policy.find(':', 4) + 1 : 0;
    const std::string object = policy.substr(start, policy.find(':', start) - start);
    return !is_among(object, {"", "node", "slot"}) || policy.find("pe=") != std::string::npos ||
           policy.find("pe-list") != std::string::npos;
}

}  // namespace

bool asks_for_binding(const std::vector<std::string>& words) {
    for (std::size_t index = 0; index < words.size(); ++index) {
        const std::string& word = words[index];
        const std::size_t equals = word.find('=');
        const std::size_t start = std::min(word.find_first_not_of('-'), word.size());
        const std::string name = word.substr(start, equals - start);
        const std::string next = index + 1 < words.size() ? words[index + 1] : "";
        const std::string value = equals != std::string::npos ? word.substr(equals + 1) : next;
        if (is_among(name, {"map-by", "mapby", "rmaps_base_mapping_policy", "rmaps_default_mapping_policy"})
                ? mapping_chooses_cpus(value)
                : !value.empty() && is_among(name, {"bind-to",
                                                    "bindto",
                                                    "bind-to-core",
                                                    "bind-to-socket",
                                                    "bycore",
                                                    "bysocket",
                                                    "cpu-list",
                                                    "cpu-set",
                                                    "cpus-per-proc",
                                                    "cpus-per-rank",
                                                    "npersocket",
                                                    "rankfile",
                                                    "hwloc_base_binding_policy",
                                                    "hwloc_default_binding_policy",
                                                    "hwloc_base_cpu_list",
                                                    "hwloc_base_cpu_set",
                                                    "hwloc_default_cpu_list",
                                                    "rmaps_base_cpus_per_proc",
                                                    "rmaps_base_cpus_per_rank",
                                                    "rmaps_ppr_n_persocket",
                                                    "rmaps_rank_file_path",
                                                    "orte_rankfile"})) {
            return true;
        }
    }
    return false;
}

Binding find_binding() {
    Binding binding{granted_cpus()};
    const std::vector<std::string> settings = mca_settings();
    const std::optional<LauncherProcess> launcher = find_launcher_process();
    // With one of these settings the launcher keeps out of the ranks' way, so its CPUs are not theirs.
    if (!launcher || std::ranges::any_of(settings, [](const std::string& setting) {
            return setting.starts_with("orte_daemon_cores=") || setting.starts_with("prte_daemon_cores=");
        })) {
        return binding;
    }
    binding.launcher_cpus = cpus_of_thread(launcher->id);
    binding.may_be_default = launcher->program != "hydra_pmi_proxy";
    if (!binding.may_be_default) {
        return binding;
    }
    const std::vector<std::string> arguments = arguments_of(launcher->id);
    binding.sees_flags = launcher->program.starts_with("orte") ||
                         (!arguments.empty() && !is_among(file_name_of(arguments.front()), {"prte", "prted"}));

    const PmixBinding told = ask_pmix();
    const char* const command = std::getenv("OMPI_COMMAND");
    const bool by_wrapper =
        binding.own_cpus != (told.cpus.empty() ? cpus_of_thread(launcher->child) : told.cpus) ||
        (command != nullptr && is_among(file_name_of(command), {"taskset", "numactl", "hwloc-bind"}));
    // Open MPI marks the policy that it chooses by itself in this way.
    const bool by_policy = !told.policy.empty() && told.policy.find("IF-SUPPORTED") == std::string::npos;
    binding.sees_request = by_wrapper || by_policy || asks_for_binding(arguments) || asks_for_binding(settings);
    binding.sees_unusual_mapping =
        !is_among(told.mapping.substr(0, told.mapping.find(':')), {"", "BYCORE", "BYHWTHREAD", "BYNUMA"});
    return binding;
}

std::vector<int> binding_report(const Binding& binding) {
    return {binding.sees_request ? 1 : 0, binding.sees_flags ? 1 : 0};
}

std::vector<int> allowed_cpus(const Binding& binding, const std::vector<std::vector<int>>& reports) {
    if (binding.launcher_cpus.empty()) {
        return binding.own_cpus;
    }
    const auto on_any_rank = [&](std::size_t field) {
        return std::ranges::any_of(reports, [field](const std::vector<int>& report) { return report[field] != 0; });
    };
    const bool is_asked_for = on_any_rank(0) || (binding.sees_unusual_mapping && !on_any_rank(1));
    std::vector<int> kept;
    if (is_asked_for || !binding.may_be_default) {
        std::ranges::set_intersection(binding.own_cpus, binding.launcher_cpus, std::back_inserter(kept));
    }
    return kept.empty() ? binding.launcher_cpus : kept;
}

void rebind_threads(const std::vector<int>& from, const std::vector<int>& to) {
    std::vector<cpu_set_t> mask(to.back() / CPU_SETSIZE + 1);
    const std::size_t mask_bytes = mask.size() * sizeof(cpu_set_t);
    for (const int cpu : to) {
        CPU_SET_S(cpu, mask_bytes, mask.data());
    }
    std::error_code unreadable;
    for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/task", unreadable}) {
        if (const int thread = std::stoi(entry.path().filename()); cpus_of_thread(thread) == from) {
            sched_setaffinity(thread, mask_bytes, mask.data());
        }
    }
}

}  // namespace rwflow::detail::net
