// rwflow's C API (docs/reference/c-api.md). A program built with this header runs with every later librwflow.so.0.
//
//     rwflow_engine* engine;
//     rwflow_var* total;
//     rwflow_engine_create(NULL, &engine, NULL);
//     rwflow_var_create(engine, "total", &total, NULL);
//     rwflow_access writing = {.var = total, .mode = RWFLOW_WRITE};
//     rwflow_push(engine, add, &sum, &writing, 1, &(rwflow_push_options){RWFLOW_HERE, .name = "add"}, NULL);
//     rwflow_wait(engine, &writing, RWFLOW_FOREVER, NULL);
//
// Any thread may call any function, also from a body. Strings are copied. A last parameter `error` may be null;
// otherwise it gets a new `rwflow_error` if the status is negative, and null if not. A handle that a failed call
// would have made is set to null. The `_destroy` functions accept null.
#ifndef RWFLOW_H
#define RWFLOW_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define RWFLOW_C_API extern "C" __attribute__((visibility("default")))
#else
#define RWFLOW_C_API __attribute__((visibility("default")))
#endif

/// Opaque handles. Each is described at the function that makes it.
typedef struct rwflow_engine rwflow_engine;
typedef struct rwflow_var rwflow_var;
typedef struct rwflow_buffer rwflow_buffer;
typedef struct rwflow_guard rwflow_guard;
typedef struct rwflow_group rwflow_group;
typedef struct rwflow_context rwflow_context;
typedef struct rwflow_completion rwflow_completion;
typedef struct rwflow_error rwflow_error;

/// Negative for an error. Later releases may add errors.
typedef int32_t rwflow_status;
enum {
    RWFLOW_OK = 0,                 ///< Done.
    RWFLOW_NOT_READY = 1,          ///< The time of a wait is up, or `rwflow_try_push` would have had to wait.
    RWFLOW_OPERATION_FAILED = -1,  ///< What a wait depended on has failed. `rwflow_error_cause` tells why.
    RWFLOW_DEADLOCK = -2,          ///< The call would wait for its own caller.
    RWFLOW_INVALID_ARGUMENT = -3,  ///< Also a handle of another engine, and a bad `RWFLOW_*` variable.
    RWFLOW_INVALID_STATE = -4,     ///< Such as a push after a shutdown, or a read of what nothing has written.
    RWFLOW_OUT_OF_MEMORY = -5,     ///< On the heap, or within the budget.
    RWFLOW_SYSTEM_ERROR = -6,      ///< Such as a thread that cannot be started.
    RWFLOW_GPU_ERROR = -7,         ///< A GPU cannot be used, or work on it has failed.
    RWFLOW_BODY_FAILED = -8,       ///< A cause: the body, or its completion, gave a code other than 0.
    RWFLOW_CANCELLED = -9,         ///< A cause: the operation's group was cancelled.
    RWFLOW_ABANDONED = -10,        ///< A cause: a shutdown or a fork cut the operation off.
    RWFLOW_OTHER_ERROR = -11       ///< None of those.
};

/// A timeout that never passes. One of 0 or less only looks.
#define RWFLOW_FOREVER 1e300

/// The release of the library that is loaded, such as "0.1.0".
RWFLOW_C_API const char* rwflow_version(void);

/// What failed, the cause, and what to do. The strings of an error are never null, and live as long as it does.
RWFLOW_C_API const char* rwflow_error_message(const rwflow_error* error);
/// For `RWFLOW_OPERATION_FAILED`, why the operation failed. Otherwise the status of the call.
RWFLOW_C_API rwflow_status rwflow_error_cause(const rwflow_error* error);
/// By cause: the body's own code, the `errno` of a system error, or the `cudaError_t`. Otherwise 0.
RWFLOW_C_API int rwflow_error_code(const rwflow_error* error);
/// The name of the operation that failed, and where it was pushed. Empty and 0 for other errors.
RWFLOW_C_API const char* rwflow_error_operation(const rwflow_error* error);
RWFLOW_C_API const char* rwflow_error_file(const rwflow_error* error);
RWFLOW_C_API int rwflow_error_line(const rwflow_error* error);
/// An error may outlive its engine.
RWFLOW_C_API void rwflow_error_destroy(rwflow_error* error);

/// Who runs the operations: the workers; the caller, in push order; the caller, in an order that a seed chooses.
enum { RWFLOW_SCHEDULE_THREADED = 0, RWFLOW_SCHEDULE_SERIAL = 1, RWFLOW_SCHEDULE_SEEDED = 2 };
/// How serious a message is.
enum { RWFLOW_LOG_DEBUG = 0, RWFLOW_LOG_INFO = 1, RWFLOW_LOG_WARNING = 2, RWFLOW_LOG_ERROR = 3 };

/// In every struct of options, 0 is each field's default, and fields are only appended.
typedef struct rwflow_engine_options {
    size_t struct_size;       ///< `sizeof` the struct.
    int32_t workers;          ///< 0: `RWFLOW_WORKERS`, or else as many as the machine grants.
    int32_t schedule;         ///< An `RWFLOW_SCHEDULE_` constant.
    uint64_t seed;            ///< For `RWFLOW_SCHEDULE_SEEDED`.
    size_t max_pending_ops;   ///< A pusher waits when so many operations are pending. 0: 8,192.
    size_t stack_bytes;       ///< Of each thread that the engine starts.
    size_t budget_bytes;      ///< The most that the buffers in host memory hold at once. 0: no limit.
    size_t gpu_budget_bytes;  ///< The same for each GPU.
    /// Receives the log in place of stderr, from any thread, with `log_data` and an `RWFLOW_LOG_` constant.
    void (*log)(void* log_data, int32_t level, const char* message);
    void* log_data;
} rwflow_engine_options;

/// An engine, with a storage for its buffers. `options` may be null.
RWFLOW_C_API rwflow_status rwflow_engine_create(const rwflow_engine_options* options, rwflow_engine** engine,
                                                rwflow_error** error);
/// Waits for every operation and joins the threads. After the timeout it abandons the open completions, which must
/// still be settled to free them. Later pushes are refused.
RWFLOW_C_API rwflow_status rwflow_engine_shutdown(rwflow_engine* engine, double timeout_seconds, rwflow_error** error);
/// Shuts it down with no timeout, logs the errors that nobody has seen, and frees it. Other handles may outlive it.
/// Inside one of its own operations it does nothing, and gives `RWFLOW_DEADLOCK`.
RWFLOW_C_API rwflow_status rwflow_engine_destroy(rwflow_engine* engine);
/// The number of compute workers.
RWFLOW_C_API int rwflow_engine_workers(const rwflow_engine* engine);

/// A variable, which stands for data of yours. `name` may be null, here and for buffers and groups.
RWFLOW_C_API rwflow_status rwflow_var_create(rwflow_engine* engine, const char* name, rwflow_var** var,
                                             rwflow_error** error);
/// The number of its writers that have ended. Never blocks.
RWFLOW_C_API uint64_t rwflow_var_version(const rwflow_var* var);
/// Does not wait, and pending operations may still use it.
RWFLOW_C_API void rwflow_var_destroy(rwflow_var* var);

/// The size of a buffer for which each `RWFLOW_PRODUCE` decides it.
#define RWFLOW_UNSIZED SIZE_MAX

/// A buffer of unwritten bytes, aligned to 64. It takes its memory when its first writer is about to run.
RWFLOW_C_API rwflow_status rwflow_buffer_create(rwflow_engine* engine, size_t size_bytes, const char* name,
                                                rwflow_buffer** buffer, rwflow_error** error);
/// A buffer on memory of yours, which counts as written. `release`, unless null, is called once with `owner`: when
/// the buffer, its slices and their operations are gone, or if this call fails.
RWFLOW_C_API rwflow_status rwflow_buffer_wrap(rwflow_engine* engine, void* memory, size_t size_bytes,
                                              void (*release)(void* owner), void* owner, const char* name,
                                              rwflow_buffer** buffer, rwflow_error** error);
/// A part of `whole`. Operations on parts are ordered only where they overlap.
RWFLOW_C_API rwflow_status rwflow_buffer_slice(const rwflow_buffer* whole, size_t offset_bytes, size_t size_bytes,
                                               rwflow_buffer** buffer, rwflow_error** error);
/// Does not wait. The memory is returned when its slices and operations are gone too.
RWFLOW_C_API void rwflow_buffer_destroy(rwflow_buffer* buffer);

/// Waits for the buffer's writers, brings it to the host, and holds later writers off while the guard lives.
RWFLOW_C_API rwflow_status rwflow_guard_create(const rwflow_buffer* buffer, rwflow_guard** guard, rwflow_error** error);
/// The buffer's bytes, and their number.
RWFLOW_C_API const void* rwflow_guard_data(const rwflow_guard* guard);
RWFLOW_C_API size_t rwflow_guard_size(const rwflow_guard* guard);
/// Lets the writers go on.
RWFLOW_C_API void rwflow_guard_destroy(rwflow_guard* guard);

/// A set of operations: those pushed with it, and all that they push.
RWFLOW_C_API rwflow_status rwflow_group_create(rwflow_engine* engine, const char* name, rwflow_group** group,
                                               rwflow_error** error);
/// As `rwflow_wait_all`, for the group's operations alone.
RWFLOW_C_API rwflow_status rwflow_group_wait(const rwflow_group* group, double timeout_seconds, rwflow_error** error);
/// Skips its operations that have not started, later pushes included.
RWFLOW_C_API void rwflow_group_cancel(const rwflow_group* group);
/// Its operations go on.
RWFLOW_C_API void rwflow_group_destroy(rwflow_group* group);

enum {
    RWFLOW_READ = 0,       ///< Sees the value. Readers run together.
    RWFLOW_WRITE = 1,      ///< May read the value, and changes it.
    RWFLOW_OVERWRITE = 2,  ///< Replaces it unread, and so heals it. For the first writer of a buffer.
    RWFLOW_COMMUTE = 3,    ///< A write that may swap places with those of its kind next to it.
    RWFLOW_PRODUCE = 4     ///< An overwrite of an `RWFLOW_UNSIZED` buffer, which calls `rwflow_context_allocate`.
};

/// One use of a variable or of a buffer. Unlike the options, it never grows.
typedef struct rwflow_access {
    const rwflow_var* var;        ///< Null, if `buffer` is not.
    const rwflow_buffer* buffer;  ///< Null, if `var` is not.
    int32_t mode;                 ///< `RWFLOW_READ` or one of the four after it.
} rwflow_access;

/// A device's queues: for computing; for bodies that sleep, as in a file read; for copies on a GPU.
enum { RWFLOW_LANE_COMPUTE = 0, RWFLOW_LANE_BLOCKING = 1, RWFLOW_LANE_COPY = 2 };

/// Start its initialiser with `RWFLOW_HERE`.
typedef struct rwflow_push_options {
    size_t struct_size;         ///< `sizeof` the struct.
    const char* file;           ///< With `line`, the place that errors name.
    int32_t line;               ///< In `file`.
    int32_t priority;           ///< Of the operations that are ready, higher ones start first.
    const char* name;           ///< Shown in errors.
    int32_t lane;               ///< An `RWFLOW_LANE_` constant.
    int32_t always;             ///< Not 0: it runs although an input has failed. See `rwflow_context_error`.
    const rwflow_group* group;  ///< The group that it joins.
    const char* device;         ///< "cpu", or a GPU such as "cuda:0".
    size_t held_bytes;          ///< Memory that `data` keeps alive, for back-pressure.
    /// Called once with the body's `data`: before the operation ends, also if it is skipped, or before a push
    /// returns an error. Not after `RWFLOW_NOT_READY`, nor if `struct_size` is refused.
    void (*release)(void* data);
} rwflow_push_options;

/// The first three fields of an `rwflow_push_options`.
#define RWFLOW_HERE .struct_size = sizeof(rwflow_push_options), .file = __FILE__, .line = __LINE__

/// Returns 0, or a code of your own with which the operation fails. `context` is valid until it returns.
/// It must not `longjmp` out, nor end its thread.
typedef int (*rwflow_body)(void* data, rwflow_context* context);
/// Owns `done`, which it or any other thread must settle, even if it fails.
typedef int (*rwflow_async_body)(void* data, rwflow_context* context, rwflow_completion* done);

/// Runs `body` once the earlier operations that conflict with `accesses` have ended. Waits first if too much is
/// pending. A failure of the body goes to the waiters. `options` may be null.
RWFLOW_C_API rwflow_status rwflow_push(rwflow_engine* engine, rwflow_body body, void* data,
                                       const rwflow_access* accesses, size_t count, const rwflow_push_options* options,
                                       rwflow_error** error);
/// The same, but the operation does not end before its completion is settled.
RWFLOW_C_API rwflow_status rwflow_push_async(rwflow_engine* engine, rwflow_async_body body, void* data,
                                             const rwflow_access* accesses, size_t count,
                                             const rwflow_push_options* options, rwflow_error** error);
/// Gives `RWFLOW_NOT_READY` where `rwflow_push` would wait. It takes no buffers.
RWFLOW_C_API rwflow_status rwflow_try_push(rwflow_engine* engine, rwflow_body body, void* data,
                                           const rwflow_access* accesses, size_t count,
                                           const rwflow_push_options* options, rwflow_error** error);

/// Ends the operation, and frees `done`. A `code` other than 0 fails it, with `message` unless that is null.
RWFLOW_C_API void rwflow_completion_settle(rwflow_completion* done, int code, const char* message);

/// The bytes of the buffer in the push's access number `index`, on the operation's device, and their number. They are
/// valid until the operation ends. Null and 0 if that access has no buffer, or is an `RWFLOW_PRODUCE`.
RWFLOW_C_API void* rwflow_context_data(const rwflow_context* context, size_t index);
RWFLOW_C_API size_t rwflow_context_size(const rwflow_context* context, size_t index);
/// Gives the buffer of an `RWFLOW_PRODUCE` its size and its memory. Call it once. May wait for memory.
/// If it fails, so does the operation.
RWFLOW_C_API rwflow_status rwflow_context_allocate(rwflow_context* context, size_t index, size_t size_bytes,
                                                   void** memory, rwflow_error** error);
/// Fails the operation with a message, and returns `code`, for the body to return. A `code` of 0 does nothing.
RWFLOW_C_API int rwflow_context_fail(rwflow_context* context, int code, const char* message);
/// For a push marked `always`: `RWFLOW_OPERATION_FAILED` and the error that would have skipped it, or `RWFLOW_OK`.
RWFLOW_C_API rwflow_status rwflow_context_error(const rwflow_context* context, rwflow_error** error);
/// Not 0 if a group of the operation has been cancelled.
RWFLOW_C_API int rwflow_context_cancelled(const rwflow_context* context);
/// The index of the calling thread, which no other running thread of the engine has.
RWFLOW_C_API int rwflow_context_worker(const rwflow_context* context);
/// On a GPU, the `cudaStream_t` on which the body must put all its work. Otherwise null.
RWFLOW_C_API void* rwflow_context_stream(const rwflow_context* context);

/// Waits for the earlier writers, and for any mode but `RWFLOW_READ` for the readers too. If one of the writers has
/// failed it gives `RWFLOW_OPERATION_FAILED`, each time, until the variable or buffer is healed.
RWFLOW_C_API rwflow_status rwflow_wait(rwflow_engine* engine, const rwflow_access* access, double timeout_seconds,
                                       rwflow_error** error);
/// Waits for every earlier push and all that those push. Reports the earliest failure that no waiter has seen.
RWFLOW_C_API rwflow_status rwflow_wait_all(rwflow_engine* engine, double timeout_seconds, rwflow_error** error);
/// Heals the variable or buffer of `access` for later pushes and waits. Does not block.
RWFLOW_C_API rwflow_status rwflow_clear_error(rwflow_engine* engine, const rwflow_access* access, rwflow_error** error);

#endif
