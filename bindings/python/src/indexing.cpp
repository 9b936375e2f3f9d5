#include "bindings/python/src/indexing.hpp"

namespace rwflow::python {
namespace {

ops::Index index_from(nb::handle item) {
    PyObject* object = item.ptr();
    if (item.is_none()) {
        return ops::new_axis;
    }
    if (item.is(Py_Ellipsis)) {
        return ops::ellipsis;
    }
    if (PySlice_Check(object)) {
        Py_ssize_t start = 0;
        Py_ssize_t stop = 0;
        Py_ssize_t step = 0;
        if (PySlice_Unpack(object, &start, &stop, &step) != 0) {  // It gives a missing bound as one far outside.
            throw nb::python_error{};
        }
        return ops::Slice{start, stop, step};
    }
    if (PyIndex_Check(object) != 0 && !PyBool_Check(object)) {
        const Py_ssize_t position = PyNumber_AsSsize_t(object, PyExc_IndexError);
        if (PyErr_Occurred() == nullptr) {
            return position;
        }
        if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) {  // Which an array of indexes raises.
            throw nb::python_error{};
        }
        PyErr_Clear();
    }
    throw std::out_of_range{std::string{"cannot index an Array with "} + Py_TYPE(object)->tp_name +
                            ": only integers, slices, `...` and None give a view. An Array of bool, as the only index, "
                            "gives a copy, which cannot be assigned to."};
}

}  // namespace

ops::Array index_into(const ops::Array& array, nb::handle key) {
    if (!PyTuple_Check(key.ptr())) {
        return array.view({index_from(key)}, python_caller());
    }
    const auto items = nb::borrow<nb::tuple>(key);
    std::vector<ops::Index> indexes;
    indexes.reserve(items.size());
    for (const nb::handle item : items) {
        indexes.push_back(index_from(item));
    }
    return array.view(indexes, python_caller());
}

}  // namespace rwflow::python
