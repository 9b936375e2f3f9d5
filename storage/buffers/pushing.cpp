// The pusher's side of the storage: checking accesses, giving them their regions, and planning what they need.
#include <stdexcept>

#include "engine/base/scope_exit.hpp"
#include "storage/buffers/storage_core.hpp"
#include "storage/capture/captured_buffers.hpp"

namespace rwflow::detail {
namespace {

// Null for a bare variable.
BufferState* accessed_buffer(const Access& access) noexcept {
    const bool is_buffer = (Internals::tags(access) & AccessTag::of_buffer) != 0;
    return is_buffer ? static_cast<BufferState*>(Internals::variable(access)) : nullptr;
}

bool produces(const Access& access) noexcept { return (Internals::tags(access) & AccessTag::produces) != 0; }

bool is_first_on_host(const Access& access) noexcept {
    return access.mode() == AccessMode::overwrite && accessed_buffer(access) != nullptr &&
           accessed_buffer(access)->block.load(std::memory_order_relaxed) == nullptr;
}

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

void check_outputs(std::span<const Access> accesses) {
    for (const Access& access : accesses) {
        if (!produces(access)) {
            continue;
        }
        const BufferState& buffer = *accessed_buffer(access);
        if (!buffer.unsized) {
            throw std::invalid_argument{"cannot push: " + buffer.label() +
                                        " has a fixed size. Use overwrite, or make it with Storage::unsized."};
        }
        if (std::ranges::count(accesses, &buffer, Internals::variable) > 1) {
            throw std::invalid_argument{"cannot push: produce replaces the memory of " + buffer.label() +
                                        ", so the push cannot name it again. Produce another buffer."};
        }
    }
}

// On a device each wrap has a copy of its own, so a body would not see through one what it writes through another.
void check_wraps_for_device(std::span<const Access> accesses) {
    const auto bytes_of = [](const Access& access) {
        return Internals::part(access) != nullptr ? *Internals::part(access) : accessed_buffer(access)->extent();
    };
    const auto is_wrap = [](const Access& access) {
        return accessed_buffer(access) != nullptr && accessed_buffer(access)->address != nullptr;
    };
    for (const Access& written : accesses) {
        for (const Access& other :
             is_wrap(written) && written.mode() != AccessMode::read ? accesses : accesses.first(0)) {
            if (is_wrap(other) && accessed_buffer(other) != accessed_buffer(written) &&
                bytes_of(other).overlaps(bytes_of(written))) {
                throw std::invalid_argument{
                    "cannot push to a device: " + accessed_buffer(written)->label() + " and " +
                    accessed_buffer(other)->label() +
                    " wrap the same memory, and the operation writes it. Name slices of one wrap."};
            }
        }
    }
}

}  // namespace

void StorageCore::refuse(const Access& access, const char* action) const {
    const BufferState* buffer = accessed_buffer(access);
    throw std::invalid_argument{std::string{"cannot "} + action + ": " +
                                (buffer == nullptr ? "a Buffer is empty or moved from. Get one from Storage::buffer."
                                                   : buffer->label() + " belongs to another " +
                                                         (buffer->core != core.get() ? "engine" : "Storage"))};
}

inline void StorageCore::check(const Access& access, const char* action) const {
    const Variable* variable = Internals::variable(access);
    if ((Internals::tags(access) & AccessTag::of_buffer) == 0) {
        core->tracking.own_variable(access, action);
    } else if (variable == nullptr || variable->owner != this) [[unlikely]] {
        refuse(access, action);
    }
}

Access StorageCore::resolve(const BufferArgument& argument, Region& region, const char* action) const {
    Access access;
    Slice slice{};
    PushList{{&access, 1}, &slice}.add(argument);
    check(access, action);
    return is_sliced(access) ? with_region(access, slice, region) : access;
}

// The usual push names whole buffers on the host, and is a push of their variables.
void StorageCore::push(BodyRef body, PushList& list, const PushOptions* options) {
    unsigned tags = 0;
    bool allocates = false;
    for (const Access& access : list.accesses) {
        check(access, "push");
        tags |= Internals::tags(access);
        allocates |= is_first_on_host(access);
    }
    if ((tags & (AccessTag::produces | PushList::sliced)) != 0) [[unlikely]] {
        push_with_regions(body, list, options);
    } else if (attends_.load(std::memory_order_relaxed) || body.type->async || Capture::current != nullptr ||
               (options != nullptr && options->device != Device{})) [[unlikely]] {
        push(body, list.accesses, options, list.location, PushMode::push);
    } else {
        core->tracking.push(body, list.accesses, options, list.location, PushMode::push,
                            allocates ? &PushDetails::only_allocates : nullptr);
    }
}

[[gnu::noinline]] void StorageCore::push_with_regions(BodyRef body, PushList& list, const PushOptions* options) {
    check_outputs(list.accesses);
    alignas(Region) std::array<std::byte, 8 * sizeof(Region)> room;  // NOLINT(*-member-init)
    std::pmr::monotonic_buffer_resource regions{room.data(), room.size()};
    for (std::size_t index = 0; index < list.accesses.size(); ++index) {
        if (Access& access = list.accesses[index]; is_sliced(access)) {
            access = with_region(access, list.slices[index],
                                 *std::pmr::polymorphic_allocator{&regions}.new_object<Region>());
        }
    }
    push(body, list.accesses, options, list.location, PushMode::push);
}

// Whether an operation on the host may have to wait for its data before it starts.
bool StorageCore::needs_attendant(std::span<const Access> accesses) const noexcept {
    const bool limited = has_budget(0);
    return attends_.load(std::memory_order_relaxed) && std::ranges::any_of(accesses, [&](const Access& access) {
               const BufferState* buffer = accessed_buffer(access);
               return buffer != nullptr &&
                      (buffer->spread.load(std::memory_order_relaxed) ||
                       (limited && (buffer->unsized || buffer->block.load(std::memory_order_acquire) == nullptr)));
           });
}

[[gnu::noinline]] void StorageCore::push(BodyRef body, std::span<const Access> accesses, const PushOptions* options,
                                         const SourceLocation& location, PushMode mode, Ref* hold) {
    const bool on_device = options != nullptr && options->device != Device{};
    if (on_device) [[unlikely]] {
        static_cast<void>(index_of(options->device));
        check_wraps_for_device(accesses);
    }
    if (const Capture* capture = Capture::of(*core)) [[unlikely]] {
        if (hold != nullptr) {
            Capture::refuse(*core, "read a buffer on the host");
        }
        CapturedBuffers::of(capture->sequence, *this).add(body, accesses, options, location);
        return;
    }
    const PushDetails details{.allocates = std::ranges::any_of(accesses, is_first_on_host), .hold = hold};
    if (on_device || body.type->async || checked != nullptr || core->injects_faults || needs_attendant(accesses))
        [[unlikely]] {
        push_attended(body, accesses, options, location, mode, details);
        return;
    }
    core->tracking.push(body, accesses, options, location, mode,
                        hold != nullptr     ? &details
                        : details.allocates ? &PushDetails::only_allocates
                                            : nullptr);
}

[[gnu::noinline]] void StorageCore::push_attended(BodyRef body, std::span<const Access> accesses,
                                                  const PushOptions* options, const SourceLocation& location,
                                                  PushMode mode, PushDetails details) {
    Staging& staging = take_staging(options != nullptr ? Internals::state(options->device) : 0);
    ScopeExit undo{[&] {
        if (staging.reservation != nullptr) {
            const Lock lock{mutex_};
            space(staging.device).budget.forget(staging);
        }
        give_back(staging);
    }};
    for (const Access& access : accesses) {
        if (BufferState* buffer = accessed_buffer(access)) {
            staging.add(*buffer, Internals::part(access), access.mode(), produces(access));
        }
    }
    const bool granted = std::ranges::all_of(staging.uses, [&](const BufferUse& use) {
        const Replica* replica = use.residency().replica_on(staging.device);
        return !use.state->unsized && replica != nullptr && replica->granted.load(std::memory_order_acquire);
    });
    if (!granted) {
        plan(staging);
    }
    details.allocates = !granted && staging.reservation == nullptr &&
                        (staging.device != 0 || details.allocates || std::ranges::any_of(accesses, produces));
    details.attendant = &staging;
    core->tracking.push(body, accesses, options, location, mode, &details);
    undo.dismiss();
}

void StorageCore::plan(Staging& staging) {
    const bool budgeted = !is_gpu(staging.device) && has_budget(staging.device);
    if (staging.device == 0 && !budgeted) {
        return;
    }
    const Lock lock{mutex_};
    for (const BufferUse& use : staging.uses) {
        if (use.residency().replica_on(staging.device) == nullptr) {
            note_spread(*use.state);
            std::atomic<Replica*>& first = use.residency().host.next;
            auto replica = std::make_unique<Replica>(*use.state, staging.device);
            if (is_gpu(staging.device)) {
                replica->gpu = std::make_unique<GpuReplica>();
                replica->granted.store(true, std::memory_order_relaxed);
            }
            replica->next.store(first.load(std::memory_order_relaxed), std::memory_order_relaxed);
            first.store(replica.release(), std::memory_order_release);
        }
    }
    if (budgeted) {
        space(staging.device).budget.plan(staging);
    }
}

bool StorageCore::wait(BufferArgument access, Deadline deadline) {
    access.mode = access.mode == AccessMode::read ? AccessMode::read : AccessMode::write;
    Region region;
    const Access awaited = resolve(access, region, "wait");
    if (!core->waiting.wait({&awaited, 1}, deadline)) {
        return false;
    }
    // The caller may now change its own memory.
    BufferState& buffer = *accessed_buffer(awaited);
    if (access.mode == AccessMode::write && buffer.wrapped && buffer.spread.load(std::memory_order_relaxed)) {
        buffer.for_each_run(Internals::part(awaited), [&](ByteRange run) {
            buffer.change(run, [](DeviceSet devices) { return (devices & only(0)) != 0 ? only(0) : devices; });
            forget_aliased_copies(buffer, run);
        });
    }
    return true;
}

bool StorageCore::is_on(const BufferRange& range, Device device) {
    const BufferState& buffer = BufferState::of(range);
    const DeviceSet wanted = only(index_of(device)) & ~lost_gpus();
    const Lock lock{mutex_};
    return buffer.size_bytes != unknown_size &&
           !buffer.first_missing(buffer.range(range.offset_bytes, range.size_bytes), wanted);
}

}  // namespace rwflow::detail
