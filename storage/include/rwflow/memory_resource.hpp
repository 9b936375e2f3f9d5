// Where a pool gets its memory.
//
//     rwflow::Pool for_loaders{rwflow::shared_memory()};
//     rwflow::Pool mine{rwflow::pmr_memory(my_allocator)};
#pragma once

#include <cstddef>
#include <memory>
#include <memory_resource>
#include <rwflow/detail/fwd.hpp>

namespace rwflow {

/// A source of memory, on the host or not. Derive from it to plug in your own allocator.
///
/// Any thread may call it, several at once. The caller may hold the lock of a pool, so a resource cannot use
/// that pool or an engine, or fork. A call that needs the same lock aborts with a message.
class RWFLOW_API MemoryResource {
public:
    MemoryResource() = default;
    MemoryResource(const MemoryResource&) = delete;
    MemoryResource& operator=(const MemoryResource&) = delete;
    virtual ~MemoryResource() = default;

    /// Returns null, or throws `std::bad_alloc`, if there is no room. The size is never zero, and the
    /// alignment is a power of two up to 2 MiB. A pool refuses a block that lacks it, with `std::logic_error`.
    virtual void* allocate(std::size_t size_bytes, std::size_t alignment_bytes) = 0;
    /// Gets the size and the alignment that `block` was allocated with.
    virtual void release(void* block, std::size_t size_bytes, std::size_t alignment_bytes) noexcept = 0;
    /// Whether the CPU may read and write the memory. Only then is AddressSanitizer told which of it is free.
    [[nodiscard]] virtual bool host_accessible() const noexcept { return false; }
};

/// The process's own memory, on the NUMA node of the thread that allocates, with huge pages for large blocks.
RWFLOW_API std::shared_ptr<MemoryResource> host_memory();

/// As `host_memory`, but a block that is live at a `fork` is the same memory in both processes.
/// The parent owns it: the child may use it until the parent releases it.
RWFLOW_API std::shared_ptr<MemoryResource> shared_memory();

/// Host memory from `upstream`, which must outlive the result and be safe to call from several threads.
RWFLOW_API std::shared_ptr<MemoryResource> pmr_memory(std::pmr::memory_resource& upstream);

}  // namespace rwflow
