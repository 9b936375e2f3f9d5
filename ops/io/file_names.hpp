// What the name of a file says, for the readers of folders and archives.
#pragma once

#include <algorithm>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

namespace rwflow::detail {

/// For ASCII letters only, whatever the locale.
inline std::string lower_case(std::string text) {
    for (char& letter : text) {
        letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    }
    return text;
}

/// Whether `name`, in any case, is one of `names`, which are in lower case.
inline bool is_named(const std::filesystem::path& name, std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, lower_case(name.string())) != names.end();
}

/// Whether the last name in `path` is hidden, or is one that systems and tools leave among people's files.
inline bool is_clutter(const std::filesystem::path& path) {
    const std::filesystem::path name = path.filename();
    return (name.native().starts_with('.') && name != "." && name != "..") ||
           is_named(name, {"__macosx",
                           "network trash folder",
                           "temporary items",  // macOS
                           "$recycle.bin",
                           "recycler",
                           "system volume information",
                           "found.000",
                           "thumbs.db",
                           "desktop.ini",  // Windows
                           "@eadir",
                           "@tmp",
                           "#recycle",
                           "#snapshot",  // Synology
                           "@__thumb",
                           "@recycle",
                           "@recently-snapshot",
                           "@transcode",  // QNAP
                           "~snapshot",
                           "lost+found",
                           "lost.dir",
                           "__pycache__"});
}

inline bool named_as_jpeg(const std::filesystem::path& path) {
    return is_named(path.extension(), {".jpg", ".jpeg", ".jpe", ".jfif"});
}

/// The name that a file has once it is unpacked: "a.json" for "data/a.json.tar.gz".
inline std::filesystem::path unpacked_name(const std::filesystem::path& path) {
    std::filesystem::path name = path.filename();
    while (is_named(name.extension(), {".gz", ".xz", ".bz2", ".zst", ".lz4", ".tar", ".tgz", ".zip", ".7z"})) {
        name = name.stem();
    }
    return name;
}

}  // namespace rwflow::detail
