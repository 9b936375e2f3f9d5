// What a pushed function is given, as far as that shows without calling it.
#pragma once

#include <vector>

#include "bindings/python/src/gil.hpp"

namespace rwflow::python {

struct Given {
    /// Its arguments, defaults and `self`, also through `functools.partial` and inside lists, tuples and dictionaries.
    std::vector<nb::object> arrays;
    /// Memory that it only keeps alive: `bytes`, and the arrays of its closure.
    std::vector<nb::object> kept;
};

/// @throws nb::builtin_exception  a `TypeError`, if calling `function` would not run it.
Given find_given(nb::handle function, nb::handle arguments);

}  // namespace rwflow::python
