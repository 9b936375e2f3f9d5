#include "bindings/python/src/push.hpp"

#include <nanobind/stl/unique_ptr.h>

#include "bindings/python/src/errors.hpp"
#include "bindings/python/src/targets.hpp"
#include "engine/base/scope_exit.hpp"
#include "engine/extension.hpp"

namespace rwflow::python {

/// Accesses to buffers and to bare variables, in a number that only the call decides.
struct AnyAccesses {
    std::span<const detail::BufferArgument> buffers;
    std::span<const Access> bare;
};

}  // namespace rwflow::python

template <>
struct rwflow::detail::Passing<rwflow::python::AnyAccesses> {
    static constexpr bool fixed = false;
    static std::size_t count(const python::AnyAccesses& all) noexcept { return all.buffers.size() + all.bare.size(); }
    static void list(const python::AnyAccesses& all, PushList& out) noexcept {
        for (const BufferArgument& argument : all.buffers) {
            out.add(argument);
        }
        for (const Access& access : all.bare) {
            out.add(access);
        }
    }
    static std::tuple<const BodyData*> pass(Passed passed) noexcept { return {passed.data}; }
};

namespace rwflow::python {
namespace {

using detail::Arrays;

constexpr std::array<const char*, 4> list_names{"reads", "writes", "overwrites", "commutes"};

// The buffers of the Python body that this thread is in.
constinit thread_local const detail::BodyData* running_data = nullptr;

// A tuple, which no other thread can change. An array is iterable too, but its items are not what was meant.
nb::object items_of(nb::handle collection, const char* name) {
    PyObject* object = collection.ptr();
    if (!PyTuple_Check(object) && !PyList_Check(object) && identify(collection)) {
        nb::raise_type_error("cannot push: %s must be a list, not %s. Write %s=[x].", name, Py_TYPE(object)->tp_name,
                             name);
    }
    return nb::tuple{collection};
}

// A slice of an array, or an export, may go long before its memory does. And keeping an export would keep its engine.
void keep_doubt(Runtime& runtime, const Var& var, nb::handle object, const Region& addresses) {
    if (nb::isinstance<ArrayHandle>(object)) {
        runtime.doubts->keep(var, nb::cast<const ArrayHandle&>(object).sharing->owner);
    } else if (Sharing* lender = find_lender(addresses)) {
        runtime.doubts->keep(var, lender->owner);
        lender->doubted = true;
    } else {
        runtime.doubts->keep(var, object);
    }
}

// One Python operation, from its push to the end of its closure.
struct Operation : std::enable_shared_from_this<Operation> {
    // A target that is known by its addresses.
    struct Memory {
        nb::object object;
        Region addresses;
        bool written;
        Var var{};  // Commutes on the same bytes must get the same variable. An imported array needs none.
    };

    Operation(Runtime& owner, nb::handle call, nb::handle with) noexcept
        : runtime{owner}, function{nb::borrow(call)}, arguments{nb::borrow(with)} {}
    Operation(const Operation&) = delete;
    Operation& operator=(const Operation&) = delete;
    ~Operation() {
        if (function.is_valid()) {  // It was skipped, or has waited for its `Completion`.
            const Gil gil;
            if (!finished || runtime.closing || runtime.core().injects_faults) {
                doubt();
            }
            let_go();
        }
    }

    void run(const detail::BodyData* data, Completion* done);
    /// The operation may poison what it writes. See Note [Doubts].
    void doubt() noexcept;
    /// Lets go of all that needs the GIL, while the caller has that anyway.
    void let_go() noexcept;

    Runtime& runtime;
    nb::object function;
    nb::object arguments;
    std::vector<Memory> memories;
    std::vector<Export> pins;  // Memory is known by its address, so it must stay there. Empty memory too.
    bool finished = false;     // Through its `Completion`.
};

void Operation::run(const detail::BodyData* data, Completion* done) {
    if (runtime.cancelling.load(std::memory_order_relaxed)) [[unlikely]] {
        throw ClosedFirst{};
    }
    const BodyTurn turn;
    const detail::ScopeExit leave{[outer = std::exchange(running_data, data)] { running_data = outer; }};
    nb::object handed;
    if (done != nullptr) {
        const std::shared_ptr<bool> flag{shared_from_this(), &finished};
        handed = nb::cast(std::make_unique<CompletionHandle>(std::move(*done), flag));
    }
    try {
        const nb::object result = done != nullptr ? function(handed, *arguments)
                                                  : nb::steal(PyObject_Call(function.ptr(), arguments.ptr(), nullptr));
        if (!result.is_valid()) {
            throw nb::python_error{};
        }
        if (PyCoro_CheckExact(result.ptr())) [[unlikely]] {
            support("refuse_coroutine")(result);
        }
    } catch (const nb::python_error& error) {
        doubt();
        let_go();
        if (done != nullptr) {  // The traceback would keep it unsettled.
            nb::cast<CompletionHandle&>(handed).finish();
        }
        std::rethrow_exception(capture(error.value()));
    }
    if (done == nullptr) {  // Otherwise the arrays stay in use, and it may yet fail.
        let_go();
    }
}

void Operation::doubt() noexcept {
    for (const Memory& memory : memories) {
        if (!memory.written) {
            continue;
        }
        try {
            const char* name = Py_TYPE(memory.object.ptr())->tp_name;
            keep_doubt(runtime, memory.var ? memory.var : runtime.variable_at(memory.addresses, name), memory.object,
                       memory.addresses);
        } catch (nb::python_error& error) {
            error.discard_as_unraisable(memory.object);
        }
    }
}

void Operation::let_go() noexcept {
    pins.clear();
    memories.clear();
    arguments.reset();
    function.reset();
    Kept::release_dropped();
}

struct SyncBody {
    void operator()(const detail::BodyData* data = nullptr) const { operation->run(data, nullptr); }
    std::shared_ptr<Operation> operation;
};

struct AsyncBody {
    void operator()(Completion done, const detail::BodyData* data = nullptr) const { operation->run(data, &done); }
    std::shared_ptr<Operation> operation;
};

std::string_view name_of(nb::handle function) {
    PyObject* plain = PyMethod_Check(function.ptr()) ? PyMethod_GET_FUNCTION(function.ptr()) : function.ptr();
    if (PyCFunction_Check(plain)) {
        return reinterpret_cast<PyCFunctionObject*>(plain)->m_ml->ml_name;
    }
    const char* name =
        PyFunction_Check(plain) ? PyUnicode_AsUTF8(reinterpret_cast<PyFunctionObject*>(plain)->func_name) : "";
    if (name == nullptr) {
        throw nb::python_error{};
    }
    return name;
}

void submit(const std::shared_ptr<Operation>& operation, const AnyAccesses& accesses, const PushOptions& options,
            bool async, detail::Caller caller) {
    Runtime& runtime = operation->runtime;
    const EngineCall call;
    if (accesses.buffers.empty()) {
        async ? runtime.engine.push_async(AsyncBody{operation}, accesses.bare, options, caller)
              : runtime.engine.push(SyncBody{operation}, accesses.bare, options, caller);
    } else {
        async ? runtime.storage.push_async(options, AsyncBody{operation}, accesses)
              : runtime.storage.push(options, SyncBody{operation}, accesses);
    }
}

}  // namespace

void push(Runtime& runtime, const PushRequest& request) {
    if (PyCallable_Check(request.function.ptr()) == 0) {
        nb::raise_type_error("cannot push: %s is not callable. Pass the function itself, and then its arguments.",
                             Py_TYPE(request.function.ptr())->tp_name);
    }
    require_not_exiting();
    Kept::release_dropped();
    const detail::Caller caller = python_caller();
    const auto operation = std::make_shared<Operation>(runtime, request.function, request.arguments);
    detail::ScopeExit undo{[&] { operation->let_go(); }};

    std::array<nb::object, 4> lists;
    std::vector<Access> accesses;
    std::vector<detail::BufferArgument> buffers;
    for (std::size_t index = 0; index < lists.size(); ++index) {
        const auto mode = static_cast<AccessMode>(index);
        lists[index] = items_of(request.targets[index], list_names[index]);
        for (const nb::handle item : nb::borrow<nb::tuple>(lists[index])) {
            Target target = target_of(runtime, item, "push");
            if (target.memory.read_only && mode != AccessMode::read) {
                throw std::invalid_argument{std::string{"cannot push: an array in "} + list_names[index] +
                                            " is read-only"};
            }
            if (target.var != nullptr) {
                accesses.emplace_back(*target.var, mode);
            } else if (target.array != nullptr) {
                buffers.push_back(detail::Buffers::argument(Arrays::range(target.array->array), mode, caller.location));
            }
            const bool written = mode != AccessMode::read;
            if (const Region& addresses = target.memory.addresses; !addresses.empty()) {
                Var var = runtime.variable_at(addresses, Py_TYPE(item.ptr())->tp_name);
                accesses.emplace_back(var, mode);
                operation->memories.push_back({nb::borrow(item), addresses, written, std::move(var)});
            } else if (target.array != nullptr && target.array->sharing->imported &&
                       !target.array->addresses().empty()) {
                operation->memories.push_back({nb::borrow(item), target.array->addresses(), written});
            }
            if (target.memory.pin != nullptr) {
                operation->pins.push_back(std::move(target.memory.pin));
            }
        }
    }
    PushOptions options = request.options;
    options.name = options.name.empty() ? name_of(request.function) : options.name;
    submit(operation, {buffers, accesses}, options, request.async, caller);
    undo.dismiss();
}

std::optional<DeclaredView> find_declared(const ops::Array& array) {
    if (running_data == nullptr) {
        return std::nullopt;
    }
    const detail::BufferRange& range = Arrays::range(array);
    const detail::Variable& buffer = *detail::PushList::variable(range.handle);
    const Region wanted = region_of(range);
    std::optional<DeclaredView> found;
    for (std::size_t index = 0; index < running_data->arguments().size(); ++index) {
        const detail::Use use = running_data->arguments()[index];
        if (&use.variable() == &buffer && use.bytes().covers(wanted) && (!found || use.writes())) {
            const auto view = Arrays::binder(ops::update<std::byte>(array))({running_data, index, 1, nullptr});
            found = {view.data() + (wanted.begin - use.bytes().begin), view.shape(), !use.writes()};
        }
    }
    return found;
}

}  // namespace rwflow::python
