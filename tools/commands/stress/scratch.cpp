#include "tools/commands/stress/scratch.hpp"

#include <algorithm>
#include <cstdlib>
#include <system_error>

#include "engine/base/text.hpp"

namespace rwflow::stress {

Scratch::Scratch(const std::string& parent) {
    const char* const temporary = std::getenv("TMPDIR");
    const std::string chosen = !parent.empty() ? parent : temporary != nullptr && *temporary != 0 ? temporary : "/tmp";
    std::string name = chosen + "/rwflow-stress-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) {
        const std::string cause = std::generic_category().message(errno);
        throw std::invalid_argument{"cannot make a directory in " + detail::quote(chosen) + ": " + cause +
                                    ". Give another with --spill."};
    }
    path_ = std::filesystem::canonical(name);
}

Scratch::~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
}

bool Scratch::has_leftovers() const {
    std::error_code ignored;
    const auto leads_here = [&](const std::filesystem::path& descriptor) {
        return std::filesystem::read_symlink(descriptor, ignored).parent_path() == path_;
    };
    return !std::filesystem::is_empty(path_) ||
           std::ranges::any_of(std::filesystem::directory_iterator{"/proc/self/fd", ignored}, leads_here);
}

}  // namespace rwflow::stress
