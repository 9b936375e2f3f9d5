// What the readers of folders share.
#pragma once

#include <filesystem>
#include <string>

namespace rwflow::detail {

/// For ASCII letters only, whatever the locale.
inline std::string lower_case(std::string text) {
    for (char& letter : text) {
        letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    }
    return text;
}

/// As are the twins, named ._NAME, that macOS puts into archives, and their folder.
inline bool is_hidden(const std::filesystem::path& path) {
    const std::string name = path.filename().string();
    return name.starts_with('.') || name == "__MACOSX";
}

inline bool named_as_jpeg(const std::filesystem::path& path) {
    const std::string ending = lower_case(path.extension().string());
    return ending == ".jpg" || ending == ".jpeg" || ending == ".jpe" || ending == ".jfif";
}

}  // namespace rwflow::detail
