#include "bindings/python/src/push.hpp"

#include <nanobind/stl/unique_ptr.h>

#include "bindings/python/src/errors.hpp"
#include "engine/base/scope_exit.hpp"
#include "engine/extension.hpp"
#include "storage/regions/buffer_state.hpp"

namespace rwflow::python {

/// Accesses to buffers and to bare variables, in a number that only the call decides.
struct AnyAccesses {
    std::span<const detail::BufferArgument> arguments;
};

}  // namespace rwflow::python

template <>
struct rwflow::detail::Passing<rwflow::python::AnyAccesses> {
    static constexpr bool fixed = false;
    static std::size_t count(const python::AnyAccesses& all) noexcept { return all.arguments.size(); }
    static void list(const python::AnyAccesses& all, BufferArgument*& out) noexcept {
        out = std::ranges::copy(all.arguments, out).out;
    }
    static std::tuple<BufferTask*> pass(BufferTask& task, std::span<BufferUse> /*uses*/) noexcept { return {&task}; }
};

namespace rwflow::python {
namespace {

using detail::Arrays;
using detail::Internals;

constexpr std::array<const char*, 4> list_names{"reads", "writes", "overwrites", "commutes"};

// The buffers of the Python body that this thread is in.
constinit thread_local detail::BufferTask* running_task = nullptr;

// What an item of `reads`, or the argument of a wait, stands for.
struct Target {
    const Var* var = nullptr;
    const ArrayHandle* array = nullptr;
    ForeignMemory memory{};
};

std::optional<Target> identify(nb::handle object) {
    if (nb::isinstance<VarHandle>(object)) {
        return Target{.var = &nb::cast<const VarHandle&>(object).var};
    }
    if (nb::isinstance<ArrayHandle>(object)) {
        const auto& array = nb::cast<const ArrayHandle&>(object);
        return Target{.array = &array, .memory = {array.shared_layout(), array.sharing->read_only}};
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
nb::object watch_memory(nb::handle object, const Layout& layout) {
    if (nb::isinstance<ArrayHandle>(object)) {
        object = nb::cast<const ArrayHandle&>(object).sharing->owner;
    } else if (Sharing* lender = find_lender(layout)) {
        lender->doubted = true;
        object = lender->owner;
    }
    return support("watch_owner")(object);
}

// One Python operation, from its push to the end of its closure.
struct Job : std::enable_shared_from_this<Job> {
    struct Part {
        nb::object object;
        Layout layout;
        AccessMode mode;
        Regions::Handle region{};
    };
    enum class Fate : std::uint8_t { unchanged, sound, doubtful };

    Job(Runtime& owner, nb::handle call, nb::handle with) noexcept
        : runtime{owner}, function{nb::borrow(call)}, arguments{nb::borrow(with)} {}
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;
    ~Job() {
        if (function.is_valid()) {  // It was skipped, or has waited for its `Completion`.
            const Gil gil;
            const bool sound = finished && !runtime.closing && !Internals::core(runtime.engine)->injects_faults;
            finish(sound ? success() : Fate::doubtful);
        }
    }

    [[nodiscard]] Fate success() const noexcept { return always ? Fate::unchanged : Fate::sound; }
    void run(detail::BufferTask* task, Completion* done);
    /// Lets go of all that needs the GIL, while the caller has that anyway.
    void finish(Fate fate) noexcept;

    Runtime& runtime;
    nb::object function;
    nb::object arguments;
    std::vector<Part> parts;
    std::vector<Export> pins;  // Memory is known by its address, so it must stay there. Empty memory too.
    std::size_t acquired = 0;  // So many parts have their region.
    bool always = false;
    bool finished = false;  // Through its `Completion`.
};

void Job::run(detail::BufferTask* task, Completion* done) {
    if (runtime.cancelling.load(std::memory_order_relaxed)) [[unlikely]] {
        throw ClosedFirst{};
    }
    const BodyTurn turn;
    const detail::ScopeExit leave{[outer = std::exchange(running_task, task)] { running_task = outer; }};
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
        finish(Fate::doubtful);
        if (done != nullptr) {  // The traceback would keep it unsettled.
            nb::cast<CompletionHandle&>(handed).finish();
        }
        std::rethrow_exception(capture(error.value()));
    }
    if (done == nullptr) {  // Otherwise the arrays stay in use, and it may yet fail.
        finish(success());
    }
}

void Job::finish(Fate fate) noexcept {
    for (const Part& part : std::span{parts}.first(std::exchange(acquired, 0))) {
        if (part.mode != AccessMode::read && fate == Fate::doubtful) {
            try {
                part.region->second.owner = Kept{watch_memory(part.object, part.layout)};
            } catch (nb::python_error& error) {
                error.discard_as_unraisable(part.object);
            }
        } else if (fate == Fate::sound && (part.mode == AccessMode::write || part.mode == AccessMode::overwrite)) {
            part.region->second.owner = Kept{};
        }
        runtime.regions.release(part.region);
    }
    pins.clear();
    parts.clear();
    arguments.reset();
    function.reset();
    Kept::release_dropped();
}

struct SyncBody {
    void operator()(detail::BufferTask* task = nullptr) const { job->run(task, nullptr); }
    std::shared_ptr<Job> job;
};

struct AsyncBody {
    void operator()(Completion done, detail::BufferTask* task = nullptr) const { job->run(task, &done); }
    std::shared_ptr<Job> job;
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

void submit(const std::shared_ptr<Job>& job, std::span<const Access> accesses,
            std::vector<detail::BufferArgument> buffers, const PushOptions& options, bool async,
            detail::Caller caller) {
    Runtime& runtime = job->runtime;
    if (buffers.empty()) {
        async ? runtime.engine.push_async(AsyncBody{job}, accesses, options, caller)
              : runtime.engine.push(SyncBody{job}, accesses, options, caller);
        return;
    }
    for (const Access& access : accesses) {
        buffers.push_back({.bare = access});
    }
    async ? runtime.storage.push_async(options, AsyncBody{job}, AnyAccesses{buffers})
          : runtime.storage.push(options, SyncBody{job}, AnyAccesses{buffers});
}

// Sleeps as a throttled push does, by being one. It backs out once it is admitted, and so takes no room.
void await_room(Runtime& runtime, std::size_t held_bytes) {
    struct Admitted {};
    struct Probe {
        Probe() = default;
        Probe(const Probe& /*other*/) { throw Admitted{}; }
        void operator()() const {}
    };
    const EngineCall call;
    try {
        runtime.engine.push(Probe{}, {}, {.held_bytes = held_bytes});
    } catch (const Admitted&) {
    }
}

// The variables of the parts of its buffer that the array covers.
void list_segments(const ArrayHandle& array, AccessMode mode, Uses& uses) {
    const detail::BufferRange& range = Arrays::range(array.array);
    Internals::core(array.runtime->engine)->tracking.with_graph([&](detail::Graph&) {
        auto segment = range.handle->segments.find(range.offset_bytes);
        do {
            uses.emplace_back(segment->second, mode);
        } while (++segment != range.handle->segments.end() && segment->first - range.offset_bytes < range.size_bytes);
    });
}

Uses awaited_for(Runtime& runtime, const Target& found, bool writes) {
    const AccessMode mode = writes ? AccessMode::write : AccessMode::read;
    Uses uses;
    if (found.var != nullptr) {
        uses.emplace_back(*found.var, mode);
    } else if (found.array != nullptr) {
        list_segments(*found.array, mode, uses);
    }
    if (!found.memory.layout.empty()) {
        runtime.regions.list_for_wait(found.memory.layout, writes, uses);
    }
    return uses;
}

std::vector<Access> borrow_all(const Uses& uses) {
    std::vector<Access> accesses;
    accesses.reserve(uses.size());
    for (const auto& [var, mode] : uses) {
        accesses.emplace_back(var, mode);
    }
    return accesses;
}

// One step for all the variables, so that the error is the earliest, and later pushes are not waited for.
bool wait_for_memory(Runtime& runtime, const Layout& memory, bool writes, detail::Deadline deadline) {
    struct Listed final : detail::AccessSource {
        std::span<const Access> list(detail::Graph& /*graph*/) override { return accesses; }
        std::vector<Access> accesses;
    } listed;
    Uses uses;
    if (!memory.empty()) {
        runtime.regions.list_for_wait(memory, writes, uses);
    }
    if (uses.empty()) {
        return true;
    }
    listed.accesses = borrow_all(uses);
    EngineCall call;
    call.unlock();
    return Internals::core(runtime.engine)->waiting.wait(listed, deadline);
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
    const auto job = std::make_shared<Job>(runtime, request.function, request.arguments);
    job->always = request.options.always;
    detail::ScopeExit undo{[&] { job->finish(Job::Fate::unchanged); }};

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
                buffers.push_back(detail::Buffers::argument(
                    detail::Buffers::make<std::byte>(Arrays::range(target.array->array)), mode, caller));
            }
            if (!target.memory.layout.empty()) {
                job->parts.push_back({nb::borrow(item), std::move(target.memory.layout), mode});
            }
            if (target.memory.pin != nullptr) {
                job->pins.push_back(std::move(target.memory.pin));
            }
        }
    }
    PushOptions options = request.options;
    options.name = options.name.empty() ? name_of(request.function) : options.name;
    for (Job::Part& part : job->parts) {
        part.region = runtime.regions.acquire(part.layout, Py_TYPE(part.object.ptr())->tp_name);
        ++job->acquired;
    }

    const std::size_t bare = accesses.size();
    // Regions come and go while the GIL is released, so a push on one starts again after it has been throttled.
    while (true) {
        accesses.resize(bare);
        Uses uses;
        for (const Job::Part& part : job->parts) {
            runtime.regions.list(part.region, part.mode, uses);
        }
        for (const Job::Part& part : job->parts) {
            part.region->second.has_new_readers |= part.mode == AccessMode::read;
        }
        for (const auto& [var, mode] : uses) {
            accesses.emplace_back(var, mode);
        }
        try {
            const EngineCall call{uses.empty()};
            submit(job, accesses, buffers, options, request.async, caller);
            undo.dismiss();
            return;
        } catch (const EngineCall::Throttled&) {
        }
        await_room(runtime, std::max<std::size_t>(options.held_bytes, buffers.empty() ? 0 : 1));
    }
}

bool wait(Runtime& runtime, nb::handle target, bool writes, std::optional<double> timeout_seconds) {
    const Target found = target_of(runtime, target, "wait");
    const detail::Deadline deadline =
        timeout_seconds ? detail::deadline_after(std::chrono::duration<double>{*timeout_seconds}) : detail::never;
    const detail::ScopeExit release{Kept::release_dropped};
    if (!wait_for_memory(runtime, found.memory.layout, writes, deadline)) {
        return false;
    }
    if (found.var == nullptr && found.array == nullptr) {
        return true;
    }
    const AccessMode mode = writes ? AccessMode::write : AccessMode::read;
    const std::chrono::duration<double> left = deadline - detail::Clock::now();
    EngineCall call;
    call.unlock();
    if (found.var != nullptr) {
        return runtime.engine.wait_for({*found.var, mode}, left);
    }
    const auto bytes = detail::Buffers::make<std::byte>(Arrays::range(found.array->array));
    return runtime.storage.wait_for(detail::Buffers::argument(bytes, mode, detail::here()), left);
}

void wait(Runtime& runtime, const Layout& memory, bool writes) {
    wait_for_memory(runtime, memory, writes, detail::never);
}

nb::object ready(Runtime& runtime, nb::handle target, bool writes) {
    const Target found = target_of(runtime, target, "await");
    const detail::Caller caller = python_caller();
    const nb::object notice = support("Notice")();
    const auto job = std::make_shared<Job>(runtime, notice, nb::tuple{});
    const auto body = [job](Context& context) {
        const Gil gil;
        try {
            const std::exception_ptr error = context.error();
            job->function(error != nullptr ? to_python(error) : nb::none());
        } catch (const nb::python_error& error) {
            std::rethrow_exception(capture(error.value()));
        }
        job->finish(Job::Fate::unchanged);
    };

    const Uses uses = awaited_for(runtime, found, writes);
    {
        const EngineCall call;
        const PushOptions options{.name = "await"};
        Internals::core(runtime.engine)
            ->tracking.push(detail::refer_to<false>(body), borrow_all(uses), &options, caller.location,
                            detail::PushMode::on_ready);
    }
    return notice.attr("future");
}

std::string explain(Runtime& runtime, nb::handle target, bool writes) {
    std::string text;
    for (const auto& [var, mode] : awaited_for(runtime, target_of(runtime, target, "explain"), writes)) {
        text += (text.empty() ? "" : "\n") + runtime.engine.explain({var, mode});
    }
    return text.empty() ? "no pending operation names that memory" : text;
}

void clear_error(Runtime& runtime, nb::handle target) {
    const Target found = target_of(runtime, target, "clear the error");
    if (found.var != nullptr) {
        runtime.engine.clear_error(*found.var);
    } else if (found.array != nullptr) {
        runtime.storage.clear_error(detail::Buffers::make<std::byte>(Arrays::range(found.array->array)));
    }
    if (!found.memory.layout.empty()) {
        runtime.regions.clear_error(found.memory.layout);
    }
    Kept::release_dropped();
}

std::optional<DeclaredView> find_declared(const ops::Array& array) {
    const detail::BufferRange& range = Arrays::range(array);
    std::optional<DeclaredView> found;
    for (detail::BufferUse& use : running_task != nullptr ? running_task->uses : std::span<detail::BufferUse>{}) {
        if (use.state == range.handle->state.get() && use.offset_bytes <= range.offset_bytes &&
            range.offset_bytes + range.size_bytes <= use.offset_bytes + use.size_bytes &&
            (!found || use.mode != AccessMode::read)) {
            const auto view = Arrays::binder(ops::update<std::byte>(array))(detail::ArrayUse{running_task, &use});
            found = {view.data() + (range.offset_bytes - use.offset_bytes), view.shape(), use.mode == AccessMode::read};
        }
    }
    return found;
}

}  // namespace rwflow::python
