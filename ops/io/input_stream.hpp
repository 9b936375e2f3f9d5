// Reads a file from start to end, and unpacks it if its content is compressed or an archive of one file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace rwflow::detail {

/// Every member throws `std::invalid_argument` with only the cause: the caller puts `unreadable` before it.
class InputStream {
public:
    /// "-" is stdin. The limit applies before and after unpacking. It refuses what is no data, such as a web page.
    InputStream(const std::string& path, std::size_t limit_bytes);
    InputStream(const InputStream&) = delete;
    InputStream& operator=(const InputStream&) = delete;
    ~InputStream();

    /// Fills `out`, unless the content ends first. Returns how much it has filled.
    std::size_t read(std::span<char> out);
    std::string read_rest();

    /// Whether the content is inflated as it is read, so that its size is not known.
    [[nodiscard]] bool gzipped() const noexcept;
    /// The size of the content, or the most that a gzip file of its size inflates to. Nothing for a pipe.
    [[nodiscard]] std::optional<std::uint64_t> most_bytes() const noexcept;

private:
    struct State;
    std::unique_ptr<State> state_;  // Null once `ahead_` has the whole content.
    std::string ahead_;             // The start of the content, which was read to tell its kind.
    std::size_t ahead_used_ = 0;
};

/// The start of an error message about a file: `cannot read "PATH": `.
std::string unreadable(const std::string& path);

}  // namespace rwflow::detail
