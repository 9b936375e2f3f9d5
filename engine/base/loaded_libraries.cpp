#include "engine/base/loaded_libraries.hpp"

#include <dlfcn.h>
#include <link.h>

#include <exception>

namespace rwflow::detail {
namespace {

// Only names are collected here: dlopen under the lock that dl_iterate_phdr holds can deadlock.
std::vector<std::string> library_paths() {
    struct Walk {
        std::vector<std::string> paths;
        std::exception_ptr error;  // Must not unwind through the loader.
    } walk;
    dl_iterate_phdr(
        [](dl_phdr_info* library, std::size_t /*size*/, void* data) {
            auto& state = *static_cast<Walk*>(data);
            try {
                if (library->dlpi_name != nullptr && *library->dlpi_name != '\0') {
                    state.paths.emplace_back(library->dlpi_name);
                }
                return 0;
            } catch (...) {
                state.error = std::current_exception();
                return 1;
            }
        },
        &walk);
    if (walk.error) {
        std::rethrow_exception(walk.error);
    }
    return std::move(walk.paths);
}

}  // namespace

std::vector<LoadedLibrary> LoadedLibrary::all() {
    std::vector<LoadedLibrary> libraries;
    for (std::string& path : library_paths()) {
        if (void* handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
            libraries.push_back(LoadedLibrary{std::move(path), std::shared_ptr<void>{handle, dlclose}});
        }
    }
    return libraries;
}

void* LoadedLibrary::own_symbol(const std::string& name) const {
    void* address = dlsym(handle_.get(), name.c_str());
    Dl_info owner{};
    return address != nullptr && dladdr(address, &owner) != 0 && path_ == owner.dli_fname ? address : nullptr;
}

}  // namespace rwflow::detail
