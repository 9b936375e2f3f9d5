// The only file that includes zlib.
#include "ops/io/input_stream.hpp"

#include <sys/stat.h>

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <new>
#include <stdexcept>
#include <string_view>
#include <system_error>

#include "engine/base/text.hpp"
#include "ops/io/unpack.hpp"

namespace rwflow::detail {
namespace {

constexpr std::size_t chunk_bytes = std::size_t{64} << 10;
constexpr std::string_view gzip_mark = "\x1f\x8b";
constexpr int gzip_window_bits = MAX_WBITS + 16;
// Deflate spends at least two bits on a match, which gives at most 258 bytes.
constexpr std::uint64_t max_inflation = 1032;
// Unpacking holds a file and its archive in memory, whatever limit a reader that streams has set.
constexpr std::size_t max_unpacked_bytes = std::size_t{2} << 30;
// As in a zip archive that holds a .tar.xz.
constexpr int max_layers = 3;

struct CloseFile {
    void operator()(std::FILE* file) const noexcept { static_cast<void>(std::fclose(file)); }
};

[[noreturn]] void fail_with_errno() { throw std::invalid_argument{std::generic_category().message(errno)}; }

[[noreturn]] void fail_with_limit(const char* complaint, std::size_t limit_bytes) {
    throw std::invalid_argument{complaint + limit_text(limit_bytes)};
}

}  // namespace

struct InputStream::State {
    State(const std::string& path, std::size_t limit)
        : opened{path == "-" ? nullptr : std::fopen(path.c_str(), "rbe")}, file{path == "-" ? stdin : opened.get()} {
        if (file == nullptr) {
            fail_with_errno();
        }
        if (struct stat status{}; fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode)) {
            file_bytes = status.st_size;
        }
        set_limit(limit);
        waiting = {chunk.data(), read_file({chunk.data(), gzip_mark.size()})};
        gzipped = waiting == gzip_mark;
        if (gzipped && inflateInit2(&stream, gzip_window_bits) != Z_OK) {
            throw std::bad_alloc{};
        }
    }
    State(const State&) = delete;
    State& operator=(const State&) = delete;
    ~State() {
        if (gzipped) {
            inflateEnd(&stream);
        }
    }

    void set_limit(std::size_t limit) {
        limit_bytes = limit;
        if (file_bytes > limit_bytes) {
            fail_with_limit("it is larger than ", limit_bytes);
        }
    }

    std::size_t read_file(std::span<char> out) {
        const std::size_t size = std::fread(out.data(), 1, out.size(), file);
        if (std::ferror(file) != 0) {
            fail_with_errno();
        }
        read_bytes += size;
        if (read_bytes > limit_bytes) {
            fail_with_limit("it is larger than ", limit_bytes);
        }
        return size;
    }

    std::size_t copy(std::span<char> out) {
        const std::size_t size = waiting.copy(out.data(), out.size());
        waiting.remove_prefix(size);
        return size + read_file(out.subspan(size));
    }

    bool refill() {
        if (waiting.empty()) {
            waiting = {chunk.data(), read_file(chunk)};
        }
        return !waiting.empty();
    }

    /// Like `gunzip`, it reads every member of the file. Some archivers pad with zeros.
    bool start_member() {
        while (refill()) {
            waiting.remove_prefix(std::min(waiting.find_first_not_of('\0'), waiting.size()));
            if (!waiting.empty()) {
                inflateReset(&stream);
                return true;
            }
        }
        return false;
    }

    std::size_t inflate_into(std::span<char> out) {
        std::size_t filled = 0;
        while (filled < out.size() && (in_member || start_member())) {
            refill();
            const std::size_t room = std::min(out.size() - filled, 16 * chunk_bytes);
            stream.next_in = reinterpret_cast<const Bytef*>(waiting.data());
            stream.avail_in = static_cast<uInt>(waiting.size());
            stream.next_out = reinterpret_cast<Bytef*>(out.data() + filled);
            stream.avail_out = static_cast<uInt>(room);
            const int status = inflate(&stream, Z_NO_FLUSH);
            if (status != Z_OK && status != Z_STREAM_END) {
                throw std::invalid_argument{status == Z_BUF_ERROR ? "its gzip data is truncated"
                                                                  : "its gzip data is damaged"};
            }
            in_member = status == Z_OK;
            waiting.remove_prefix(waiting.size() - stream.avail_in);
            filled += room - stream.avail_out;
            inflated_bytes += room - stream.avail_out;
            if (inflated_bytes > limit_bytes) {
                fail_with_limit("it inflates to more than ", limit_bytes);
            }
        }
        return filled;
    }

    std::size_t read_content(std::span<char> out) { return gzipped ? inflate_into(out) : copy(out); }

    std::unique_ptr<std::FILE, CloseFile> opened;
    std::FILE* file;
    std::size_t limit_bytes = 0;
    std::optional<std::uint64_t> file_bytes;
    std::size_t read_bytes = 0;
    std::size_t inflated_bytes = 0;
    bool gzipped = false;
    bool in_member = false;
    z_stream stream{};
    std::string_view waiting;  // What `chunk` holds that has not been used.
    std::array<char, chunk_bytes> chunk;
};

InputStream::InputStream(const std::string& path, std::size_t limit_bytes)
    : state_{std::make_unique<State>(path, limit_bytes)}, ahead_(file_kind_bytes, '\0') {
    ahead_.resize(state_->read_content(ahead_));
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
        limit_bytes = std::min(limit_bytes, max_unpacked_bytes);
        if (state_) {
            state_->set_limit(limit_bytes);
        }
        ahead_ = unpack(read_rest(), *kind, limit_bytes);
        ahead_used_ = 0;
        state_.reset();
    }
}

InputStream::~InputStream() = default;

std::size_t InputStream::read(std::span<char> out) {
    const std::size_t size = ahead_.copy(out.data(), out.size(), ahead_used_);
    ahead_used_ += size;
    return size == out.size() || !state_ ? size : size + state_->read_content(out.subspan(size));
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

bool InputStream::gzipped() const noexcept { return state_ && state_->gzipped; }

std::optional<std::uint64_t> InputStream::most_bytes() const noexcept {
    if (!state_) {
        return ahead_.size();
    }
    return gzipped() && state_->file_bytes ? *state_->file_bytes * max_inflation : state_->file_bytes;
}

std::string unreadable(const std::string& path) {
    return "cannot read " + (path == "-" ? "stdin" : quote(path)) + ": ";
}

}  // namespace rwflow::detail
