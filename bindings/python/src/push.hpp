// Pushes of Python functions, on whatever Python may name: variables, arrays, and foreign memory.
#pragma once

#include <optional>
#include <rwflow/ops/kernel.hpp>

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

/// The elements of an array that the running body has declared.
struct DeclaredView {
    std::byte* data;
    ops::Shape shape;
    bool read_only;
};
std::optional<DeclaredView> find_declared(const ops::Array& array);

}  // namespace rwflow::python
