// Engines, variables, buffers, guards and groups.
#include <memory>

#include "bindings/c/boundary.hpp"

namespace c = rwflow::detail::c;
using c::create;
using c::guarded;
using c::required;
using c::text_of;

struct rwflow_guard {  // NOLINT(readability-identifier-naming): C's name.
    rwflow::HostGuard<std::byte> bytes;
};

static_assert(RWFLOW_SCHEDULE_SERIAL == static_cast<int>(rwflow::Schedule::serial) &&
              RWFLOW_SCHEDULE_SEEDED == static_cast<int>(rwflow::Schedule::seeded) &&
              RWFLOW_LOG_ERROR == static_cast<int>(rwflow::LogLevel::error));

const char* rwflow_version() { return RWFLOW_RELEASE; }

rwflow_status rwflow_engine_create(const rwflow_engine_options* options, rwflow_engine** engine, rwflow_error** error) {
    return create(__func__, engine, error, [&] {
        const rwflow_engine_options given = c::known_fields(options);
        c::refuse_newer_fields(options);
        rwflow::Options chosen{.workers = given.workers,
                               .schedule = c::choice(given.schedule, rwflow::Schedule::seeded, "schedule"),
                               .seed = given.seed,
                               .stack_bytes = given.stack_bytes};
        if (given.max_pending_ops != 0) {
            chosen.max_pending_ops = given.max_pending_ops;
        }
        if (given.log != nullptr) {
            chosen.log = [log = given.log, data = given.log_data](rwflow::LogLevel level, std::string_view message) {
                log(data, static_cast<std::int32_t>(level), std::string{message}.c_str());
            };
        }
        return new rwflow_engine{chosen,
                                 {.budget_bytes = given.budget_bytes, .gpu_budget_bytes = given.gpu_budget_bytes}};
    });
}

rwflow_status rwflow_engine_shutdown(rwflow_engine* engine, double timeout_seconds, rwflow_error** error) {
    return guarded(__func__, error, [&] { required(engine, "engine").engine.shutdown(c::seconds(timeout_seconds)); });
}

rwflow_status rwflow_engine_destroy(rwflow_engine* engine) {
    // First, while the operations that are still pending can use the whole handle.
    const rwflow_status status =
        engine != nullptr ? rwflow_engine_shutdown(engine, RWFLOW_FOREVER, nullptr) : RWFLOW_OK;
    if (status == RWFLOW_OK) {
        delete engine;
    }
    return status;
}

int rwflow_engine_workers(const rwflow_engine* engine) { return engine != nullptr ? engine->engine.workers() : 0; }

rwflow_status rwflow_var_create(rwflow_engine* engine, const char* name, rwflow_var** var, rwflow_error** error) {
    return create(__func__, var, error,
                  [&] { return new rwflow_var{required(engine, "engine").engine.var(text_of(name))}; });
}

uint64_t rwflow_var_version(const rwflow_var* var) { return var != nullptr ? var->var.version() : 0; }

void rwflow_var_destroy(rwflow_var* var) { delete var; }

rwflow_status rwflow_buffer_create(rwflow_engine* engine, size_t size_bytes, const char* name, rwflow_buffer** buffer,
                                   rwflow_error** error) {
    return create(__func__, buffer, error, [&] {
        rwflow::Storage& storage = required(engine, "engine").storage;
        return new rwflow_buffer{size_bytes == RWFLOW_UNSIZED ? storage.unsized<std::byte>(text_of(name))
                                                              : storage.buffer<std::byte>(size_bytes, text_of(name))};
    });
}

rwflow_status rwflow_buffer_wrap(rwflow_engine* engine, void* memory, size_t size_bytes, void (*release)(void* owner),
                                 void* owner, const char* name, rwflow_buffer** buffer, rwflow_error** error) {
    c::Data owned{owner, release};
    return create(__func__, buffer, error, [&] {
        const std::span bytes{static_cast<std::byte*>(memory), rwflow::detail::size_in_bytes(size_bytes, 1)};
        // Without `release` the program keeps the memory, which must not count as pending.
        const auto keeper = release != nullptr ? std::make_shared<c::Data>(std::move(owned)) : nullptr;
        return new rwflow_buffer{required(engine, "engine").storage.wrap(bytes, text_of(name), keeper)};
    });
}

rwflow_status rwflow_buffer_slice(const rwflow_buffer* whole, size_t offset_bytes, size_t size_bytes,
                                  rwflow_buffer** buffer, rwflow_error** error) {
    return create(__func__, buffer, error,
                  [&] { return new rwflow_buffer{required(whole, "whole").bytes.slice(offset_bytes, size_bytes)}; });
}

void rwflow_buffer_destroy(rwflow_buffer* buffer) { delete buffer; }

rwflow_status rwflow_guard_create(const rwflow_buffer* buffer, rwflow_guard** guard, rwflow_error** error) {
    return create(__func__, guard, error, [&] {
        const auto& bytes = required(buffer, "buffer").bytes;
        return new rwflow_guard{rwflow::Storage::of(bytes).host_read(bytes, c::unknown_caller)};
    });
}

const void* rwflow_guard_data(const rwflow_guard* guard) { return guard != nullptr ? guard->bytes.data() : nullptr; }

size_t rwflow_guard_size(const rwflow_guard* guard) { return guard != nullptr ? guard->bytes.size() : 0; }

void rwflow_guard_destroy(rwflow_guard* guard) { delete guard; }

rwflow_status rwflow_group_create(rwflow_engine* engine, const char* name, rwflow_group** group, rwflow_error** error) {
    return create(__func__, group, error,
                  [&] { return new rwflow_group{required(engine, "engine").engine.group(text_of(name))}; });
}

rwflow_status rwflow_group_wait(const rwflow_group* group, double timeout_seconds, rwflow_error** error) {
    return guarded(__func__, error,
                   [&] { return required(group, "group").group.wait_for(c::seconds(timeout_seconds)); });
}

void rwflow_group_cancel(const rwflow_group* group) {
    if (group != nullptr) {
        group->group.cancel();
    }
}

void rwflow_group_destroy(rwflow_group* group) { delete group; }
