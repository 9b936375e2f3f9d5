#include "bindings/python/src/foreign_memory.hpp"

#include <nanobind/ndarray.h>

namespace rwflow::python {

void ReleaseBuffer::operator()(Py_buffer* view) const noexcept {
    PyBuffer_Release(view);
    delete view;
}

std::optional<ForeignMemory> memory_of(nb::handle object) {
    std::vector<Region::Dimension> dimensions;
    const auto box_at = [&](const void* first, std::size_t element_bytes) {
        return element_bytes == 0 ? Region{}
                                  : Region::box(reinterpret_cast<std::uintptr_t>(first), element_bytes, dimensions);
    };
    if (PyObject_CheckBuffer(object.ptr()) != 0) {
        Export pin{new Py_buffer{}};
        Py_buffer& view = *pin;
        if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_STRIDES) != 0) {
            throw nb::python_error{};
        }
        if (view.strides == nullptr) {
            return ForeignMemory{box_at(view.buf, static_cast<std::size_t>(view.len)), view.readonly != 0,
                                 std::move(pin)};
        }
        for (int axis = 0; axis < view.ndim; ++axis) {
            dimensions.push_back({view.strides[axis], static_cast<std::size_t>(view.shape[axis])});
        }
        return ForeignMemory{box_at(view.buf, static_cast<std::size_t>(view.itemsize)), view.readonly != 0,
                             std::move(pin)};
    }
    if (!nb::hasattr(object, "__dlpack__")) {
        return std::nullopt;
    }
    const auto tensor = nb::cast<nb::ndarray<nb::ro>>(support("host_capsule")(object), false);
    for (std::size_t axis = 0; axis < tensor.ndim(); ++axis) {
        dimensions.push_back({tensor.stride(axis) * static_cast<std::int64_t>(tensor.itemsize()), tensor.shape(axis)});
    }
    return ForeignMemory{box_at(tensor.data(), tensor.itemsize())};
}

}  // namespace rwflow::python
