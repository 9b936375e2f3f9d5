// The untyped half of a `Task`, and the memory of its frame.
//
// Note [Driving a task]
// A coroutine never resumes another. It notes in its `Strand` what it awaits, and returns to a loop of the engine,
// which chooses the next. So the stack stays flat also where the compiler makes no tail calls, and no other thread
// hears of a coroutine before it has finished suspending.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <coroutine>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <new>
#include <rwflow/detail/fwd.hpp>

namespace rwflow::detail {

struct Strand;

/// What a strand is suspended on.
struct Await {
    enum class Kind : std::uint8_t { call, fork, wait };

    explicit Await(Kind of) noexcept : kind{of} {}
    Await(const Await&) = delete;
    Await& operator=(const Await&) = delete;
    ~Await() = default;

    const Kind kind;
    std::uint32_t float_modes = 0;  // Those of the strand, unless this is a call.
    Strand* strand = nullptr;
};

/// A call of one task, or a fork of several.
struct Join : Await {
    using Await::Await;

    Strand* last = nullptr;  // `Strand::earlier` leads to the other children.
    std::size_t count = 0;
    std::atomic<std::size_t> ended{0};  // See Note [Joining].
};

/// The promise of a `Task`, without its result.
struct Strand {
    std::coroutine_handle<> handle;
    Await* awaited = nullptr;  // Null once it has ended.
    Join* join = nullptr;      // Null for the task of a body, and until it is awaited.
    Strand* earlier = nullptr;
    std::size_t credit = 1;  // See Note [Joining].
    std::exception_ptr error;
};

/// Unused frames by size. A block of one cache may go to any other, or back to the heap.
class FrameCache {
public:
    struct Block {
        Block* next;
    };
    static constexpr std::size_t step_bytes = 16;
    static constexpr std::size_t stepped_bytes = 1024;  // Beyond this, the sizes are powers of two.
    static constexpr std::size_t largest_bytes = std::size_t{1} << 20;
    static constexpr std::size_t stepped_classes = stepped_bytes / step_bytes;
    static constexpr std::size_t classes = stepped_classes + std::bit_width(largest_bytes / stepped_bytes) - 1;

    /// `classes` or more for a frame that is too large to keep.
    static constexpr std::size_t class_of(std::size_t size_bytes) noexcept {
        return size_bytes <= stepped_bytes ? (size_bytes - 1) / step_bytes
                                           : stepped_classes - 1 + std::bit_width((size_bytes - 1) / stepped_bytes);
    }
    static constexpr std::size_t bytes_of(std::size_t index) noexcept {
        return index < stepped_classes ? (index + 1) * step_bytes : stepped_bytes << (index + 1 - stepped_classes);
    }

    std::array<Block*, classes> free{};
};

/// Null unless the thread is running a task.
[[gnu::tls_model("initial-exec")]] RWFLOW_API extern __thread FrameCache* frame_cache;

/// For a frame that the thread's cache lacks, or has no place for.
[[nodiscard]] RWFLOW_API void* make_frame(std::size_t size_bytes);
RWFLOW_API void free_frame(void* frame, std::size_t size_bytes) noexcept;

// AddressSanitizer finds the use of a frame that has gone only if the frame goes back to the heap.
#ifdef __SANITIZE_ADDRESS__
inline constexpr bool caches_frames = false;
#else
inline constexpr bool caches_frames = true;
#endif

[[gnu::always_inline]] inline void* take_frame(std::size_t size_bytes) {
    const std::size_t index = FrameCache::class_of(size_bytes);
    if (FrameCache* cache = frame_cache; caches_frames && cache != nullptr && index < FrameCache::classes) [[likely]] {
        if (FrameCache::Block* block = cache->free[index]) [[likely]] {
            cache->free[index] = block->next;
            return block;
        }
    }
    return make_frame(size_bytes);
}

[[gnu::always_inline]] inline void give_frame(void* frame, std::size_t size_bytes) noexcept {
    const std::size_t index = FrameCache::class_of(size_bytes);
    if (FrameCache* cache = frame_cache; caches_frames && cache != nullptr && index < FrameCache::classes) [[likely]] {
        cache->free[index] = ::new (frame) FrameCache::Block{cache->free[index]};
    } else {
        free_frame(frame, size_bytes);
    }
}

/// Logs a warning, unless an exception explains why a task was dropped without being awaited.
[[gnu::cold]] RWFLOW_API void note_unrun_task() noexcept;
/// @throws std::logic_error
[[noreturn, gnu::cold]] RWFLOW_API void refuse_empty_task();

}  // namespace rwflow::detail
