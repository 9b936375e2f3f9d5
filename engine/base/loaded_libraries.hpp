// The shared libraries that are already in the process.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace rwflow::detail {

/// Keeps its library loaded for as long as a copy lives.
class LoadedLibrary {
public:
    /// Every shared library of the process, in load order. Loads nothing.
    static std::vector<LoadedLibrary> all();

    [[nodiscard]] const std::string& path() const noexcept { return path_; }

    /// Null unless this library defines `name` itself: a definition in one of its dependencies does not count.
    template <class Signature>
    [[nodiscard]] Signature* function(const std::string& name) const {
        return reinterpret_cast<Signature*>(own_symbol(name));
    }

private:
    LoadedLibrary(std::string path, std::shared_ptr<void> handle) noexcept
        : path_{std::move(path)}, handle_{std::move(handle)} {}
    [[nodiscard]] void* own_symbol(const std::string& name) const;

    std::string path_;
    std::shared_ptr<void> handle_;
};

}  // namespace rwflow::detail
