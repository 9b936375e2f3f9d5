// NumPy's basic indexing.
#pragma once

#include "bindings/python/src/handles.hpp"

namespace rwflow::python {

/// The view that `array[key]` is.
ops::Array index_into(const ops::Array& array, nb::handle key);

}  // namespace rwflow::python
