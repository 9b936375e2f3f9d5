#include "storage/disk/data_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <limits>

#include "engine/base/assert.hpp"
#include "engine/base/process.hpp"
#include "engine/base/scope_exit.hpp"
#include "engine/base/text.hpp"

namespace rwflow::detail {
namespace {

std::string file_in_words(const std::string& path) { return "the file \"" + printable(path) + '"'; }

bool may_create(const DataFileOptions& options) noexcept { return !options.read_only && options.count.has_value(); }

bool is_missing(const std::string& path) noexcept {
    struct stat status {};
    return lstat(path.c_str(), &status) != 0 && errno == ENOENT;
}

std::size_t end_in_file(std::span<const CopyPiece> pieces, std::size_t CopyPiece::*offset) noexcept {
    std::size_t end = 0;
    for (const CopyPiece& piece : pieces) {
        end = std::max(end, piece.*offset + piece.size_bytes);
    }
    return end;
}

int open_data_file(const std::string& path, const DataFileOptions& options) {
    constexpr auto largest = static_cast<std::size_t>(std::numeric_limits<off_t>::max());
    RWFLOW_ASSERT(options.element_bytes != 0);
    if (options.offset_bytes > largest ||
        options.count.value_or(0) > (largest - options.offset_bytes) / options.element_bytes) {
        throw std::length_error{"cannot open " + file_in_words(path) +
                                ": the offset and the count reach past the largest size of a file"};
    }
    // Without O_NONBLOCK, opening a FIFO would wait for a writer. Regular files ignore the flag.
    const int flags = (options.read_only ? O_RDONLY : O_RDWR) | (may_create(options) ? O_CREAT : 0);
    const int descriptor = open_descriptor(path, flags | O_NONBLOCK | O_NOCTTY, 0666);
    if (descriptor < 0) {
        const int error = errno;
        std::string message = "cannot open " + file_in_words(path) + ": " + error_words(error) + '.';
        if (!options.read_only && error == ENOENT && !options.count) {
            message += " To create it, give its size.";
        } else if (!options.read_only && (error == EACCES || error == EROFS || error == EPERM || error == ETXTBSY)) {
            message += " If you only read it, open it read-only.";
        }
        throw DiskError{error, path, message};
    }
    return descriptor;
}

}  // namespace

DataFile::DataFile(const std::string& path, const DataFileOptions& options, DiskFaults* faults)
    : DataFile{path, options, faults, may_create(options) && is_missing(path)} {}

DataFile::DataFile(const std::string& path, const DataFileOptions& options, DiskFaults* faults, bool is_new)
    : file_{open_data_file(path, options), path, file_in_words(path), "Make room on its file system."},
      faults_{faults},
      read_only_{options.read_only},
      offset_bytes_{options.offset_bytes},
      opener_{os::process_id()} {
    const struct stat status = file_.status();
    if (S_ISDIR(status.st_mode)) {
        file_.fail("open", EISDIR, error_words(EISDIR) + '.');
    }
    if (!S_ISREG(status.st_mode)) {
        file_.fail("open", EINVAL, "it is a pipe or a device. Copy its data to a regular file.");
    }
    device_ = status.st_dev;
    inode_ = status.st_ino;
    const auto length = static_cast<std::size_t>(status.st_size);
    const std::string has = "it has " + std::to_string(length) + " bytes";
    if (!options.count) {
        if (offset_bytes_ > length) {
            file_.fail("open", EINVAL, has + ", and the offset is " + std::to_string(offset_bytes_) + '.');
        }
        size_bytes_ = length - offset_bytes_;
        if (size_bytes_ % options.element_bytes != 0) {
            file_.fail("open", EINVAL,
                       "its " + std::to_string(size_bytes_) + " bytes from offset " + std::to_string(offset_bytes_) +
                           " are no whole number of elements of " + std::to_string(options.element_bytes) +
                           " bytes. Check the type and the offset, or give a count.");
        }
        return;
    }
    size_bytes_ = *options.count * options.element_bytes;
    const std::size_t end = offset_bytes_ + size_bytes_;
    if (end <= length) {
        return;
    }
    if (read_only_) {
        file_.fail("open", EINVAL,
                   has + ", but " + std::to_string(*options.count) + " elements from offset " +
                       std::to_string(offset_bytes_) + " need " + std::to_string(end) +
                       ". A file that is opened read-only is not extended.");
    }
    ScopeExit remove{[&] {
        if (is_new && length == 0) {
            unlink(path.c_str());
        }
    }};
    file_.extend(end);
    remove.dismiss();
}

bool DataFile::conflicts_with(const DataFile& other) const noexcept {
    const auto bytes = [](const DataFile& file) {
        return Region::range(file.offset_bytes_, file.offset_bytes_ + file.size_bytes_);
    };
    return device_ == other.device_ && inode_ == other.inode_ && !(read_only_ && other.read_only_) &&
           bytes(*this).overlaps(bytes(other));
}

bool DataFile::writable() const noexcept { return !read_only_ && opener_ == os::process_id(); }

void DataFile::read(std::span<const CopyPiece> pieces, std::byte* target) const {
    RWFLOW_ASSERT(end_in_file(pieces, &CopyPiece::from) <= size_bytes_);
    file_.read(offset_bytes_, pieces, target, faults_ != nullptr ? faults_->next_read() : DiskFault::none);
}

void DataFile::write(std::span<const CopyPiece> pieces, const std::byte* source) const {
    const std::size_t end = end_in_file(pieces, &CopyPiece::to);
    RWFLOW_ASSERT(end <= size_bytes_);
    if (!writable()) {
        file_.fail("write", EPERM,
                   read_only_ ? "it was opened read-only."
                              : "it was opened before this process was forked. Open it again in the child.");
    }
    // A write past the end would put zeros in place of the lost bytes, and later reads would take them for data.
    if (const auto length = static_cast<std::size_t>(file_.status().st_size); length < offset_bytes_ + end) {
        file_.fail("write", EIO,
                   "something has shortened it to " + std::to_string(length) + " bytes while it was in use.");
    }
    file_.write(offset_bytes_, pieces, source, faults_ != nullptr ? faults_->next_write() : DiskFault::none);
}

}  // namespace rwflow::detail
