// The bytes of a PyTorch tensor, or of an object with the buffer protocol or DLPack.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "bindings/python/src/gil.hpp"
#include "engine/base/region.hpp"

namespace rwflow::python {

using detail::Region;

struct ReleaseBuffer {
    void operator()(Py_buffer* view) const noexcept;
};
/// While an export lives, its object refuses to move or free its memory. Dropping an export needs the GIL.
using Export = std::unique_ptr<Py_buffer, ReleaseBuffer>;

struct ForeignMemory {
    Region addresses{};
    bool read_only = false;
    Export pin{};
};

/// Nothing for an object that has neither protocol.
std::optional<ForeignMemory> memory_of(nb::handle object);
Region addresses_of_tensor(nb::handle tensor);

inline Region addresses_of(const void* first, std::size_t size_bytes) noexcept {
    const auto begin = reinterpret_cast<std::uintptr_t>(first);
    return Region::range(begin, begin + size_bytes);
}

}  // namespace rwflow::python
