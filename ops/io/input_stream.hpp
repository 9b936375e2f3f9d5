// Reads a file from start to end, and unpacks it if its content is compressed or an archive of one file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's name.

namespace rwflow::detail {

/// Every member throws `std::invalid_argument` with only the cause: the caller puts `unreadable` before it.
class InputStream {
public:
    /// "-" is stdin. The limit applies before and after unpacking. It refuses what is no data, such as a web page.
    InputStream(const std::string& path, std::size_t limit_bytes);

    /// Fills `out`, unless the content ends first. Returns how much it has filled.
    std::size_t read(std::span<char> out);
    std::string read_rest();

    /// Whether the content is inflated as it is read, so that its size is not known.
    [[nodiscard]] bool gzipped() const noexcept { return gzipped_; }
    /// The size of the content, or the most that a gzip file of its size inflates to. Nothing for a pipe.
    [[nodiscard]] std::optional<std::uint64_t> most_bytes() const noexcept;

private:
    struct Close {
        void operator()(gzFile_s* file) const noexcept;
    };

    void set_limit(std::size_t limit_bytes);
    void check_file() const;
    std::size_t read_file(std::span<char> out);

    std::unique_ptr<gzFile_s, Close>
        file_;  // zlib passes plain data through. Null once `ahead_` has the whole content.
    bool gzipped_ = false;
    std::optional<std::uint64_t> file_bytes_;
    std::size_t limit_bytes_ = 0;
    std::size_t content_bytes_ = 0;  // Read from `file_` so far.
    std::string ahead_;              // The start of the content, which was read to tell its kind.
    std::size_t ahead_used_ = 0;
};

/// The start of an error message about a file: `cannot read "PATH": `.
std::string unreadable(const std::string& path);

}  // namespace rwflow::detail
