// `Array` and its operators. rwflow/_native.pyi has their types and what they promise.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <rwflow/ops/layers.hpp>
#include <rwflow/ops/operators.hpp>

#include "bindings/python/src/capturing.hpp"
#include "bindings/python/src/indexing.hpp"
#include "bindings/python/src/sharing.hpp"
#include "bindings/python/src/waits.hpp"
#include "ops/array/layout.hpp"

namespace rwflow::python {
namespace {

using detail::Caller;
using nb::arg;
using ops::Array;
using Self = const ArrayHandle&;

ArrayHandle result_of(const Owner& runtime, const Array& made) {
    ArrayHandle result{runtime, made};
    if (detail::Capture::current != nullptr) [[unlikely]] {
        note_captured(result);
    }
    return result;
}

ArrayHandle make(const Owner& runtime, Operands sources, const std::function<Array(Caller)>& push) {
    Array made;
    operate({}, sources, [&](Caller caller) { made = push(caller); }, {&made});
    return result_of(runtime, made);
}

ArrayHandle view_of(Self x, Array view) { return {x.runtime, std::move(view), x.sharing}; }

ops::Shape shape_from(nb::handle shape) {
    std::vector<std::size_t> extents;
    for (const nb::handle extent : support("extents")(shape)) {
        extents.push_back(static_cast<std::size_t>(nb::cast<std::int64_t>(extent)));
    }
    return ops::Shape{std::span<const std::size_t>{extents}};
}

nb::tuple tuple_of(const ops::Shape& shape) {
    nb::list extents;
    for (const std::size_t extent : shape) {
        extents.append(extent == ops::unknown ? nb::none() : nb::cast(extent));
    }
    return nb::tuple{extents};
}

std::string device_name(Self x) {
    return x.array.device().is_gpu() ? "cuda:" + std::to_string(x.array.device().gpu_index()) : "cpu";
}

// An array or a number.
struct Argument {
    static std::optional<Argument> of(nb::handle object) {
        if (nb::isinstance<ArrayHandle>(object)) {
            return Argument{&nb::cast<Self>(object)};
        }
        const bool is_number =
            PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr()) || nb::cast<bool>(support("is_number")(object));
        return is_number ? std::optional{Argument{nullptr, nb::cast<double>(nb::float_{object})}} : std::nullopt;
    }
    static Argument required(nb::handle object) {
        const auto found = of(object);
        if (!found) {
            nb::raise_type_error("an operand must be an Array or a number, not %s. Engine.array makes an Array.",
                                 Py_TYPE(object.ptr())->tp_name);
        }
        return *found;
    }
    [[nodiscard]] ops::Operand at(Caller caller) const {
        return handle != nullptr ? ops::Operand{handle->array, caller} : ops::Operand{number, caller};
    }

    const ArrayHandle* handle = nullptr;
    double number = 0;
};

// What is on the right of an assignment, as an Array or a number. `casting` is NumPy's rule for reaching the type.
nb::object operand_for(Self target, nb::handle value, const char* casting) {
    if (Argument::of(value)) {
        return nb::borrow(value);
    }
    const nb::object dtype = support("numpy_dtype")(static_cast<int>(target.array.dtype()));
    support("check_values")(value, dtype, casting);
    return nb::cast(copy_from({target.runtime}, value, dtype));
}

enum class Types : std::uint8_t { all, floats, integers };

bool has_floats(Self x) { return x.array.dtype() == ops::DType::float32 || x.array.dtype() == ops::DType::float64; }

// The library has one division, which rounds down for integers. Python has a sign for each.
void check_division(Self x, Types types) {
    if (types == Types::floats && !has_floats(x)) {
        throw nb::type_error("/ needs an Array of floats. Use astype first, or //.");
    }
    if (types == Types::integers && has_floats(x)) {
        throw nb::type_error("// needs an Array of integers. Use astype first, or /.");
    }
}

using Binary = Array (*)(ops::Operand, ops::Operand);

ArrayHandle apply(Binary binary, const Argument& a, const Argument& b) {
    if (a.handle == nullptr && b.handle == nullptr) {
        throw nb::type_error("one of the operands must be an Array");
    }
    return make((a.handle != nullptr ? a.handle : b.handle)->runtime, {a.handle, b.handle},
                [&](Caller caller) { return binary(a.at(caller), b.at(caller)); });
}

// Subtracting would lose the sign of a zero, and an unsigned type has no -1.
ArrayHandle negate(Self x) {
    return has_floats(x) ? apply(ops::operator*, {&x}, {nullptr, -1}) : apply(ops::operator-, {nullptr, 0}, {&x});
}

void bind_binary(nb::class_<ArrayHandle>& type, const std::string& name, Binary binary, bool reflected = false,
                 Types types = Types::all) {
    const auto method = [=](Self x, nb::handle other) -> nb::object {
        const auto operand = Argument::of(other);
        if (!operand) {
            return support("operate_in_numpy")(nb::find(x), name, other);
        }
        check_division(x, types);
        return nb::cast(reflected ? apply(binary, *operand, {&x}) : apply(binary, {&x}, *operand));
    };
    type.def(name.c_str(), method, arg().none());
}

void bind_arithmetic(nb::class_<ArrayHandle>& type, const std::string& name, Binary binary,
                     void (*in_place)(const Array&, ops::Operand), Types types = Types::all) {
    bind_binary(type, "__" + name + "__", binary, false, types);
    bind_binary(type, "__r" + name + "__", binary, true, types);
    type.def(("__i" + name + "__").c_str(), [=](nb::handle self, nb::handle other) {
        Self x = nb::cast<Self>(self);
        check_division(x, types);
        const nb::object kept = operand_for(x, other, "same_kind");
        const Argument operand = Argument::required(kept);
        operate({&x}, {operand.handle}, [&](Caller caller) { in_place(x.array, operand.at(caller)); });
        return nb::borrow(self);
    });
}

void bind_reduction(nb::class_<ArrayHandle>& type, const char* name,
                    Array (*reduce)(const Array&, std::optional<int>, Caller)) {
    const auto method = [=](Self x, std::optional<int> axis) {
        return make(x.runtime, {&x}, [&](Caller caller) { return reduce(x.array, axis, caller); });
    };
    type.def(name, method, arg("axis") = nb::none());
}

ArrayHandle copy_of(Self x) {
    return make(x.runtime, {&x}, [&](Caller caller) { return copy(x.array, caller); });
}

// As in NumPy, a view whose strides do not allow the shape is copied.
ArrayHandle reshape(Self x, nb::handle extents) {
    const ops::Shape shape = shape_from(extents);
    std::optional<Array> view = detail::Arrays::try_reshape(x.array, shape, python_caller());
    if (view) {
        return view_of(x, std::move(*view));
    }
    const ArrayHandle copied = copy_of(x);
    return view_of(copied, copied.array.reshape(shape));
}

ArrayHandle transpose_of(Self x, const std::optional<std::vector<int>>& axes) {
    return view_of(x, axes ? x.array.transpose(*axes, python_caller()) : x.array.transpose(python_caller()));
}

ArrayHandle get_item(Self x, nb::handle index) {
    if (!nb::isinstance<ArrayHandle>(index)) {
        return view_of(x, index_into(x.array, index));
    }
    Self mask = nb::cast<Self>(index);
    return make(x.runtime, {&x, &mask}, [&](Caller caller) { return boolean_mask(x.array, mask.array, caller); });
}

// An assignment of NumPy's ignores leading axes of one element that its target lacks.
Array without_extra_axes(const Array& source, std::size_t rank, Caller caller) {
    const ops::Shape& shape = source.shape();
    const std::size_t* kept = shape.begin();
    while (std::cmp_greater(shape.end() - kept, rank) && *kept == 1) {
        ++kept;
    }
    return kept == shape.begin() ? source : source.reshape(ops::Shape{std::span{kept, shape.end()}}, caller);
}

void set_item(Self x, nb::handle index, nb::handle value) {
    const ArrayHandle target = view_of(x, index_into(x.array, index));
    const nb::object kept = operand_for(x, value, "unsafe");
    const Argument source = Argument::required(kept);
    // `x[index] += y` ends by assigning the view to itself.
    if (source.handle != nullptr && source.handle->array.shape() == target.array.shape() &&
        detail::are_same_elements(source.handle->array, target.array) && !x.sharing->read_only) {
        return;
    }
    operate({&target}, {source.handle}, [&](Caller caller) {
        source.handle != nullptr
            ? assign(target.array, without_extra_axes(source.handle->array, target.array.shape().rank(), caller),
                     caller)
            : fill(target.array, source.number, caller);
    });
}

nb::object iterate(nb::handle x) {
    if (nb::cast<Self>(x).array.shape().rank() == 0) {
        throw nb::type_error("cannot iterate over an Array that has no axes. Use item.");
    }
    return support("rows")(x);
}

ArrayHandle multiply(Self a, Self b, bool transpose_a, bool transpose_b) {
    const auto transpose = static_cast<ops::Transpose>((transpose_a ? 1 : 0) + (transpose_b ? 2 : 0));
    return make(a.runtime, {&a, &b}, [&](Caller caller) { return matmul(a.array, b.array, transpose, caller); });
}

ArrayHandle copy_to(Self x, std::string_view name) {
    const Device device = x.runtime->engine.device(name);
    x.runtime->has_gpu |= device.is_gpu();
    return make(x.runtime, {&x}, [&](Caller caller) { return copy(x.array, device, caller); });
}

nb::tuple wait_shape(Self x) {
    ops::Shape shape;
    {
        EngineCall call;
        call.unlock();
        shape = x.array.wait_shape();
    }
    return tuple_of(shape);
}

nb::object item(nb::handle x) { return to_numpy(x).attr("item")(); }

void bind_array_class(nb::module_& module) {
    nb::class_<ArrayHandle> type{module, "Array", nb::is_weak_referenceable(), nb::is_final()};
    type.def_prop_ro("shape", [](Self x) { return tuple_of(x.array.shape()); })
        .def_prop_ro("dtype", [](Self x) { return support("numpy_dtype")(static_cast<int>(x.array.dtype())); })
        .def_prop_ro("device", device_name)
        .def("wait_shape", wait_shape)
        .def("item", item)
        .def("numpy", to_numpy)
        .def("to", copy_to, arg("device"))
        .def("copy", copy_of)
        .def(
            "astype",
            [](Self x, nb::handle dtype) {
                return make(x.runtime, {&x},
                            [&, to = dtype_from(dtype)](Caller caller) { return ops::cast(x.array, to, caller); });
            },
            arg("dtype"))
        .def("reshape", reshape, arg("shape"))
        .def("transpose", transpose_of, arg("axes") = nb::none())
        .def_prop_ro("T", [](Self x) { return transpose_of(x, {}); })
        .def("__iter__", iterate)
        .def("__getitem__", get_item, arg().none())
        .def("__setitem__", set_item, arg().none(), arg())
        .def("__neg__", negate)
        .def(
            "__matmul__", [](Self a, Self b) { return multiply(a, b, false, false); }, nb::is_operator())
        .def("__bool__", [](nb::handle x) { return nb::bool_{item(x)}; })
        .def("__await__", [](nb::handle x) { return ready(*nb::cast<Self>(x).runtime, x, false).attr("__await__")(); })
        .def(
            "__array__",
            [](nb::handle x, nb::handle dtype, nb::handle copy) {
                return support("convert")(to_numpy(x), dtype, copy);
            },
            arg("dtype") = nb::none(), arg("copy") = nb::none())
        .def("__dlpack__", to_dlpack, nb::kw_only(), arg("stream") = nb::none(), arg("max_version") = nb::none(),
             arg("dl_device") = nb::none(), arg("copy") = nb::none())
        .def("__dlpack_device__", dlpack_device)
        .def("__repr__", [](Self x) {
            return "<rwflow.Array " + to_string(x.array.shape()) + " " + std::string{to_string(x.array.dtype())} +
                   " on " + device_name(x) + ">";
        });
    is_array_handle(type);  // Its static, by Note [Without a GIL].
    type.attr("__hash__") = nb::none();
    type.attr("__array_priority__") = 100.0;  // Or NumPy's operators would take it apart.

    bind_arithmetic(type, "add", ops::operator+, ops::operator+=);
    bind_arithmetic(type, "sub", ops::operator-, ops::operator-=);
    bind_arithmetic(type, "mul", ops::operator*, ops::operator*=);
    bind_arithmetic(type, "truediv", ops::operator/, ops::operator/=, Types::floats);
    bind_arithmetic(type, "floordiv", ops::operator/, ops::operator/=, Types::integers);
    bind_binary(type, "__eq__", ops::equal);
    bind_binary(type, "__ne__", ops::not_equal);
    bind_binary(type, "__lt__", ops::less);
    bind_binary(type, "__le__", ops::less_equal);
    bind_binary(type, "__gt__", ops::greater);
    bind_binary(type, "__ge__", ops::greater_equal);
    bind_reduction(type, "sum", ops::sum);
    bind_reduction(type, "mean", ops::mean);
    bind_reduction(type, "max", ops::max);
    bind_reduction(type, "min", ops::min);
    bind_reduction(type, "argmax", ops::argmax);
}

void bind_functions(nb::module_& module) {
    for (const auto& [name, binary] : {std::pair{"maximum", &ops::maximum}, std::pair{"minimum", &ops::minimum}}) {
        const auto function = [binary = binary](nb::handle a, nb::handle b) {
            return apply(binary, Argument::required(a), Argument::required(b));
        };
        module.def(name, function, arg("a"), arg("b"));
    }
    module.def("matmul", multiply, arg("a"), arg("b"), nb::kw_only(), arg("transpose_a") = false,
               arg("transpose_b") = false);
    module.def(
        "relu", [](Self x) { return make(x.runtime, {&x}, [&](Caller caller) { return relu(x.array, caller); }); },
        arg("x"));
    module.def(
        "relu_gradient",
        [](Self y, Self gradient) {
            return make(y.runtime, {&y, &gradient},
                        [&](Caller caller) { return relu_gradient(y.array, gradient.array, caller); });
        },
        arg("y"), arg("gradient"));
    for (const auto& [name, loss] : {std::pair{"softmax_cross_entropy", &ops::softmax_cross_entropy},
                                     std::pair{"euclidean_loss", &ops::euclidean_loss}}) {
        const auto function = [loss = loss](Self prediction, Self target) {
            ops::Loss made;
            operate({}, {&prediction, &target},
                    [&](Caller caller) { made = loss(prediction.array, target.array, caller); },
                    {&made.values, &made.gradient});
            return nb::make_tuple(result_of(target.runtime, made.values), result_of(target.runtime, made.gradient));
        };
        module.def(name, function, arg("prediction"), arg("target"));
    }
    module.def(
        "sgd_step",
        [](Self parameter, Self velocity, Self gradient, double learning_rate, double momentum) {
            operate({&parameter, &velocity}, {&gradient}, [&](Caller caller) {
                sgd_step(parameter.array, velocity.array, gradient.array, {learning_rate, momentum}, caller);
            });
        },
        arg("parameter"), arg("velocity"), arg("gradient"), nb::kw_only(), arg("learning_rate"), arg("momentum") = 0.0);
}

void bind_random(nb::class_<EngineHandle>& engine, const char* name, decltype(&ops::uniform) draw, const char* first,
                 const char* second) {
    const auto method = [draw](const EngineHandle& self, nb::handle shape, std::uint64_t seed, std::uint64_t stream,
                               double a, double b, nb::handle dtype) {
        return make(self.runtime, {}, [&, extents = shape_from(shape), type = dtype_from(dtype)](Caller caller) {
            return draw(self.runtime->storage, extents, {seed, stream}, a, b, type, {}, caller);
        });
    };
    engine.def(name, method, arg("shape"), nb::kw_only(), arg("seed"), arg("stream") = 0, arg(first) = 0.0,
               arg(second) = 1.0, arg("dtype") = "float32");
}

}  // namespace

void bind_arrays(nb::module_& module, nb::class_<EngineHandle>& engine) {
    bind_array_class(module);
    bind_functions(module);
    engine.def("array", copy_from, arg("values"), arg("dtype") = nb::none())
        .def("from_dlpack", from_dlpack, arg("source"), nb::kw_only(), arg("exclusive") = false)
        .def(
            "full",
            [](const EngineHandle& self, nb::handle shape, double value, nb::handle dtype) {
                return make(self.runtime, {},
                            [&, extents = shape_from(shape), type = dtype_from(dtype)](Caller caller) {
                                return full(self.runtime->storage, extents, value, type, {}, caller);
                            });
            },
            arg("shape"), arg("value"), arg("dtype") = "float32");
    bind_random(engine, "uniform", ops::uniform, "low", "high");
    bind_random(engine, "normal", ops::normal, "mean", "deviation");
}

}  // namespace rwflow::python
