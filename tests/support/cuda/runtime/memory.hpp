// Device memory and page-locked host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "tests/support/cuda/runtime/history.hpp"

namespace stand_in {

inline Range range_of(const void* data, std::size_t size_bytes) {
    const auto begin = reinterpret_cast<std::uintptr_t>(data);
    return {begin, size_bytes > UINTPTR_MAX - begin ? UINTPTR_MAX : begin + size_bytes};
}

/// Anonymous pages.
class Mapping {
public:
    Mapping(std::size_t size_bytes, bool accessible);
    Mapping(const Mapping&) = delete;
    Mapping& operator=(const Mapping&) = delete;
    ~Mapping();

    [[nodiscard]] std::byte* data() const { return data_; }

private:
    std::byte* data_;
    std::size_t size_bytes_;
};

struct Block {
    enum class Kind { device, registered, host_allocated };

    /// Where the bytes of `part` really are.
    std::byte* contents(Range part);

    Kind kind = Kind::device;
    /// -1 for host memory.
    int device = -1;
    Range range;
    bool freed = false;
    /// For device memory: what is handed out, which nobody may touch.
    std::unique_ptr<Mapping> addresses;
    std::unique_ptr<Mapping> pages;
    /// Chunks of device memory get their garbage when first used: most of a pool's segment never is.
    std::vector<bool> spoilt;
    std::uint64_t garbage_seed = 0;
};

class Memory {
public:
    void* allocate_on_device(int device, std::size_t size_bytes, std::uint64_t garbage_seed);
    void* allocate_on_host(std::size_t size_bytes);
    /// False if it overlaps a block.
    bool register_host(Range range);
    void remove(Block& block);

    /// The live block that holds the address, if any.
    [[nodiscard]] std::shared_ptr<Block> find(const void* address) const;
    /// Whether it is in device memory that was freed lately.
    [[nodiscard]] bool was_freed(const void* address) const;
    [[nodiscard]] std::size_t allocated_bytes(int device) const;
    [[nodiscard]] std::size_t count(Block::Kind kind) const;

private:
    Block& add(Block::Kind kind, Range range);

    std::map<std::uintptr_t, std::shared_ptr<Block>> blocks_;
    /// Kept mapped, so that a stale pointer does not find a new block.
    std::deque<std::pair<Range, std::unique_ptr<Mapping>>> freed_;
};

}  // namespace stand_in
