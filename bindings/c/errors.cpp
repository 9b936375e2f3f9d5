// Exceptions as statuses and `rwflow_error`s.
#include <system_error>

#include "bindings/c/boundary.hpp"
#include "engine/base/text.hpp"

struct rwflow_error {  // NOLINT(readability-identifier-naming): C's name.
    rwflow_status cause = RWFLOW_OK;
    int code = 0;
    std::string message{};
    std::string operation{};
    std::string file{};
    int line = 0;
};

namespace rwflow::detail::c {
namespace {

// Given out when there is no room for an error. Only its address counts.
constinit char no_room = 0;

bool is_real(const rwflow_error* error) noexcept {
    return error != nullptr && static_cast<const void*>(error) != &no_room;
}

struct Classified {
    rwflow_status status;
    int code = 0;
};

Classified classify(const std::exception_ptr& thrown) noexcept {
    try {
        std::rethrow_exception(thrown);
    } catch (const OpError&) {
        return {RWFLOW_OPERATION_FAILED};
    } catch (const BodyFailure& failure) {
        return {RWFLOW_BODY_FAILED, failure.code};
    } catch (const Cancelled&) {
        return {RWFLOW_CANCELLED};
    } catch (const Abandoned&) {
        return {RWFLOW_ABANDONED};
    } catch (const GpuError& failure) {
        return {RWFLOW_GPU_ERROR, failure.code()};
    } catch (const std::system_error& failure) {
        return {RWFLOW_SYSTEM_ERROR, failure.code().value()};
    } catch (const std::bad_alloc&) {
        return {RWFLOW_OUT_OF_MEMORY};
    } catch (const Deadlock&) {
        return {RWFLOW_DEADLOCK};
    } catch (const std::invalid_argument&) {
        return {RWFLOW_INVALID_ARGUMENT};
    } catch (const std::out_of_range&) {
        return {RWFLOW_INVALID_ARGUMENT};
    } catch (const std::length_error&) {
        return {RWFLOW_INVALID_ARGUMENT};
    } catch (const std::logic_error&) {
        return {RWFLOW_INVALID_STATE};
    } catch (...) {
        return {RWFLOW_OTHER_ERROR};
    }
}

rwflow_error explain(const char* function, const std::exception_ptr& thrown) {
    const Classified own = classify(thrown);
    try {
        std::rethrow_exception(thrown);
    } catch (const OpError& failure) {
        const Classified cause = classify(failure.cause());
        const SourceLocation place = failure.location();
        return {cause.status, cause.code, failure.what(), std::string{failure.operation()}, place.file, place.line};
    } catch (const Refusal& refusal) {
        return {own.status, own.code, std::string{"cannot call "} + function + ": " + refusal.what()};
    } catch (const std::exception& failure) {
        return {own.status, own.code, failure.what()};
    } catch (...) {
        return {own.status, own.code, describe(thrown)};
    }
}

}  // namespace

rwflow_status report(const char* function, const std::exception_ptr& thrown, rwflow_error** error) noexcept {
    if (error != nullptr) {
        try {
            *error = new rwflow_error{explain(function, thrown)};
        } catch (const std::bad_alloc&) {
            *error = reinterpret_cast<rwflow_error*>(&no_room);
        }
    }
    return classify(thrown).status;
}

}  // namespace rwflow::detail::c

using rwflow::detail::c::is_real;

const char* rwflow_error_message(const rwflow_error* error) {
    if (is_real(error)) {
        return error->message.c_str();
    }
    return error != nullptr ? "there is no memory to describe the error" : "";
}

rwflow_status rwflow_error_cause(const rwflow_error* error) {
    if (is_real(error)) {
        return error->cause;
    }
    return error != nullptr ? RWFLOW_OUT_OF_MEMORY : RWFLOW_OK;
}

int rwflow_error_code(const rwflow_error* error) { return is_real(error) ? error->code : 0; }

const char* rwflow_error_operation(const rwflow_error* error) { return is_real(error) ? error->operation.c_str() : ""; }

const char* rwflow_error_file(const rwflow_error* error) { return is_real(error) ? error->file.c_str() : ""; }

int rwflow_error_line(const rwflow_error* error) { return is_real(error) ? error->line : 0; }

void rwflow_error_destroy(rwflow_error* error) {
    if (is_real(error)) {
        delete error;
    }
}
