// Reads a file from start to end, and inflates it if its content is gzip.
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
    /// "-" is stdin. The limit applies before and after inflating.
    InputStream(const std::string& path, std::size_t limit_bytes);
    InputStream(const InputStream&) = delete;
    InputStream& operator=(const InputStream&) = delete;
    ~InputStream();

    /// Fills `out`, unless the content ends first. Returns how much it has filled.
    std::size_t read(std::span<char> out);
    std::string read_rest();

    [[nodiscard]] bool gzipped() const noexcept;
    /// The size of a plain file, or the most that a gzip file of its size inflates to. Nothing for a pipe.
    [[nodiscard]] std::optional<std::uint64_t> most_bytes() const noexcept;

private:
    struct State;
    std::unique_ptr<State> state_;
};

/// The start of an error message about a file: `cannot read "PATH": `.
std::string unreadable(const std::string& path);

}  // namespace rwflow::detail
