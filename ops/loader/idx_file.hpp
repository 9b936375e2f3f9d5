// One file in MNIST's IDX format: two zero bytes, a type, a rank, the extents, and the values, all big-endian.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace rwflow::detail {

class IdxFile {
public:
    /// @throws std::invalid_argument  with a message that names the file.
    IdxFile(const std::string& path, std::size_t max_bytes);

    /// None is 0. The first counts the samples.
    [[nodiscard]] const std::vector<std::size_t>& extents() const noexcept { return extents_; }
    /// The values if they are unsigned bytes; else null.
    [[nodiscard]] const std::uint8_t* bytes() const noexcept;
    [[nodiscard]] double value(std::size_t index) const noexcept;

private:
    void read(const std::string& path, std::size_t max_bytes);

    std::uint8_t type_ = 0;
    std::vector<std::size_t> extents_;
    std::shared_ptr<std::uint8_t> data_;
};

}  // namespace rwflow::detail
