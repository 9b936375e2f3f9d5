#include "bindings/python/src/waits.hpp"

#include <rwflow/ops/kernel.hpp>

#include "bindings/python/src/errors.hpp"
#include "bindings/python/src/targets.hpp"
#include "engine/base/scope_exit.hpp"

namespace rwflow::python {
namespace {

// The accesses that a wait for a target makes, with what those borrow.
class Awaited {
public:
    Awaited(Runtime& runtime, nb::handle object, bool writes, const char* action)
        : target{target_of(runtime, object, action)}, mode{writes ? AccessMode::write : AccessMode::read} {
        if (target.var != nullptr) {
            runtime.core().tracking.own_variable(accesses.emplace_back(*target.var, mode), action);
        } else if (target.array != nullptr) {
            const detail::BufferRange& range = detail::Arrays::range(target.array->array);
            part_ = region_of(range);
            accesses.push_back(detail::Internals::access(*detail::PushList::variable(range.handle), mode,
                                                         range.whole ? nullptr : &part_, detail::AccessTag::of_buffer));
        }
        if (!target.memory.addresses.empty()) {
            view_ = runtime.variable_at(target.memory.addresses, Py_TYPE(object.ptr())->tp_name);
            accesses.emplace_back(view_, mode);
        }
    }
    Awaited(const Awaited&) = delete;
    Awaited& operator=(const Awaited&) = delete;

    Target target;
    AccessMode mode;
    std::vector<Access> accesses;  // None for an empty view.

private:
    Region part_;
    Var view_;
};

bool wait_until(Runtime& runtime, const Awaited& awaited, detail::Deadline deadline) {
    EngineCall call;
    call.unlock();
    // The storage must learn that the caller may change wrapped memory, of which a device may have a copy.
    if (const ArrayHandle* array = awaited.target.array; array != nullptr && awaited.accesses.size() == 1) {
        return runtime.storage.wait_for(
            detail::Buffers::argument(detail::Arrays::range(array->array), awaited.mode, detail::here().location),
            deadline - detail::Clock::now());
    }
    // One step for all accesses, so that the error is the earliest, and later pushes are not waited for.
    return awaited.accesses.empty() || runtime.core().waiting.wait(awaited.accesses, deadline);
}

}  // namespace

bool wait(Runtime& runtime, nb::handle target, bool writes, std::optional<double> timeout_seconds) {
    const detail::Deadline deadline =
        timeout_seconds ? detail::deadline_after(std::chrono::duration<double>{*timeout_seconds}) : detail::never;
    const detail::ScopeExit tidy{[&] { runtime.tidy(); }};
    return wait_until(runtime, Awaited{runtime, target, writes, "wait"}, deadline);
}

void wait(Runtime& runtime, const Region& addresses, bool writes) {
    if (addresses.empty()) {
        return;
    }
    const Var view = runtime.variable_at(addresses, "shared memory");
    EngineCall call;
    call.unlock();
    runtime.engine.wait(writes ? write(view) : read(view));
}

nb::object ready(Runtime& runtime, nb::handle target, bool writes) {
    const Awaited awaited{runtime, target, writes, "await"};
    const detail::Caller caller = python_caller();
    const nb::object notice = support("Notice")();
    const auto body = [kept = std::make_shared<Kept>(notice)](Context& context) {
        const Gil gil;
        const detail::ScopeExit release{[&] {
            *kept = Kept{};
            Kept::release_dropped();
        }};
        try {
            const std::exception_ptr error = context.error();
            kept->get()(error != nullptr ? to_python(error) : nb::none());
        } catch (const nb::python_error& error) {
            std::rethrow_exception(capture(error.value()));
        }
    };
    {
        const EngineCall call;
        const PushOptions options{.name = "await"};
        runtime.core().tracking.push(detail::refer_to<false>(body), awaited.accesses, &options, caller.location,
                                     detail::PushMode::on_ready);
    }
    runtime.tidy();
    return notice.attr("future");
}

std::string explain(Runtime& runtime, nb::handle target, bool writes) {
    const Awaited awaited{runtime, target, writes, "explain"};
    return awaited.accesses.empty() ? "no pending operation names that memory"
                                    : runtime.core().assembly->explain(awaited.accesses);
}

void clear_error(Runtime& runtime, nb::handle target) {
    const Target found = target_of(runtime, target, "clear the error");
    if (found.var != nullptr) {
        runtime.engine.clear_error(*found.var);
    } else if (found.array != nullptr) {
        runtime.storage.clear_error(detail::Buffers::make<std::byte>(detail::Arrays::range(found.array->array)));
    }
    // The addresses of an array may have poison from a loan that has ended.
    const Region addresses = found.array != nullptr ? found.array->addresses() : found.memory.addresses;
    if (!addresses.empty()) {
        runtime.engine.clear_error(runtime.variable_at(addresses, Py_TYPE(target.ptr())->tp_name));
    }
    runtime.tidy();
}

}  // namespace rwflow::python
