#include "bindings/python/src/regions.hpp"

#include <nanobind/ndarray.h>

namespace rwflow::python {

Regions::Handle Regions::acquire(const Layout& layout, const char* name) {
    if (regions_.size() > sweep_size_) {
        std::erase_if(regions_, [](const auto& entry) { return is_stale(entry.first, entry.second); });
        sweep_size_ = 2 * regions_.size() + 64;
    }
    auto found = regions_.find(layout);
    if (found == regions_.end() || is_stale(layout, found->second)) {
        found = regions_.insert_or_assign(layout, Region{engine_.var(name), engine_.var(name)}).first;
    }
    ++found->second.users;
    return found;
}

void Regions::release(Handle region) noexcept {
    if (--region->second.users == 0 && !region->second.owner.get()) {
        regions_.erase(region);
    }
}

bool Regions::is_stale(const Layout& layout, const Region& region) {
    if (region.users != 0) {
        return false;
    }
    const nb::handle watch = region.owner.get();
    if (!PyList_Check(watch.ptr())) {
        return watch().is_none();
    }
    PyObject* bytes =
        PyList_GET_ITEM(watch.ptr(), 0);  // A bytearray, which may since have been dropped, or have moved.
    return Py_REFCNT(bytes) == 1 || !Layout{PyByteArray_AS_STRING(bytes), PyByteArray_GET_SIZE(bytes)}.overlaps(layout);
}

// Regions are sorted by scale and then by address, so those of one scale that reach the layout are neighbours.
std::vector<Regions::Handle> Regions::overlapping(const Layout& layout) {
    std::vector<Handle> found;
    Layout key;
    for (auto each = regions_.begin(); each != regions_.end(); each = regions_.lower_bound(key)) {
        key.scale = each->first.scale;
        key.begin = layout.begin - (std::int64_t{1} << key.scale);
        each = regions_.lower_bound(key);
        while (each != regions_.end() && each->first.scale == key.scale && each->first.begin < layout.end) {
            if (!each->first.overlaps(layout)) {
                ++each;
            } else if (is_stale(each->first, each->second)) {
                each = regions_.erase(each);
            } else {
                found.push_back(each++);
            }
        }
        ++key.scale;
        key.begin = 0;
    }
    return found;
}

// `clear_error` is the step: it is ordered like a writer, has no body, and never blocks.
void Regions::follow_readers(Region& region, Uses& uses) {
    if (region.has_new_readers) {
        engine_.clear_error(region.readers);
        region.has_new_readers = false;
    }
    uses.emplace_back(region.readers, AccessMode::read);
}

void Regions::list(Handle region, AccessMode mode, Uses& uses) {
    uses.emplace_back(region->second.data, mode);
    if (mode == AccessMode::read) {
        uses.emplace_back(region->second.readers, mode);
    }
    for (const Handle other : overlapping(region->first)) {
        if (other != region) {
            const bool heals = mode == AccessMode::overwrite && region->first.covers(other->first);
            uses.emplace_back(other->second.data, heals ? mode : AccessMode::read);
            if (mode != AccessMode::read) {
                follow_readers(other->second, uses);
            }
        }
    }
}

void Regions::list_for_wait(const Layout& layout, bool writes, Uses& uses) {
    for (const Handle other : overlapping(layout)) {
        uses.emplace_back(other->second.data, AccessMode::read);
        if (writes) {
            follow_readers(other->second, uses);
        }
    }
}

void Regions::clear_error(const Layout& layout) {
    for (const Handle other : overlapping(layout)) {
        engine_.clear_error(other->second.data);
        other->second.owner = Kept{};
        ++other->second.users;
        release(other);
    }
}

void ReleaseBuffer::operator()(Py_buffer* view) const noexcept {
    PyBuffer_Release(view);
    delete view;
}

std::optional<ForeignMemory> memory_of(nb::handle object) {
    std::vector<Layout::Axis> axes;
    if (PyObject_CheckBuffer(object.ptr()) != 0) {
        Export pin{new Py_buffer{}};
        Py_buffer& view = *pin;
        if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_STRIDES) != 0) {
            throw nb::python_error{};
        }
        if (view.strides == nullptr) {
            return ForeignMemory{{view.buf, view.len}, view.readonly != 0, std::move(pin)};
        }
        for (int axis = 0; axis < view.ndim; ++axis) {
            axes.push_back({view.strides[axis], view.shape[axis] - 1});
        }
        return ForeignMemory{{view.buf, view.itemsize, std::move(axes)}, view.readonly != 0, std::move(pin)};
    }
    if (!nb::hasattr(object, "__dlpack__")) {
        return std::nullopt;
    }
    const auto tensor = nb::cast<nb::ndarray<nb::ro>>(support("host_capsule")(object), false);
    const auto element_bytes = static_cast<std::int64_t>(tensor.itemsize());
    for (std::size_t axis = 0; axis < tensor.ndim(); ++axis) {
        axes.push_back({tensor.stride(axis) * element_bytes, tensor.shape_ptr()[axis] - 1});
    }
    return ForeignMemory{{tensor.data(), element_bytes, std::move(axes)}};
}

}  // namespace rwflow::python
