// Pushes, bodies, completions and waits.
#include <array>
#include <memory>
#include <vector>

#include "bindings/c/boundary.hpp"

namespace rwflow::detail {
namespace c {
namespace {

static_assert(RWFLOW_WRITE == static_cast<int>(AccessMode::write) &&
              RWFLOW_OVERWRITE == static_cast<int>(AccessMode::overwrite) &&
              RWFLOW_COMMUTE == static_cast<int>(AccessMode::commute) &&
              RWFLOW_LANE_BLOCKING == static_cast<int>(Lane::blocking) &&
              RWFLOW_LANE_COPY == static_cast<int>(Lane::copy));

// The accesses of a push that names a buffer.
using Arguments = std::span<const rwflow_access>;

// Whether it is to a buffer.
bool check(const rwflow_access& access) {
    if ((access.var == nullptr) == (access.buffer == nullptr)) [[unlikely]] {
        throw Refusal{"an access must have either a var or a buffer"};
    }
    if (access.mode != RWFLOW_PRODUCE || access.buffer == nullptr) {
        choice(access.mode, AccessMode::commute, access.var != nullptr ? "the mode of a var" : "the mode of a buffer");
    }
    return access.buffer != nullptr;
}

Access to_var(const rwflow_access& access) noexcept { return {access.var->var, static_cast<AccessMode>(access.mode)}; }

BufferArgument to_buffer(const rwflow_access& access) noexcept {
    const bool produces = access.mode == RWFLOW_PRODUCE;
    const AccessMode mode = produces ? AccessMode::overwrite : static_cast<AccessMode>(access.mode);
    return Buffers::argument(access.buffer->bytes, mode, unknown_caller, produces);
}

}  // namespace
}  // namespace c

template <>
struct Passing<c::Arguments> {
    static constexpr bool fixed = false;
    static std::uint32_t keep(c::Arguments accesses) noexcept { return static_cast<std::uint32_t>(accesses.size()); }
    static std::size_t length(std::uint32_t kept) noexcept { return kept; }
    static std::size_t count(c::Arguments accesses) noexcept { return accesses.size(); }
    static void list(c::Arguments accesses, PushList& out) noexcept {
        for (const rwflow_access& access : accesses) {
            access.buffer != nullptr ? out.add(c::to_buffer(access)) : out.add(c::to_var(access));
        }
    }
    static std::tuple<Passed> pass(Passed passed, std::uint32_t /*kept*/) noexcept { return {passed}; }
};

}  // namespace rwflow::detail

// NOLINTBEGIN(readability-identifier-naming): C's names.
struct rwflow_context {
    rwflow::Context& context;
    rwflow::detail::Passed accesses;
    std::exception_ptr failure{};
};

struct rwflow_completion {
    rwflow::Completion done;
};
// NOLINTEND(readability-identifier-naming)

namespace rwflow::detail::c {
namespace {

std::exception_ptr body_failure(int code, const char* message) noexcept try {
    return std::make_exception_ptr(BodyFailure{code, message});
} catch (const std::bad_alloc&) {
    return std::current_exception();
}

// With no destructor, a push copies its bytes and keeps the engine's lock.
struct BorrowedData {
    void* pointer;
    [[nodiscard]] void* get() const noexcept { return pointer; }
    void keep() noexcept {}
};

template <class Function, class Held>
struct Closure {
    Function function;
    Held data;

    void operator()(Context& context, Passed accesses = {}) const { run(context, accesses); }
    void operator()(Context& context, Completion done, Passed accesses = {}) const { run(context, accesses, &done); }

    void run(Context& context, Passed accesses, [[maybe_unused]] Completion* done = nullptr) const {
        rwflow_context seen{context, accesses};
        int code = 0;
        if constexpr (std::is_same_v<Function, rwflow_body>) {
            code = function(data.get(), &seen);
        } else {
            code = function(data.get(), &seen, new rwflow_completion{std::move(*done)});
        }
        if (seen.failure != nullptr) {
            std::rethrow_exception(seen.failure);
        }
        if (code != 0) {
            throw BodyFailure{code, nullptr};
        }
    }
};

PushOptions convert(Engine& engine, const rwflow_push_options& given) {
    return {.name = text_of(given.name),
            .priority = given.priority,
            .group = given.group != nullptr ? given.group->group : Group{},
            .lane = choice(given.lane, Lane::copy, "lane"),
            .always = given.always != 0,
            .held_bytes = given.held_bytes,
            .location = {given.file, given.line},
            .device = given.device != nullptr ? engine.device(given.device) : Device{}};
}

template <PushMode Mode, class Function, class Held>
bool submit(rwflow_engine* handle, Closure<Function, Held> closure, const rwflow_access* first, std::size_t count,
            const rwflow_push_options& given) {
    constexpr bool async = std::is_same_v<Function, rwflow_async_body>;
    Engine& engine = required(handle, "engine").engine;
    required(closure.function, "body");
    const Arguments accesses{count != 0 ? &required(first, "accesses") : nullptr, count};
    bool buffers = false;
    for (const rwflow_access& access : accesses) {
        buffers |= check(access);
    }
    const PushOptions options = convert(engine, given);
    if (buffers) {
        if constexpr (Mode == PushMode::try_push) {
            throw Refusal{"it takes no buffers. Use rwflow_push"};
        } else if constexpr (async) {
            handle->storage.push_async(options, std::move(closure), accesses);
        } else {
            handle->storage.push(options, std::move(closure), accesses);
        }
        return true;
    }

    std::array<Access, 8> few;
    std::vector<Access> many(count > few.size() ? count : 0);
    const std::span vars{many.empty() ? few.data() : many.data(), count};
    std::transform(accesses.begin(), accesses.end(), vars.begin(), to_var);
    if constexpr (Mode == PushMode::try_push) {
        const bool pushed = engine.try_push(std::move(closure), vars, options, unknown_caller);
        closure.data.keep();  // NOLINT(bugprone-use-after-move): a refusal leaves it untouched.
        return pushed;
    } else if constexpr (async) {
        engine.push_async(std::move(closure), vars, options, unknown_caller);
    } else {
        engine.push(std::move(closure), vars, options, unknown_caller);
    }
    return true;
}

template <PushMode Mode, class Function>
bool push(rwflow_engine* engine, Function body, void* data, const rwflow_access* accesses, std::size_t count,
          const rwflow_push_options* options) {
    const rwflow_push_options given = known_fields(options);
    Data owned{data, given.release};
    refuse_newer_fields(options);
    if (given.release == nullptr) {
        return submit<Mode>(engine, Closure<Function, BorrowedData>{body, {data}}, accesses, count, given);
    }
    return submit<Mode>(engine, Closure<Function, Data>{body, std::move(owned)}, accesses, count, given);
}

std::span<std::byte> view_of(const rwflow_context* context, std::size_t index) noexcept {
    const bool has_view =
        context != nullptr && index < context->accesses.count && !context->accesses.data->produces(index);
    return has_view ? context->accesses.data->bytes(index) : std::span<std::byte>{};
}

}  // namespace
}  // namespace rwflow::detail::c

namespace c = rwflow::detail::c;
using c::guarded;
using c::required;
using rwflow::detail::PushMode;

rwflow_status rwflow_push(rwflow_engine* engine, rwflow_body body, void* data, const rwflow_access* accesses,
                          size_t count, const rwflow_push_options* options, rwflow_error** error) {
    return guarded(__func__, error,
                   [&] { return c::push<PushMode::push>(engine, body, data, accesses, count, options); });
}

rwflow_status rwflow_push_async(rwflow_engine* engine, rwflow_async_body body, void* data,
                                const rwflow_access* accesses, size_t count, const rwflow_push_options* options,
                                rwflow_error** error) {
    return guarded(__func__, error,
                   [&] { return c::push<PushMode::push>(engine, body, data, accesses, count, options); });
}

rwflow_status rwflow_try_push(rwflow_engine* engine, rwflow_body body, void* data, const rwflow_access* accesses,
                              size_t count, const rwflow_push_options* options, rwflow_error** error) {
    return guarded(__func__, error,
                   [&] { return c::push<PushMode::try_push>(engine, body, data, accesses, count, options); });
}

void rwflow_completion_settle(rwflow_completion* done, int code, const char* message) {
    if (const std::unique_ptr<rwflow_completion> owned{done}) {
        code == 0 ? owned->done.finish() : owned->done.fail(c::body_failure(code, message));
    }
}

void* rwflow_context_data(const rwflow_context* context, size_t index) { return c::view_of(context, index).data(); }

size_t rwflow_context_size(const rwflow_context* context, size_t index) { return c::view_of(context, index).size(); }

rwflow_status rwflow_context_allocate(rwflow_context* context, size_t index, size_t size_bytes, void** memory,
                                      rwflow_error** error) {
    return c::create(__func__, memory, error, [&] {
        rwflow_context& seen = required(context, "context");
        try {
            if (index >= seen.accesses.count || !seen.accesses.data->produces(index)) {
                throw c::Refusal{"access " + std::to_string(index) + " of the push is not an RWFLOW_PRODUCE"};
            }
            const std::size_t checked_bytes = rwflow::detail::size_in_bytes(size_bytes, 1);
            return seen.accesses.data->allocate(index, checked_bytes).data();
        } catch (...) {
            seen.failure = std::current_exception();
            throw;
        }
    });
}

int rwflow_context_fail(rwflow_context* context, int code, const char* message) {
    if (context != nullptr && code != 0) {
        context->failure = c::body_failure(code, message);
    }
    return code;
}

rwflow_status rwflow_context_error(const rwflow_context* context, rwflow_error** error) {
    return guarded(__func__, error, [&] {
        if (const std::exception_ptr poison = required(context, "context").context.error()) {
            std::rethrow_exception(poison);
        }
    });
}

int rwflow_context_cancelled(const rwflow_context* context) {
    return context != nullptr && context->context.cancelled() ? 1 : 0;
}

int rwflow_context_worker(const rwflow_context* context) { return context != nullptr ? context->context.worker() : -1; }

void* rwflow_context_stream(const rwflow_context* context) {
    return context != nullptr ? context->context.stream() : nullptr;
}

rwflow_status rwflow_wait(rwflow_engine* engine, const rwflow_access* access, double timeout_seconds,
                          rwflow_error** error) {
    return guarded(__func__, error, [&] {
        rwflow_engine& handle = required(engine, "engine");
        return c::check(required(access, "access"))
                   ? handle.storage.wait_for(c::to_buffer(*access), c::seconds(timeout_seconds))
                   : handle.engine.wait_for(c::to_var(*access), c::seconds(timeout_seconds));
    });
}

rwflow_status rwflow_wait_all(rwflow_engine* engine, double timeout_seconds, rwflow_error** error) {
    return guarded(__func__, error,
                   [&] { return required(engine, "engine").engine.wait_all_for(c::seconds(timeout_seconds)); });
}

rwflow_status rwflow_clear_error(rwflow_engine* engine, const rwflow_access* access, rwflow_error** error) {
    return guarded(__func__, error, [&] {
        rwflow_engine& handle = required(engine, "engine");
        c::check(required(access, "access")) ? handle.storage.clear_error(access->buffer->bytes)
                                             : handle.engine.clear_error(access->var->var);
    });
}
