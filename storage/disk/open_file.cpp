#include "storage/disk/open_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "engine/base/output_file.hpp"

namespace rwflow::detail {
namespace {

// Copying a gap this long from the page cache takes about as long as one more system call.
constexpr std::size_t widest_gap_read_bytes = 4096;
// What one read of several runs may span. It is memory outside the budget, for the time of the call.
constexpr std::size_t widest_batch_bytes = std::size_t{256} << 10U;
constexpr std::string_view injected_note = " (injected fault)";

std::string ends_early(std::size_t offset) { return "it ends before byte " + std::to_string(offset); }

}  // namespace

std::string error_words(int error) { return std::generic_category().message(error); }

int open_descriptor(const std::string& path, int flags, mode_t mode) noexcept {
    if (path.find('\0') != std::string::npos) {  // The system would open another file.
        errno = EINVAL;
        return -1;
    }
    int descriptor = -1;
    do {
        descriptor = ::open(path.c_str(), flags | O_CLOEXEC, mode);
    } while (descriptor < 0 && errno == EINTR);
    return descriptor;
}

OpenFile::OpenFile(int descriptor, std::string path, std::string subject, const char* when_full) noexcept
    : descriptor_{descriptor}, path_{std::move(path)}, subject_{std::move(subject)}, when_full_{when_full} {
    // In a process that was started without stdout or stderr, whatever it prints would land in this file.
    if (descriptor_ <= STDERR_FILENO) {
        if (const int moved = fcntl(descriptor_, F_DUPFD_CLOEXEC, STDERR_FILENO + 1); moved >= 0) {
            ::close(std::exchange(descriptor_, moved));
        }
    }
}

OpenFile::~OpenFile() { ::close(descriptor_); }

void OpenFile::fail(std::string_view verb, int error, const std::string& cause) const {
    throw DiskError{error, path_, "cannot " + std::string{verb} + ' ' + subject_ + ": " + cause};
}

void OpenFile::fail_to_write(std::string_view verb, int error, std::string_view note) const {
    std::string cause = error_words(error) + std::string{note} + '.';
    if (error == ENOSPC || error == EDQUOT) {
        cause += std::string{" "} + when_full_;
    } else if (error == EFBIG) {
        cause += " Raise the limit on the size of files (ulimit -f), or use another file system.";
    }
    fail(verb, error, cause);
}

void OpenFile::read_run(std::size_t offset, std::span<std::byte> into) const {
    while (!into.empty()) {
        const ssize_t count = ::pread(descriptor_, into.data(), into.size(), static_cast<off_t>(offset));
        if (count > 0) {
            offset += static_cast<std::size_t>(count);
            into = into.subspan(static_cast<std::size_t>(count));
        } else if (count == 0) {
            fail("read", EIO, ends_early(offset) + ". Something has shortened it while it was in use.");
        } else if (const int error = errno; error != EINTR) {
            fail("read", error, error_words(error) + '.');
        }
    }
}

// Pieces that lie close together are read in one call, with their gaps.
void OpenFile::read(std::size_t origin, std::span<const CopyPiece> pieces, std::byte* target, DiskFault fault) const {
    if (fault != DiskFault::none && !pieces.empty()) [[unlikely]] {
        const auto [from, to, size_bytes] = pieces.front();
        std::fill_n(target + to, size_bytes, std::byte{0xDB});
        read_run(origin + from, {target + to, size_bytes / 2});
        const bool is_short = fault == DiskFault::short_read;
        const std::string cause = is_short ? ends_early(origin + from + size_bytes / 2) : error_words(EIO);
        fail("read", EIO, cause + std::string{injected_note} + '.');
    }
    std::vector<std::byte> spanned;
    while (!pieces.empty()) {
        const std::size_t begin = pieces.front().from;
        std::size_t end = begin + pieces.front().size_bytes;
        std::size_t count = 1;
        for (; count < pieces.size(); ++count) {
            const CopyPiece& next = pieces[count];
            if (next.from < end || next.from - end > widest_gap_read_bytes ||
                next.from + next.size_bytes - begin > widest_batch_bytes) {
                break;
            }
            end = next.from + next.size_bytes;
        }
        if (count == 1) {
            read_run(origin + begin, {target + pieces.front().to, end - begin});
        } else {
            spanned.resize(end - begin);
            read_run(origin + begin, spanned);
            for (const CopyPiece& piece : pieces.first(count)) {
                std::copy_n(spanned.data() + (piece.from - begin), piece.size_bytes, target + piece.to);
            }
        }
        pieces = pieces.subspan(count);
    }
}

// Each piece takes a call. To write the gaps too would undo what another thread or process writes there meanwhile.
void OpenFile::write(std::size_t origin, std::span<const CopyPiece> pieces, const std::byte* source,
                     DiskFault fault) const {
    const os::WriteSignalsHeld held;
    for (CopyPiece rest : pieces) {
        rest.size_bytes /= fault != DiskFault::none ? 2 : 1;
        while (rest.size_bytes != 0) {
            const ssize_t count =
                ::pwrite(descriptor_, source + rest.from, rest.size_bytes, static_cast<off_t>(origin + rest.to));
            if (count > 0) {
                const auto done = static_cast<std::size_t>(count);
                rest = {rest.from + done, rest.to + done, rest.size_bytes - done};
            } else if (const int error = count == 0 ? ENOSPC : errno; error != EINTR) {
                held.discard_for(error);
                fail_to_write("write", error);
            }
        }
        if (fault != DiskFault::none) [[unlikely]] {
            fail_to_write("write", fault == DiskFault::full ? ENOSPC : EIO, injected_note);
        }
    }
}

// Unlike `ftruncate`, this cannot shorten a file that another process extends at the same time.
void OpenFile::extend(std::size_t size_bytes) const {
    const os::WriteSignalsHeld held;
    int error = 0;
    do {
        error = posix_fallocate(descriptor_, static_cast<off_t>(size_bytes - 1), 1);
    } while (error == EINTR);
    if (error != 0) {
        held.discard_for(error);
        fail_to_write("extend", error);
    }
}

void OpenFile::discard(ByteRange range) const noexcept {
    const os::WriteSignalsHeld held;
    if (fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(range.begin),
                  static_cast<off_t>(range.end - range.begin)) != 0) {
        held.discard_for(errno);
    }
}

struct stat OpenFile::status() const {
    struct stat status {};
    if (fstat(descriptor_, &status) != 0) {
        const int error = errno;
        fail("examine", error, error_words(error) + '.');
    }
    return status;
}

}  // namespace rwflow::detail
