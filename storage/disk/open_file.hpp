// A descriptor that is read and written at offsets, and the errors of that. Spill files and data files share it.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <rwflow/disk_error.hpp>
#include <span>
#include <string>
#include <string_view>

#include "engine/base/region.hpp"
#include "storage/disk/disk_faults.hpp"

namespace rwflow::detail {

/// One run of a copy, by its offsets in the source and in the target.
struct CopyPiece {
    std::size_t from = 0;
    std::size_t to = 0;
    std::size_t size_bytes = 0;
};

/// Any thread may use it. It holds no lock.
class OpenFile {
public:
    /// Takes over `descriptor`. `subject` is the file in a message, and `when_full` the advice for a full disk.
    OpenFile(int descriptor, std::string path, std::string subject, const char* when_full) noexcept;
    OpenFile(const OpenFile&) = delete;
    OpenFile& operator=(const OpenFile&) = delete;
    ~OpenFile();

    /// Offsets in the file count from `origin`. With a `fault`, the call fails when it has moved half of the first
    /// piece.
    /// @throws DiskError  after which the target's bytes are unspecified.
    void read(std::size_t origin, std::span<const CopyPiece> pieces, std::byte* target, DiskFault fault) const;
    void write(std::size_t origin, std::span<const CopyPiece> pieces, const std::byte* source, DiskFault fault) const;

    /// Lengthens the file with zeros that take no room, unless it is that long already.
    void extend(std::size_t size_bytes) const;
    /// Gives the room of these bytes back to the file system, if that can take it.
    void discard(ByteRange range) const noexcept;
    [[nodiscard]] struct stat status() const;

    [[nodiscard]] const std::string& path() const noexcept { return path_; }
    /// Throws "cannot `verb` the subject: `cause`".
    [[noreturn]] void fail(std::string_view verb, int error, const std::string& cause) const;

private:
    void read_run(std::size_t offset, std::span<std::byte> into) const;
    [[noreturn]] void fail_to_write(std::string_view verb, int error, std::string_view note = {}) const;

    int descriptor_;
    const std::string path_;
    const std::string subject_;
    const char* const when_full_;
};

/// The system's words for a value of `errno`.
[[nodiscard]] std::string error_words(int error);
/// `open`, closed on exec, and repeated if a signal interrupts it.
[[nodiscard]] int open_descriptor(const std::string& path, int flags, mode_t mode) noexcept;

}  // namespace rwflow::detail
