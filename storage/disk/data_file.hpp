// The bytes of a user's file that a buffer stands for.
#pragma once

#include <optional>

#include "storage/disk/open_file.hpp"

namespace rwflow::detail {

struct DataFileOptions {
    bool read_only = false;
    std::size_t offset_bytes = 0;
    /// Of elements. Without it, all from the offset to the end of the file, which must be a whole number of them.
    /// With it, a file that may be written is created or lengthened with zeros as needed. None is ever shortened.
    std::optional<std::size_t> count{};
    std::size_t element_bytes = 1;
};

/// Offsets in the file count from `offset_bytes`. Any thread may call it; it holds no lock. All throw `DiskError`.
class DataFile {
public:
    /// `faults` must outlive this.
    /// @throws std::length_error  if the offset and the count reach past the largest possible file.
    DataFile(const std::string& path, const DataFileOptions& options, DiskFaults* faults = nullptr);

    [[nodiscard]] const std::string& path() const noexcept { return file_.path(); }
    [[nodiscard]] std::size_t size_bytes() const noexcept { return size_bytes_; }
    [[nodiscard]] bool read_only() const noexcept { return read_only_; }
    /// Whether both stand for a byte of one file, by whatever paths, and one of them may write it. Two such buffers
    /// would neither be ordered nor see each other's changes. So a storage refuses the second while the first has a
    /// handle, and otherwise waits until the first has been written back.
    [[nodiscard]] bool conflicts_with(const DataFile& other) const noexcept;

    /// After a failure, the bytes of the target are unspecified.
    void read(std::span<const CopyPiece> pieces, std::byte* target) const;
    /// It also fails if the file has been shortened, and in a forked child.
    void write(std::span<const CopyPiece> pieces, const std::byte* source) const;
    void read(std::size_t offset, std::span<std::byte> into) const {
        read(std::array{CopyPiece{offset, 0, into.size()}}, into.data());
    }
    void write(std::size_t offset, std::span<const std::byte> from) const {
        write(std::array{CopyPiece{0, offset, from.size()}}, from.data());
    }

    /// Whether `write` may be called in this process.
    [[nodiscard]] bool writable() const noexcept;

private:
    DataFile(const std::string& path, const DataFileOptions& options, DiskFaults* faults, bool is_new);

    const OpenFile file_;
    DiskFaults* const faults_;
    const bool read_only_;
    const std::size_t offset_bytes_;
    std::size_t size_bytes_ = 0;
    const int opener_;  // The process.
    dev_t device_ = 0;
    ino_t inode_ = 0;
};

}  // namespace rwflow::detail
