#include "tools/bench/contenders.hpp"

#include <stdexcept>

namespace rwflow::bench {
namespace {

std::vector<std::string> peer_environment(const std::filesystem::path& scratch_folder) {
    return {
        "OMP_MAX_TASK_PRIORITY=1000",
        "OMP_PLACES=cores",
        "OMP_PROC_BIND=spread",
        "STARPU_HOME=" + scratch_folder.string(),  // It would leave its calibration in the user's home.
        "STARPU_SILENT=1",
        "STARPU_WORKERS_GETBIND=1",  // It would escape from taskset.
    };
}

}  // namespace

Driver own_driver(std::string_view name, int timeout_seconds, std::vector<std::string> environment) {
    const auto program = find_driver(name);
    if (!program) {
        throw std::runtime_error{"cannot measure: the program \"bench-" + std::string{name} +
                                 "\" is missing. In a checkout, \"tools/run bench\" builds it; "
                                 "\"meson install\" puts it in libexec/rwflow."};
    }
    return {.program = *program, .default_environment = std::move(environment), .timeout_seconds = timeout_seconds};
}

Field assemble_field(const std::vector<RuntimeTraits>& peers, const std::filesystem::path& scratch_folder,
                     int timeout_seconds, const std::string& prefix, bool with_buffers) {
    Field field;
    const auto add_own = [&](const RuntimeTraits& traits) {
        const Driver own = own_driver(prefix + std::string{traits.name}, timeout_seconds);
        try {
            field.contenders.push_back({traits, own, own.ask({"version"})});
        } catch (const DriverError& error) {
            throw std::runtime_error{"cannot measure: " + own.program.string() + ": " + error.what()};
        }
    };
    add_own(own_traits);
    if (with_buffers) {
        add_own(buffers_traits);
    }
    for (const RuntimeTraits& peer : peers) {
        const auto program = find_driver(prefix + std::string{peer.name});
        if (!program) {
            field.left_out.push_back({peer.name, "it was not found when rwflow was built. To add it, " +
                                                     std::string{peer.how_to_get} + ", then run \"tools/run bench\"."});
            continue;
        }
        const Driver driver{*program, peer_environment(scratch_folder), timeout_seconds};
        try {
            field.contenders.push_back({peer, driver, driver.ask({"version"})});
        } catch (const DriverError& error) {
            field.left_out.push_back({peer.name, std::string{"its driver does not work: "} + error.what()});
        }
    }
    return field;
}

}  // namespace rwflow::bench
