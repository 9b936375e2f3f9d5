#include "engine/observe/destination.hpp"

#include <atomic>
#include <stdexcept>
#include <system_error>

#include "engine/base/launch.hpp"
#include "engine/base/process.hpp"
#include "engine/base/settings.hpp"
#include "engine/base/text.hpp"

namespace rwflow::detail::trace {
namespace {

// Before the extension, so that a viewer still knows the file. A device, such as /dev/null, has only one name.
std::string with_infix(std::string path, const std::string& infix) {
    const std::size_t name = path.rfind('/') + 1;
    const std::size_t dot = path.rfind('.');
    const bool is_device = path.starts_with("/dev/") && !path.starts_with("/dev/shm/");
    return is_device ? path : path.insert(dot != std::string::npos && dot > name ? dot : path.size(), '.' + infix);
}

}  // namespace

std::optional<std::uint64_t> launcher_rank() {
    const std::optional<Launcher> launcher = find_launcher();
    return launcher ? launcher->rank : std::nullopt;
}

Destination::Destination(const Options& options)
    : path_{options.trace.empty() ? trace_in_environment() : options.trace}, from_environment_{options.trace.empty()} {}

std::string Destination::open(os::OutputFile& file) const {
    static constinit std::atomic<unsigned> engines{0};
    const auto own = [](const std::string& path, unsigned engine) {
        return with_infix(path, std::to_string(os::process_id()) + '-' + std::to_string(engine));
    };
    std::string base = path_;
    if (const auto rank = launcher_rank()) {
        base = with_infix(base, "rank" + std::to_string(*rank));
    }
    unsigned engine = from_environment_ ? ++engines : 1;
    std::string path = engine > 1 || (from_environment_ && os::is_forked_copy()) ? own(base, engine) : base;
    try {
        while (!file.open(path)) {
            path = own(base, path == base ? engine : ++engine);
            if (path == base) {
                throw std::system_error{std::make_error_code(std::errc::device_or_resource_busy)};
            }
        }
    } catch (const std::system_error& error) {
        refuse(error);
    }
    return path;
}

void Destination::refuse(const std::system_error& error) const {
    throw std::invalid_argument{std::string{"cannot start the engine: "} +
                                (from_environment_ ? "RWFLOW_TRACE" : "Options::trace") + " is " + quote(path_) +
                                ", but that file cannot be written: " + error.code().message() +
                                ". Give a file in a folder that you may write to."};
}

}  // namespace rwflow::detail::trace
