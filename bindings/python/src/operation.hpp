// One Python operation, from its push to the end of its closure.
#pragma once

#include <optional>
#include <rwflow/ops/kernel.hpp>

#include "bindings/python/src/handles.hpp"
#include "bindings/python/src/modes.hpp"

namespace rwflow::python {

struct Operation final : KeptArrays::Holder, std::enable_shared_from_this<Operation> {
    /// A target that is known by its addresses, which may be none.
    struct Memory {
        nb::object object;
        Region addresses;
        bool written;
        Export pin{};  // Memory is known by its address, so it must stay there. Empty memory too.
        Var var{};     // Commutes on the same bytes must get the same variable. An imported array needs none.
        std::shared_ptr<void> array_pin{};  // As `pin`, for an `Array` that could otherwise be spilled.
    };

    Operation(Runtime& owner, nb::handle call, nb::handle with)
        : runtime{owner}, function{nb::borrow(call)}, arguments{nb::borrow(with)}, modes{Modes::of_this_thread()} {}
    Operation(const Operation&) = delete;
    Operation& operator=(const Operation&) = delete;
    ~Operation();

    /// Without the GIL.
    void run(const detail::BodyData* data, Completion* done);
    /// Lets go of all that needs the GIL, while the caller has that anyway.
    void let_go() noexcept;
    void list_references(std::vector<PyObject*>& references) const override;

    Runtime& runtime;
    nb::object function;
    nb::object arguments;
    Modes modes;
    std::vector<Memory> memories;
    std::vector<nb::object> views;  // For each array whose elements the body has asked for, what keeps them alive.
    bool finished = false;          // Through its `Completion`.

private:
    void call(nb::handle completion);
    void refuse_moved_tensors();
    /// The operation may poison what it writes. See Note [Doubts].
    void doubt() noexcept;
};

/// The elements of an array that the running body has declared.
struct DeclaredView {
    std::byte* lowest;
    ops::Shape shape;
    bool read_only;
    Operation* operation = nullptr;
};
std::optional<DeclaredView> find_declared(const ops::Array& array);

}  // namespace rwflow::python
