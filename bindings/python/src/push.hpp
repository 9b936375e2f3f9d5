// Pushes of Python functions, on whatever Python may name: variables, arrays, and foreign memory.
#pragma once

#include <array>

#include "bindings/python/src/handles.hpp"

namespace rwflow::python {

struct PushRequest {
    nb::handle function;
    nb::handle arguments;               // A tuple.
    std::array<nb::handle, 4> targets;  // A collection for each `AccessMode`.
    PushOptions options;
    bool async = false;
};

void push(Runtime& runtime, const PushRequest& request);

}  // namespace rwflow::python
