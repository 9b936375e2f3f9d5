// What a file is, going by its first bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace rwflow::detail {

/// So many bytes from the start of a file are enough for `file_kind`.
inline constexpr std::size_t file_kind_bytes = 512;

struct FileKind {
    enum class Family : std::uint8_t {
        gzip,
        compressed,  ///< By another program than gzip.
        archive,
        picture,
        unreadable,  ///< No reader of ours takes it.
    };

    Family family;
    /// Of the format, such as "zip". For the family `unreadable`, what the file is and what to do.
    std::string_view name;
};

/// Nothing for text, and for binary data of other kinds.
std::optional<FileKind> file_kind(std::string_view start);

}  // namespace rwflow::detail
