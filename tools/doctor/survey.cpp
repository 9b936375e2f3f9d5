#include "tools/doctor/survey.hpp"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <string_view>

#include "engine/os/loaded_libraries.hpp"
#include "engine/support/settings.hpp"

namespace rwflow::doctor {
namespace {

std::string first_word(const std::string& path) {
    std::string word;
    std::ifstream{path} >> word;
    return word;
}

std::map<std::string, std::string> read_environment() {
    std::map<std::string, std::string> variables;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const std::string_view text{*entry};
        const std::size_t equals = text.find('=');
        if (equals != std::string_view::npos && text.find_first_not_of(" \t\r\n", equals + 1) != std::string::npos) {
            variables.emplace(text.substr(0, equals), text.substr(equals + 1));
        }
    }
    return variables;
}

std::string try_engine_variables() {
    // Checking these would empty the files that they name.
    unsetenv("RWFLOW_RECORD");
    unsetenv("RWFLOW_TRACE");
    try {
        detail::resolve_options({});
        detail::least_log_level();
        return {};
    } catch (const std::invalid_argument& error) {
        return error.what();
    }
}

std::string openblas_kernels() {
    for (const detail::LoadedLibrary& library : detail::LoadedLibrary::all()) {
        if (auto* get_name = library.function<char*()>("openblas_get_corename")) {
            return get_name();
        }
    }
    return {};
}

}  // namespace

Survey survey_this_machine() {
    Survey survey;
    survey.machine = detail::this_machine();
    survey.online_cpus = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
    const std::string cpus = "/sys/devices/system/cpu/";
    const std::string frequency = cpus + "cpu" + std::to_string(survey.machine.granted_cpus.front()) + "/cpufreq/";
    survey.smt_control = first_word(cpus + "smt/control");
    survey.frequency_driver = first_word(frequency + "scaling_driver");
    survey.frequency_governor = first_word(frequency + "scaling_governor");

    survey.variables = read_environment();
    survey.bad_variable = try_engine_variables();
    for (const auto& [name, value] : survey.variables) {
        if (name.starts_with("RWFLOW_")) {
            unsetenv(name.c_str());
        }
    }

    Options quiet{.log = [](LogLevel, std::string_view) {}};  // The warnings become findings.
    survey.libraries = limit_library_threads(quiet);
    survey.blas_kernels = openblas_kernels();
#ifdef __x86_64__
    survey.has_avx2 = __builtin_cpu_supports("avx2") != 0;
#endif
    survey.gpus = find_gpus();
    return survey;
}

}  // namespace rwflow::doctor
