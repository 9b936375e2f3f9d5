// The only file that includes zlib.
#include "ops/io/input_stream.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <new>
#include <stdexcept>
#include <system_error>

#include "engine/base/text.hpp"
#include "ops/io/unpack.hpp"

namespace rwflow::detail {
namespace {

constexpr std::size_t chunk_bytes = std::size_t{64} << 10;
constexpr std::size_t max_read_bytes = std::size_t{1} << 20;  // Of one call, so that a limit stops the reading soon.
// Deflate spends at least two bits on a match, which gives at most 258 bytes.
constexpr std::uint64_t max_inflation = 1032;
// Unpacking holds a file and its archive in memory, whatever limit a reader that streams has set.
constexpr std::size_t max_unpacked_bytes = std::size_t{2} << 30;
// As in a zip archive that holds a .tar.xz.
constexpr int max_layers = 3;

[[noreturn]] void fail_with_errno() { throw std::invalid_argument{std::generic_category().message(errno)}; }

[[noreturn]] void fail_with_limit(const char* complaint, std::size_t limit_bytes) {
    throw std::invalid_argument{complaint + limit_text(limit_bytes)};
}

}  // namespace

void InputStream::Close::operator()(gzFile_s* file) const noexcept { gzclose(file); }

InputStream::InputStream(const std::string& path, std::size_t limit_bytes) : ahead_(file_kind_bytes, '\0') {
    const int descriptor =
        path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        fail_with_errno();
    }
    file_.reset(gzdopen(descriptor, "rb"));
    if (!file_) {
        close(descriptor);
        throw std::bad_alloc{};
    }
    if (struct stat status{}; fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) {
        file_bytes_ = status.st_size;
    }
    set_limit(limit_bytes);
    gzipped_ = gzdirect(file_.get()) == 0;
    check_file();

    ahead_.resize(read_file(ahead_));
    for (int layers = 0; const std::optional<FileKind> kind = file_kind(ahead_); ++layers) {
        if (kind->family == FileKind::Family::picture) {
            return;
        }
        if (kind->family == FileKind::Family::unreadable) {
            throw std::invalid_argument{std::string{kind->name}};
        }
        if (kind->family == FileKind::Family::gzip || layers == max_layers) {
            throw std::invalid_argument{layers == 0 ? "it has been gzipped twice. Run gunzip on it once."
                                                    : "it holds another packed file. Unpack it first."};
        }
        set_limit(std::min(limit_bytes, max_unpacked_bytes));
        ahead_ = unpack(read_rest(), *kind, limit_bytes_);
        ahead_used_ = 0;
        file_.reset();
        gzipped_ = false;
    }
}

void InputStream::set_limit(std::size_t limit_bytes) {
    limit_bytes_ = limit_bytes;
    if (file_bytes_ > limit_bytes_) {
        fail_with_limit("it is larger than ", limit_bytes_);
    }
}

void InputStream::check_file() const {
    int status = Z_OK;
    gzerror(file_.get(), &status);
    switch (status) {
        case Z_OK:
            return;
        case Z_ERRNO:
            fail_with_errno();
        case Z_MEM_ERROR:
            throw std::bad_alloc{};
        default:
            throw std::invalid_argument{status == Z_BUF_ERROR ? "its gzip data is truncated. Copy it again."
                                                              : "its gzip data is damaged. Copy it again."};
    }
}

std::size_t InputStream::read_file(std::span<char> out) {
    std::size_t filled = 0;
    for (int count = 1; filled < out.size() && count > 0; filled += count) {
        if (gzipped_) {
            // If a truncated file ends just as zlib's output is full, zlib notices only when it tries to read on.
            gzclearerr(file_.get());
        }
        count = gzread(file_.get(), &out[filled], static_cast<unsigned>(std::min(out.size() - filled, max_read_bytes)));
        check_file();
        content_bytes_ += count;
        if (content_bytes_ > limit_bytes_) {
            fail_with_limit(gzipped_ ? "it inflates to more than " : "it is larger than ", limit_bytes_);
        }
    }
    return filled;
}

std::size_t InputStream::read(std::span<char> out) {
    const std::size_t size = ahead_.copy(out.data(), out.size(), ahead_used_);
    ahead_used_ += size;
    return file_ ? size + read_file(out.subspan(size)) : size;
}

std::string InputStream::read_rest() {
    std::string bytes;
    // With one byte to spare, a single read finds the end of a plain file.
    const std::size_t first_step = gzipped() ? chunk_bytes : most_bytes().value_or(chunk_bytes) + 1;
    for (std::size_t step = first_step;; step = chunk_bytes) {
        const std::size_t size = bytes.size();
        bytes.resize(size + step);
        bytes.resize(size + read({bytes.data() + size, step}));
        if (bytes.size() < size + step) {
            return bytes;
        }
    }
}

std::optional<std::uint64_t> InputStream::most_bytes() const noexcept {
    if (!file_) {
        return ahead_.size();
    }
    return gzipped_ && file_bytes_ ? *file_bytes_ * max_inflation : file_bytes_;
}

std::string unreadable(const std::string& path) {
    return "cannot read " + (path == "-" ? "stdin" : quote(path)) + ": ";
}

}  // namespace rwflow::detail
