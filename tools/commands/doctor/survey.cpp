#include "tools/commands/doctor/survey.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string_view>

#include "engine/base/loaded_libraries.hpp"
#include "engine/base/settings.hpp"
#include "engine/base/text.hpp"
#include "engine/determinism/schedule_settings.hpp"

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
        // The engine ignores blanks around a value too.
        constexpr std::string_view blanks = " \t\r\n";
        const std::size_t first =
            equals != std::string_view::npos ? text.find_first_not_of(blanks, equals + 1) : equals;
        if (first != std::string_view::npos) {
            variables.emplace(text.substr(0, equals), text.substr(first, text.find_last_not_of(blanks) + 1 - first));
        }
    }
    return variables;
}

// Without opening it, which would empty it.
std::error_code why_unwritable(const std::string& path) {
    std::error_code ignored;
    if (std::filesystem::is_directory(path, ignored)) {
        return std::make_error_code(std::errc::is_a_directory);
    }
    const std::string folder = path.substr(0, path.rfind('/') + 1) + '.';
    const bool writable = access(path.c_str(), W_OK) == 0 || (errno == ENOENT && access(folder.c_str(), W_OK) == 0);
    return {writable ? 0 : errno, std::generic_category()};
}

std::string try_engine_variables(const std::map<std::string, std::string>& variables) {
    for (const std::string name : {"RWFLOW_RECORD", "RWFLOW_TRACE"}) {
        const auto found = variables.find(name);
        if (found == variables.end()) {
            continue;
        }
        constexpr std::string_view prefix = "append:";
        const std::string& value = found->second;
        const bool appends = name == "RWFLOW_RECORD" && value.starts_with(prefix);
        if (const std::error_code error = why_unwritable(value.substr(appends ? prefix.size() : 0))) {
            return "cannot start the engine: " + name + " is " + detail::quote(value) +
                   ", but that file cannot be written: " + error.message() + '.';
        }
        unsetenv(name.c_str());
    }
    try {
        detail::resolve_schedule(detail::resolve_options({}));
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
    survey.bad_variable = try_engine_variables(survey.variables);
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
