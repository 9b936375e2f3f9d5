#include <algorithm>
#include <cstdlib>
#include <rwflow/memory_resource.hpp>

#include "engine/base/pages.hpp"
#include "storage/pool/paged_resource.hpp"
#include "storage/pool/tuning.hpp"

namespace rwflow {
namespace detail {
namespace {

class SystemMemory final : public PagedResource {
public:
    explicit SystemMemory(bool shared) : shared_{shared} {}

    void* allocate(std::size_t size_bytes, std::size_t alignment_bytes) override {
        if (is_mapped(size_bytes)) {
            const bool huge = size_bytes >= os::huge_page_bytes;
            return map(size_bytes, std::max(alignment_bytes, huge ? os::huge_page_bytes : 1), current_node(), huge);
        }
        void* block = nullptr;
        return posix_memalign(&block, std::max(alignment_bytes, sizeof(void*)), size_bytes) == 0 ? block : nullptr;
    }
    void release(void* block, std::size_t size_bytes, std::size_t /*alignment_bytes*/) noexcept override {
        if (is_mapped(size_bytes)) {
            os::unmap_pages(block, size_bytes);
        } else {
            std::free(block);
        }
    }
    [[nodiscard]] bool host_accessible() const noexcept override { return true; }

    [[nodiscard]] Layout layout() const noexcept override {
        const std::size_t wanted =
            os::address_space_is_free() ? tuning::reservation_bytes : tuning::scarce_reservation_bytes;
        return {os::page_bytes(), std::min(wanted, machine_bytes_ & -os::huge_page_bytes), nodes_, shared_};
    }
    [[nodiscard]] unsigned current_node() const noexcept override {
        return nodes_ > 1 ? std::min(os::current_numa_node(), nodes_ - 1) : 0;
    }
    void* reserve(std::size_t size_bytes, unsigned node, bool huge_pages) noexcept override {
        return map(size_bytes, os::huge_page_bytes, node, huge_pages);
    }
    void unreserve(void* start, std::size_t size_bytes) noexcept override { os::unmap_pages(start, size_bytes); }
    void discard(void* start, std::size_t size_bytes) noexcept override {
        os::discard_pages(start, size_bytes, shared_);
    }
    void use_huge_pages(void* start, std::size_t size_bytes, bool wanted) noexcept override {
        os::advise_huge_pages(start, size_bytes, wanted);
    }

private:
    [[nodiscard]] bool is_mapped(std::size_t size_bytes) const noexcept {
        return shared_ || size_bytes >= os::huge_page_bytes;
    }

    [[nodiscard]] void* map(std::size_t size_bytes, std::size_t alignment_bytes, unsigned node,
                            bool huge_pages) const noexcept {
        // The system would grant more than it has, and kill the process that touches it.
        void* start = size_bytes <= machine_bytes_ ? os::map_pages(size_bytes, alignment_bytes, shared_) : nullptr;
        if (start != nullptr) {
            os::advise_huge_pages(start, size_bytes, huge_pages);
            if (nodes_ > 1) {
                os::prefer_numa_node(start, size_bytes, node);
            }
        }
        return start;
    }

    bool shared_;
    unsigned nodes_ = os::numa_node_count();
    std::size_t machine_bytes_ = os::machine_memory_bytes();
};

class PmrMemory final : public MemoryResource {
public:
    explicit PmrMemory(std::pmr::memory_resource& upstream) : upstream_{upstream} {}

    void* allocate(std::size_t size_bytes, std::size_t alignment_bytes) override {
        return upstream_.allocate(size_bytes, alignment_bytes);
    }
    void release(void* block, std::size_t size_bytes, std::size_t alignment_bytes) noexcept override {
        upstream_.deallocate(block, size_bytes, alignment_bytes);
    }
    [[nodiscard]] bool host_accessible() const noexcept override { return true; }

private:
    std::pmr::memory_resource& upstream_;
};

}  // namespace
}  // namespace detail

std::shared_ptr<MemoryResource> host_memory() { return std::make_shared<detail::SystemMemory>(false); }

std::shared_ptr<MemoryResource> shared_memory() { return std::make_shared<detail::SystemMemory>(true); }

std::shared_ptr<MemoryResource> pmr_memory(std::pmr::memory_resource& upstream) {
    return std::make_shared<detail::PmrMemory>(upstream);
}

}  // namespace rwflow
