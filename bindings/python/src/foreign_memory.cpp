#include "bindings/python/src/foreign_memory.hpp"

#include <nanobind/ndarray.h>

#include "bindings/python/src/libraries.hpp"

namespace rwflow::python {

void ReleaseBuffer::operator()(Py_buffer* view) const noexcept {
    PyBuffer_Release(view);
    delete view;
}

Region addresses_of_tensor(nb::handle tensor) {
    const nb::object layout = Libraries::known().torch.attr("layout_of")(tensor);
    const auto element_bytes = nb::cast<std::ptrdiff_t>(layout[1]);
    const auto extents = nb::borrow<nb::tuple>(layout[2]);
    const auto strides = nb::borrow<nb::tuple>(layout[3]);
    std::vector<Region::Dimension> dimensions(extents.size());
    for (std::size_t axis = 0; axis < dimensions.size(); ++axis) {
        dimensions[axis] = {nb::cast<std::ptrdiff_t>(strides[axis]) * element_bytes,
                            nb::cast<std::size_t>(extents[axis])};
    }
    return Region::box(nb::cast<std::uintptr_t>(layout[0]), static_cast<std::size_t>(element_bytes), dimensions);
}

std::optional<ForeignMemory> memory_of(nb::handle object) {
    if (Libraries::current().is_tensor(object)) {
        return ForeignMemory{addresses_of_tensor(object)};
    }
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
