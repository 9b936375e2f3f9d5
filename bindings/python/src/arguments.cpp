#include "bindings/python/src/arguments.hpp"

#include <set>

#include "bindings/python/src/handles.hpp"
#include "bindings/python/src/libraries.hpp"
#include "bindings/python/src/promise.hpp"

namespace rwflow::python {
namespace {

// Each push may pass the same long list of numbers or records, and must not take time for all of it.
constexpr int most_items_without_an_array = 100;
constexpr int deepest_nesting = 8;

void note_if_lazy(PyObject* function, Given& given) {
    const int flags = reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(function))->co_flags;
    if ((flags & (CO_COROUTINE | CO_GENERATOR | CO_ASYNC_GENERATOR)) != 0) [[unlikely]] {
        given.is_coroutine = (flags & CO_COROUTINE) != 0;
        given.lazy_kind = given.is_coroutine            ? "a coroutine"
                          : (flags & CO_GENERATOR) != 0 ? "a generator"
                                                        : "an async generator";
    }
}

bool is_container(PyObject* object) noexcept {
    constexpr auto any_of_them = Py_TPFLAGS_LIST_SUBCLASS | Py_TPFLAGS_TUPLE_SUBCLASS | Py_TPFLAGS_DICT_SUBCLASS;
    return (Py_TYPE(object)->tp_flags & any_of_them) != 0;
}

// Steps through the values of a container, from a `position` of 0. Null at the end. The container may change meanwhile.
PyObject* next_item(PyObject* container, Py_ssize_t& position) noexcept {
    PyObject* item = nullptr;
    if (PyDict_Check(container)) {
        PyDict_Next(container, &position, nullptr, &item);
    } else if (position < PySequence_Fast_GET_SIZE(container)) {
        item = PySequence_Fast_ITEMS(container)[position++];
    }
    return item;
}

// Only the type is asked, since an instance may run any code to answer.
bool has_array_protocol(PyObject* object) noexcept {
    static PyObject* const dlpack = PyUnicode_InternFromString("__dlpack__");
    static PyObject* const cuda = PyUnicode_InternFromString("__cuda_array_interface__");
    return !is_container(object) &&
           (_PyType_Lookup(Py_TYPE(object), dlpack) != nullptr || _PyType_Lookup(Py_TYPE(object), cuda) != nullptr);
}

class Search {
public:
    explicit Search(Given& given) : given_{given} {}

    /// `called` is for the pushed function itself.
    void look_at_callable(nb::handle callable, int depth, bool called) {
        PyObject* object = callable.ptr();
        if (PyFunction_Check(object)) {
            called ? note_if_lazy(object, given_) : void();
            look_at(PyFunction_GET_DEFAULTS(object), depth + 1);
            look_at(PyFunction_GET_KW_DEFAULTS(object), depth + 1);
            look_at_closure(PyFunction_GET_CLOSURE(object));
        } else if (PyCFunction_Check(object)) {
            take_array(PyCFunction_GET_SELF(object), given_.arrays);
        } else if (PyMethod_Check(object)) {
            take_array(PyMethod_GET_SELF(object), given_.arrays);
            look_at_callable(PyMethod_GET_FUNCTION(object), depth + 1, called);
        } else if (libraries_.is_partial(callable) && depth < deepest_nesting) {
            look_at_callable(nb::getattr(callable, "func"), depth + 1, called);
            look_at_each(nb::tuple{nb::getattr(callable, "args")}, depth + 1);
            look_at(nb::getattr(callable, "keywords"), depth + 1);
        } else if (_PyType_Lookup(Py_TYPE(object), libraries_.self_name.ptr()) != nullptr) {  // As `a.__iadd__`.
            take_array(nb::getattr(callable, libraries_.self_name, nb::none()), given_.arrays);
        }
    }

    void look_at_keywords(nb::handle keywords) { look_inside(nb::borrow(keywords), 0); }

    void look_at_each(nb::handle tuple, int depth) {
        for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(tuple.ptr()); ++index) {
            look_at(PyTuple_GET_ITEM(tuple.ptr(), index), depth);
        }
    }

private:
    bool take_array(nb::handle object, std::vector<nb::object>& list) {
        if (!object.is_valid()) {
            return false;
        }
        const bool is_array = PyObject_CheckBuffer(object.ptr()) != 0 ? !libraries_.is_numpy_scalar(object)
                                                                      : has_array_protocol(object.ptr());
        if (is_array) {
            (PyBytes_Check(object.ptr()) ? given_.kept : list).push_back(nb::borrow(object));
        }
        return is_array;
    }

    void look_at(nb::handle item, int depth) {
        PyObject* object = item.ptr();
        if (object == nullptr || PyLong_CheckExact(object) || PyFloat_CheckExact(object) ||
            PyUnicode_CheckExact(object) || take_array(item, given_.arrays) || depth >= deepest_nesting) {
            return;
        }
        if (is_container(object)) {
            if (depth < 2 || Py_REFCNT(object) == 1 || visited_.insert(object).second) {
                look_inside(nb::borrow(item), depth + 1);
            }
        } else if (PyCallable_Check(object) != 0) {
            look_at_callable(nb::borrow(item), depth, false);
        }
    }

    // Looking at an item may run Python code, which may change the container.
    void look_inside(const nb::object& container, int depth) {
        const nb::ft_object_guard guard{container};
        Py_ssize_t position = 0;
        for (int misses = 0; misses < most_items_without_an_array;) {
            PyObject* const item = next_item(container.ptr(), position);
            if (item == nullptr) {
                return;
            }
            const std::size_t before = given_.arrays.size();
            look_at(item, depth);
            misses = given_.arrays.size() != before ? 0 : misses + 1;
        }
    }

    void look_at_closure(PyObject* cells) {
        for (Py_ssize_t index = 0; cells != nullptr && index < PyTuple_GET_SIZE(cells); ++index) {
            PyObject* const cell = PyTuple_GET_ITEM(cells, index);
            const nb::ft_object_guard guard{cell};
            take_array(PyCell_GET(cell), given_.kept);
        }
    }

    Given& given_;
    const Libraries& libraries_ = Libraries::current();
    std::set<PyObject*> visited_;
};

}  // namespace

Given find_given(nb::handle function, nb::handle arguments, nb::handle keywords) {
    Given given;
    Search search{given};
    search.look_at_callable(function, 0, true);
    search.look_at_each(arguments, 0);
    if (keywords.is_valid()) {
        search.look_at_keywords(keywords);
    }
    return given;
}

// Unlike the search for arrays, it misses none. It runs no Python code, and takes no stack for nesting.
bool holds_future(const Runtime& runtime, nb::handle object) {
    if (!is_container(object.ptr())) {
        return is_own_future(runtime, object);
    }
    std::vector<nb::object> open;
    std::set<PyObject*> visited;
    for (nb::object container = nb::borrow(object);; container = std::move(open.back()), open.pop_back()) {
        const nb::ft_object_guard guard{container};
        Py_ssize_t position = 0;
        while (PyObject* const item = next_item(container.ptr(), position)) {
            if (!is_container(item)) {
                if (is_own_future(runtime, item)) {
                    return true;
                }
            } else if (item != object.ptr() && (Py_REFCNT(item) == 1 || visited.insert(item).second)) {
                open.push_back(nb::borrow(item));
            }
        }
        if (open.empty()) {
            return false;
        }
    }
}

}  // namespace rwflow::python
