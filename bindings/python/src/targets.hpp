// What an item of `reads`, or the argument of a wait, stands for.
#pragma once

#include <optional>

#include "bindings/python/src/handles.hpp"

namespace rwflow::python {

/// A variable, an array, foreign memory, or an array together with the addresses that it has lent.
struct Target {
    const Var* var = nullptr;
    const ArrayHandle* array = nullptr;
    ForeignMemory memory{};
};

/// Nothing for an object that cannot be a target.
std::optional<Target> identify(nb::handle object);
/// The same, but it raises an error that names `action`.
Target target_of(const Runtime& runtime, nb::handle object, const char* action);
/// For an array that a function is given. Nothing if this engine cannot order it, and then that is no error. It is not
/// pinned, since a `Var` may stand for it, so that it can grow.
std::optional<Target> identify_argument(const Runtime& runtime, nb::handle array);

/// The bytes of the array, as the engine counts those of its buffer.
Region region_of(const ops::Array& array) noexcept;

}  // namespace rwflow::python
