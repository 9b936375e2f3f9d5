#include "bindings/python/src/targets.hpp"

namespace rwflow::python {

std::optional<Target> identify(nb::handle object) {
    if (nb::isinstance<VarHandle>(object)) {
        return Target{.var = &nb::cast<const VarHandle&>(object).var};
    }
    if (nb::isinstance<ArrayHandle>(object)) {
        const auto& array = nb::cast<const ArrayHandle&>(object);
        return Target{.array = &array, .memory = {array.lent_addresses(), array.sharing->read_only}};
    }
    auto memory = memory_of(object);
    return memory ? std::optional{Target{.memory = std::move(*memory)}} : std::nullopt;
}

Target target_of(const Runtime& runtime, nb::handle object, const char* action) {
    auto target = identify(object);
    if (!target) {
        nb::raise_type_error("cannot %s: %s is neither a Var nor an array. Get a Var from Engine.var to stand for it.",
                             action, Py_TYPE(object.ptr())->tp_name);
    }
    if (target->array != nullptr && target->array->runtime.get() != &runtime) {
        throw std::invalid_argument{std::string{"cannot "} + action + ": an Array belongs to another engine"};
    }
    return std::move(*target);
}

Region region_of(const detail::BufferRange& range) noexcept {
    const Region all = detail::PushList::variable(range.handle)->extent();
    const std::size_t first = all.begin + range.offset_bytes;
    return range.whole ? all : Region::range(first, first + range.size_bytes);
}

}  // namespace rwflow::python
