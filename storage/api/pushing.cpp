#include "storage/api/pushing.hpp"

#include <stdexcept>

#include "storage/capture/captured_buffers.hpp"
#include "storage/regions/accesses.hpp"

namespace rwflow::detail {
namespace {

bool is_sliced(const Access& access) noexcept { return (Internals::tags(access) & PushList::sliced) != 0; }

// The result borrows `region`.
Access with_region(const Access& access, const Slice& slice, Region& region) {
    BufferState& buffer = *accessed_buffer(access);
    const std::size_t first = buffer.origin() + slice.offset_bytes;
    if (slice.box != nullptr && (buffer.unsized || slice.box->empty() || slice.box->end > slice.size_bytes)) {
        throw std::out_of_range{"a box must have bytes, and all of them inside " + buffer.label()};
    }
    region = slice.box != nullptr ? slice.box->moved_to(first + slice.box->begin)
                                  : Region::range(first, first + slice.size_bytes);
    const bool whole = region.run_bytes == buffer.size_bytes;
    return Internals::access(buffer, access.mode(), whole ? nullptr : &region,
                             Internals::tags(access) & ~PushList::sliced);
}

// An output gets its residency here, since that is where it is counted if it is dropped before its producer runs.
void prepare_outputs(StorageCore& storage, std::span<const Access> accesses) {
    for (const Access& access : accesses) {
        if (!produces(access)) {
            continue;
        }
        BufferState& buffer = *accessed_buffer(access);
        if (!buffer.unsized) {
            throw std::invalid_argument{"cannot push: " + buffer.label() +
                                        " has a fixed size. Use overwrite, or make it with Storage::unsized."};
        }
        if (std::ranges::count(accesses, &buffer, Internals::variable) > 1) {
            throw std::invalid_argument{"cannot push: produce replaces the memory of " + buffer.label() +
                                        ", so the push cannot name it again. Produce another buffer."};
        }
        storage.residencies.make_residency(buffer);
    }
}

[[noreturn, gnu::cold]] void refuse(const StorageCore& storage, const Access& access, const char* action) {
    const BufferState* buffer = accessed_buffer(access);
    throw std::invalid_argument{
        std::string{"cannot "} + action + ": " +
        (buffer == nullptr
             ? "an Object or a Buffer is empty or moved from. Get one from a Storage."
             : buffer->label() + " belongs to another " + (buffer->core != storage.core.get() ? "engine" : "Storage"))};
}

inline void check(const StorageCore& storage, const Access& access, const char* action) {
    const Variable* variable = Internals::variable(access);
    if ((Internals::tags(access) & AccessTag::of_buffer) == 0) {
        storage.core->tracking.own_variable(access, action);
    } else if (variable == nullptr || variable->owner != &storage) [[unlikely]] {
        refuse(storage, access, action);
    }
}

inline void add_regions(StorageCore& storage, PushList& list, std::pmr::monotonic_buffer_resource& regions) {
    prepare_outputs(storage, list.accesses);
    for (std::size_t index = 0; index < list.accesses.size(); ++index) {
        if (Access& access = list.accesses[index]; is_sliced(access)) {
            access = with_region(access, list.slices[index],
                                 *std::pmr::polymorphic_allocator{&regions}.new_object<Region>());
        }
    }
}

[[gnu::noinline]] void push_with_regions(StorageCore& storage, BodyRef body, PushList& list,
                                         const PushOptions* options) {
    alignas(Region) std::array<std::byte, 8 * sizeof(Region)> room;  // NOLINT(*-member-init)
    std::pmr::monotonic_buffer_resource regions{room.data(), room.size()};
    add_regions(storage, list, regions);
    push_or_capture(storage, body, list.accesses, options, list.location);
}

}  // namespace

void resolve_list(StorageCore& storage, PushList& list, std::pmr::monotonic_buffer_resource& regions) {
    for (const Access& access : list.accesses) {
        check(storage, access, "push");
    }
    add_regions(storage, list, regions);
}

Access resolve(const StorageCore& storage, const BufferArgument& argument, Region& region, const char* action) {
    Access access;
    Slice slice{};
    PushList{{&access, 1}, &slice}.add(argument);
    check(storage, access, action);
    return is_sliced(access) ? with_region(access, slice, region) : access;
}

[[gnu::noinline]] void push_or_capture(StorageCore& storage, BodyRef body, std::span<const Access> accesses,
                                       const PushOptions* options, const SourceLocation& location, Ref* hold) {
    if (options != nullptr) {
        storage.planner.check_device(accesses, options->device);
    }
    if (const Capture* capture = Capture::of(*storage.core)) [[unlikely]] {
        if (hold != nullptr) {
            const bool reads = accesses.front().mode() == AccessMode::read;
            Capture::refuse(*storage.core, reads ? "read a buffer on the host" : "write a buffer on the host");
        }
        CapturedBuffers::of(capture->sequence, storage).add(body, accesses, options, location);
        return;
    }
    storage.planner.push(body, accesses, options, location, PushMode::push, hold);
}

// The usual push names whole buffers on the host, and is a push of their variables.
inline void push_list(StorageCore& storage, BodyRef body, PushList& list, const PushOptions* options) {
    unsigned tags = 0;
    bool allocates = false;
    for (const Access& access : list.accesses) {
        check(storage, access, "push");
        tags |= Internals::tags(access);
        allocates |= is_first_on_host(access);
    }
    if ((tags & (AccessTag::produces | PushList::sliced)) != 0) [[unlikely]] {
        push_with_regions(storage, body, list, options);
    } else if (storage.planner.attends() || body.type->async || Capture::current != nullptr ||
               (options != nullptr && options->device != Device{})) [[unlikely]] {
        push_or_capture(storage, body, list.accesses, options, list.location);
    } else if (allocates) {
        const PushDetails details{.new_bytes = storage.pending_bytes.take_new_bytes(list.accesses, 0)};
        storage.core->tracking.push(body, list.accesses, options, list.location, PushMode::push, &details);
    } else {
        storage.core->tracking.push(body, list.accesses, options, list.location, PushMode::push);
    }
}

}  // namespace rwflow::detail

void rwflow::Storage::push_listed(detail::BodyRef body, detail::PushList& list, const PushOptions* options) {
    detail::push_list(*core_, body, list, options);
}
