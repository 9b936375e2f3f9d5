#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <rwflow/detail/fwd.hpp>
#include <string>

namespace rwflow {

class RWFLOW_API MemoryResource {
public:
    virtual ~MemoryResource() = default;
    /// Null if there is no room.
    virtual void* allocate(std::size_t size_bytes, std::size_t alignment_bytes) = 0;
    virtual void release(void* block, std::size_t size_bytes, std::size_t alignment_bytes) noexcept = 0;
};
RWFLOW_API std::shared_ptr<MemoryResource> host_memory();

class RWFLOW_API OutOfMemory : public std::bad_alloc {
public:
    OutOfMemory(const std::string& message, std::size_t requested_bytes, std::size_t limit_bytes);
    [[nodiscard]] const char* what() const noexcept override;
    [[nodiscard]] std::size_t requested_bytes() const noexcept;
    [[nodiscard]] std::size_t limit_bytes() const noexcept;
};

struct PoolOptions {
    std::size_t limit_bytes = 0;  // 0: none.
    bool pooled = true;
};

struct PoolStatistics {
    std::size_t live_bytes = 0;       // As requested.
    std::size_t peak_live_bytes = 0;  // As requested.
    std::size_t cached_bytes = 0;
};

class RWFLOW_API Pool {
public:
    static constexpr std::size_t max_alignment_bytes = std::size_t{2} << 20;
    explicit Pool(std::shared_ptr<MemoryResource> resource = host_memory(), const PoolOptions& options = {});
    ~Pool();
    [[nodiscard]] void* try_allocate(std::size_t size_bytes, std::size_t alignment_bytes);
    void release(void* block, std::size_t size_bytes, std::size_t alignment_bytes) noexcept;
    void trim();
    [[nodiscard]] PoolStatistics statistics() const;
};

}  // namespace rwflow
