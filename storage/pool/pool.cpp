// The public face of the pool, with the path through the calling thread's cache.
#include <bit>
#include <rwflow/pool.hpp>
#include <stdexcept>

#include "storage/pool/pool_state.hpp"

namespace rwflow {
namespace {

class PmrView final : public std::pmr::memory_resource {
public:
    explicit PmrView(Pool& pool) : pool_{pool} {}

private:
    void* do_allocate(std::size_t size_bytes, std::size_t alignment_bytes) override {
        return pool_.allocate(size_bytes, alignment_bytes);
    }
    void do_deallocate(void* block, std::size_t size_bytes, std::size_t alignment_bytes) override {
        pool_.release(block, size_bytes, alignment_bytes);
    }
    [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

    Pool& pool_;
};

// Whether `class_of` is `class_of_offset`. False for a size or an alignment of zero.
bool is_plainly_small(std::size_t size_bytes, std::size_t alignment_bytes) noexcept {
    return size_bytes - 1 < detail::tuning::large_block_bytes - 1 && alignment_bytes - 1 < detail::min_range_bytes;
}

[[gnu::noinline]] void* check_and_allocate(detail::PoolState& state, std::size_t size_bytes,
                                           std::size_t alignment_bytes) {
    if (!std::has_single_bit(alignment_bytes) || alignment_bytes > Pool::max_alignment_bytes) {
        throw std::invalid_argument{"cannot allocate: the alignment is " + std::to_string(alignment_bytes) +
                                    " bytes. Give a power of two up to " + std::to_string(Pool::max_alignment_bytes) +
                                    "."};
    }
    return state.allocate(size_bytes, alignment_bytes);
}

[[noreturn, gnu::cold, gnu::noinline]] void throw_out_of_memory(detail::PoolState& state, std::size_t size_bytes) {
    const std::size_t limit = state.options().limit_bytes;
    const std::size_t live = state.statistics().live_bytes;
    const std::string start =
        "cannot allocate " + std::to_string(size_bytes) + " bytes while " + std::to_string(live) + " are live: ";
    throw OutOfMemory{
        limit != 0 && size_bytes > limit - live
            ? start + "the pool's limit is " + std::to_string(limit) + " bytes. Release memory, or raise the limit."
            : start + "the memory resource has no room. Release memory, or ask for less.",
        size_bytes, limit};
}

}  // namespace

OutOfMemory::OutOfMemory(const std::string& message, std::size_t requested_bytes, std::size_t limit_bytes)
    : message_{std::make_shared<const std::string>(message)},
      requested_bytes_{requested_bytes},
      limit_bytes_{limit_bytes} {}

const char* OutOfMemory::what() const noexcept { return message_->c_str(); }

Pool::Pool(std::shared_ptr<MemoryResource> resource, const PoolOptions& options)
    : view_{std::make_unique<PmrView>(*this)} {
    if (resource == nullptr) {
        throw std::invalid_argument{"cannot make a pool: its resource is null. Give one, such as host_memory()."};
    }
    state_ = std::make_unique<detail::PoolState>(std::move(resource), options);
}

Pool::~Pool() = default;

void* Pool::try_allocate(std::size_t size_bytes, std::size_t alignment_bytes) {
    detail::PoolState& state = *state_;
    detail::ThreadCache* cache = state.quick_cache();
    if (cache != nullptr && is_plainly_small(size_bytes, alignment_bytes) &&
        (alignment_bytes & (alignment_bytes - 1)) == 0) [[likely]] {
        const std::size_t size_class = detail::class_of_offset(detail::last_offset(size_bytes, alignment_bytes));
        void* block = cache->enter<false>() ? cache->pop(size_class, size_bytes) : nullptr;
        cache->leave();
        if (block != nullptr) [[likely]] {
            return block;
        }
    }
    return check_and_allocate(state, size_bytes, alignment_bytes);
}

void* Pool::allocate(std::size_t size_bytes, std::size_t alignment_bytes) {
    void* block = try_allocate(size_bytes, alignment_bytes);
    if (block == nullptr) {
        throw_out_of_memory(*state_, size_bytes);
    }
    return block;
}

void Pool::release(void* block, std::size_t size_bytes, std::size_t alignment_bytes) noexcept {
    detail::PoolState& state = *state_;
    detail::ThreadCache* cache = state.quick_cache();
    if (cache != nullptr && is_plainly_small(size_bytes, alignment_bytes)) [[likely]] {
        const std::size_t size_class = detail::class_of_offset(detail::last_offset(size_bytes, alignment_bytes));
        const bool kept = cache->enter<false>() && cache->push(size_class, block, size_bytes);
        cache->leave();
        if (kept) [[likely]] {
            return;
        }
    }
    state.release(block, size_bytes, alignment_bytes);
}

void Pool::trim() { state_->trim(); }

PoolStatistics Pool::statistics() const { return state_->statistics(); }

std::pmr::memory_resource& Pool::as_pmr() noexcept { return *view_; }

}  // namespace rwflow
