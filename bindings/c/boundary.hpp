// What the C API's handles hold, and what each of its functions does on the way in and out.
#pragma once

#include <algorithm>
#include <cstring>
#include <rwflow/storage.hpp>
#include <stdexcept>
#include <string>

#include "bindings/c/include/rwflow.h"

// NOLINTBEGIN(readability-identifier-naming): C's names.
struct rwflow_engine {
    rwflow_engine(const rwflow::Options& options, const rwflow::StorageOptions& memory)
        : engine{options}, storage{engine, memory} {}

    rwflow::Engine engine;
    rwflow::Storage storage;
};

struct rwflow_var {
    rwflow::Var var;
};

struct rwflow_buffer {
    rwflow::Buffer<std::byte> bytes;
};

struct rwflow_group {
    rwflow::Group group;
};
// NOLINTEND(readability-identifier-naming)

namespace rwflow::detail::c {

/// The cause for `RWFLOW_BODY_FAILED`.
struct BodyFailure : std::runtime_error {
    BodyFailure(int given, const char* message)
        : std::runtime_error{message != nullptr ? message : "it gave the code " + std::to_string(given)}, code{given} {}
    int code;
};

/// The status of `thrown`. Unless `error` is null, it also makes one.
rwflow_status report(const char* function, const std::exception_ptr& thrown, rwflow_error** error) noexcept;

/// Calls `call`, which returns nothing or whether it was ready, and lets no exception out.
template <class Call>
rwflow_status guarded(const char* function, rwflow_error** error, Call&& call) noexcept {
    if (error != nullptr) {
        *error = nullptr;
    }
    try {
        if constexpr (std::is_void_v<decltype(call())>) {
            call();
            return RWFLOW_OK;
        } else {
            return call() ? RWFLOW_OK : RWFLOW_NOT_READY;
        }
    } catch (...) {
        return report(function, std::current_exception(), error);
    }
}

/// An argument that the C API itself refuses. `report` adds the name of the function.
struct Refusal : std::invalid_argument {
    using std::invalid_argument::invalid_argument;
};

template <class T>
T& required(T* pointer, const char* parameter) {
    if (pointer == nullptr) [[unlikely]] {
        throw Refusal{std::string{parameter} + " is null"};
    }
    return *pointer;
}

/// Sets `*handle` to the new object that `make` returns.
template <class Handle, class Make>
rwflow_status create(const char* function, Handle** handle, rwflow_error** error, Make&& make) noexcept {
    return guarded(function, error, [&] {
        required(handle, "the place for the handle") = nullptr;
        *handle = make();
    });
}

template <class Enum>
Enum choice(std::int32_t value, Enum last, const char* field) {
    if (value < 0 || value > static_cast<std::int32_t>(last)) [[unlikely]] {
        throw Refusal{std::string{field} + " is " + std::to_string(value) + ", which is none of its constants"};
    }
    return static_cast<Enum>(value);
}

// The user's pointer, released once. Unlike in a `std::unique_ptr`, it may be null.
class Data {
public:
    Data(void* pointer, void (*release)(void*)) noexcept : pointer_{pointer}, release_{release} {}
    Data(Data&& other) noexcept : pointer_{other.pointer_}, release_{std::exchange(other.release_, nullptr)} {}
    ~Data() {
        if (release_ != nullptr) {
            release_(pointer_);
        }
    }

    [[nodiscard]] void* get() const noexcept { return pointer_; }
    void keep() noexcept { release_ = nullptr; }

private:
    void* pointer_;
    void (*release_)(void*);
};

/// The caller's options, which may come from an older or a newer header. What they lack is 0.
template <class Fields>
Fields known_fields(const Fields* given) {
    // Padding could hide a later field from `refuse_newer_fields`.
    static_assert(std::has_unique_object_representations_v<Fields>);
    constexpr std::size_t most_bytes = 4096;
    Fields options{};
    if (given == nullptr) {
        return options;
    }
    std::size_t size = 0;
    std::memcpy(&size, given, sizeof size);
    // One that holds no field is that of a pointer, given by mistake.
    if (size <= sizeof size || size > most_bytes || size % alignof(Fields) != 0) {
        throw Refusal{"the struct_size of the options is " + std::to_string(size) + ". Set it to sizeof the struct"};
    }
    std::memcpy(&options, given, std::min(size, sizeof options));
    return options;
}

/// After `known_fields`.
template <class Fields>
void refuse_newer_fields(const Fields* given) {
    const auto* bytes = reinterpret_cast<const unsigned char*>(given);
    std::size_t size = 0;
    if (given != nullptr) {
        std::memcpy(&size, given, sizeof size);
    }
    if (size > sizeof(Fields) &&
        std::any_of(bytes + sizeof(Fields), bytes + size, [](unsigned char byte) { return byte != 0; })) {
        throw Refusal{std::string{"the options set a field that is newer than this library, "} + rwflow_version() +
                      ". Leave it 0, or upgrade the library"};
    }
}

inline std::string_view text_of(const char* text) noexcept { return text != nullptr ? text : ""; }

inline std::chrono::duration<double> seconds(double count) noexcept { return std::chrono::duration<double>{count}; }

/// Where errors place a call that gave no file and line.
inline constexpr Caller unknown_caller{SourceLocation{"unknown", 0}};

}  // namespace rwflow::detail::c
