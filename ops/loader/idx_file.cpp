#include "ops/loader/idx_file.hpp"

#include <array>
#include <bit>
#include <rwflow/memory_resource.hpp>
#include <stdexcept>

#include "ops/io/input_stream.hpp"

namespace rwflow::detail {
namespace {

enum Type : std::uint8_t { uint8 = 0x08, int8 = 0x09, int16 = 0x0b, int32 = 0x0c, float32 = 0x0d, float64 = 0x0e };

constexpr std::size_t word_bytes = 4;
constexpr std::size_t max_rank = 6;
constexpr std::size_t alignment_bytes = 64;
constexpr const char* fetch_again = " Download or write it again.";

/// 0 for a code that is no type.
std::size_t value_bytes(std::uint8_t type) {
    switch (type) {
        case uint8:
        case int8:
            return 1;
        case int16:
            return 2;
        case int32:
        case float32:
            return 4;
        default:
            return type == float64 ? 8 : 0;
    }
}

std::uint64_t big_endian(const std::uint8_t* bytes, std::size_t count) {
    std::uint64_t value = 0;
    for (std::size_t index = 0; index < count; ++index) {
        value = value << 8U | bytes[index];
    }
    return value;
}

std::size_t fill(InputStream& stream, std::uint8_t* out, std::size_t count) {
    return stream.read({reinterpret_cast<char*>(out), count});
}

/// Pages that take memory only as the file fills them.
std::shared_ptr<std::uint8_t> reserve(std::size_t size_bytes) {
    const std::shared_ptr<MemoryResource> memory = host_memory();
    void* block = memory->allocate(size_bytes, alignment_bytes);
    if (block == nullptr) {
        throw std::invalid_argument{"there is no memory for its " + std::to_string(size_bytes) + " bytes"};
    }
    return {static_cast<std::uint8_t*>(block),
            [memory, size_bytes](std::uint8_t* start) { memory->release(start, size_bytes, alignment_bytes); }};
}

}  // namespace

IdxFile::IdxFile(const std::string& path, std::size_t max_bytes) {
    try {
        read(path, max_bytes);
    } catch (const std::invalid_argument& error) {
        throw std::invalid_argument{unreadable(path) + error.what()};
    }
}

void IdxFile::read(const std::string& path, std::size_t max_bytes) {
    const auto refuse = [](const std::string& problem) { throw std::invalid_argument{problem}; };
    InputStream stream{path, SIZE_MAX};
    std::array<std::uint8_t, word_bytes> word{};
    if (const std::size_t size = fill(stream, word.data(), word_bytes); size < word_bytes) {
        refuse((size == 0 ? "it is empty." : "its header is truncated.") + std::string{fetch_again});
    }
    type_ = word[2];
    const std::size_t rank = word[3];
    if (word[0] != 0 || word[1] != 0 || value_bytes(type_) == 0 || rank == 0 || rank > max_rank) {
        refuse("it is not an IDX file, which starts with two zero bytes, a type, and a rank from 1 to 6");
    }

    std::string claim = "its header gives ";
    std::size_t size_bytes = value_bytes(type_);
    for (std::size_t axis = 0; axis < rank; ++axis) {
        if (fill(stream, word.data(), word_bytes) < word_bytes) {
            refuse("its header is truncated." + std::string{fetch_again});
        }
        extents_.push_back(big_endian(word.data(), word_bytes));
        claim += (axis == 0 ? "" : " x ") + std::to_string(extents_.back());
        if (__builtin_mul_overflow(size_bytes, extents_.back(), &size_bytes)) {
            size_bytes = SIZE_MAX;
        }
    }
    claim += " values";
    if (size_bytes == 0) {
        refuse("it has no samples: " + claim);
    }
    const std::size_t header_bytes = word_bytes * (1 + rank);
    if (const auto most = stream.most_bytes(); most && size_bytes > *most - header_bytes) {
        refuse("it is truncated: " + claim +
               (stream.gzipped() ? ", more than a gzip file of its size can hold."
                                 : ", and only " + std::to_string(*most - header_bytes) + " bytes follow.") +
               fetch_again);
    }
    if (size_bytes > max_bytes) {
        refuse(claim + ", which take more than the limit of " + std::to_string(max_bytes) +
               " bytes. Split it, or raise IdxOptions::max_bytes.");
    }
    data_ = reserve(size_bytes);
    if (const std::size_t size = fill(stream, data_.get(), size_bytes); size < size_bytes) {
        refuse("it is truncated: " + claim + ", and only " + std::to_string(size) + " bytes follow." + fetch_again);
    }
    // This also makes zlib compare its checksum.
    if (fill(stream, word.data(), 1) != 0) {
        refuse(claim + ", and more follow." + fetch_again);
    }
}

const std::uint8_t* IdxFile::bytes() const noexcept { return type_ == uint8 ? data_.get() : nullptr; }

double IdxFile::value(std::size_t index) const noexcept {
    const std::size_t size = value_bytes(type_);
    const std::uint64_t bits = big_endian(data_.get() + index * size, size);
    switch (type_) {
        case int8:
            return static_cast<std::int8_t>(bits);
        case int16:
            return static_cast<std::int16_t>(bits);
        case int32:
            return static_cast<std::int32_t>(bits);
        case float32:
            return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
        case float64:
            return std::bit_cast<double>(bits);
        default:
            return static_cast<double>(bits);
    }
}

}  // namespace rwflow::detail
