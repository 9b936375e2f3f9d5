// The untyped half of buffers and of the operations on them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <rwflow/engine.hpp>
#include <span>

namespace rwflow::detail {

class StorageCore;
struct BufferHandle;
struct BufferState;
struct Ticket;
struct Views;

inline constexpr std::size_t unknown_size = SIZE_MAX;

/// A buffer, or a part of one.
struct BufferRange {
    std::shared_ptr<BufferHandle> handle;
    std::size_t offset_bytes = 0;
    std::size_t size_bytes = 0;  // `unknown_size`: whatever its last producer decided.
};

/// One argument of a push, while that lasts: an access to a buffer, or to a bare variable.
struct BufferArgument {
    bool is_buffer = false;
    BufferHandle* handle = nullptr;
    std::size_t offset_bytes = 0;
    std::size_t size_bytes = 0;
    AccessMode mode = AccessMode::read;
    bool produces = false;
    SourceLocation location{};
    Access bare{};
};

/// What an operation keeps of an access to a buffer. The order of operations keeps `state` alive.
struct BufferUse {
    BufferState* state = nullptr;
    std::size_t offset_bytes = 0;
    std::size_t size_bytes = 0;
    AccessMode mode = AccessMode::read;
    bool produces = false;
    bool started = false;  // The body has had its view.
};

/// The start of every closure that `Storage` pushes.
struct BufferTask {
    StorageCore* storage = nullptr;
    Ticket* ticket = nullptr;
    Operation* operation = nullptr;
    int device = 0;
    // What it has to give up when it is issued or has ended, in a storage with GPUs.
    bool in_line = false;
    bool pinned = false;
    bool overwriting = false;
    bool checked = false;   // `Options::checked_access`.
    bool repeated = false;  // It is a launch of a `Replay`, and not the first.
    std::span<BufferUse> uses;
    BufferTask* stand_in = nullptr;  // In a captured closure, the task of the launch that calls it.
};

/// @throws std::length_error  if the product is more than any object can be.
RWFLOW_API std::size_t size_in_bytes(std::size_t count, std::size_t element_bytes);

RWFLOW_API bool admit_task(BufferTask& task, Operation& operation) noexcept;
/// Takes the blocks, and brings the current version to the device.
RWFLOW_API void start_task(BufferTask& task);
RWFLOW_API std::span<std::byte> bytes_of(const BufferTask& task, const BufferUse& use) noexcept;
RWFLOW_API std::span<std::byte> allocate_output(BufferTask& task, BufferUse& use, std::size_t size_bytes);
RWFLOW_API void note_task_issued(BufferTask& task, bool succeeded) noexcept;
RWFLOW_API void finish_task(BufferTask& task, bool succeeded) noexcept;

}  // namespace rwflow::detail
