// The public `Storage`, and what its templates call.
#include <algorithm>
#include <bit>
#include <stdexcept>

#include "engine/extension.hpp"
#include "storage/api/pushing.hpp"
#include "storage/capture/captured_buffers.hpp"
#include "storage/core/lifetime.hpp"
#include "storage/regions/accesses.hpp"
#include "storage/regions/wraps.hpp"

namespace rwflow {
namespace detail {
namespace {

// Whether a part of the bytes was only on a GPU that is lost.
bool is_lost(StorageCore& storage, const BufferArgument& access) {
    const DeviceSet lost = storage.devices.lost_gpus();
    if (lost == 0) {
        return false;
    }
    const BufferState& buffer = static_cast<const BufferState&>(*access.buffer);
    const StorageLock lock = storage.mutex.take();
    ByteRange rest = buffer.range(access.slice.offset_bytes, access.slice.size_bytes);
    while (const auto run = buffer.first_missing(rest, ~lost)) {
        if (run->devices != 0) {
            return true;
        }
        rest.begin = run->range.end;
    }
    return false;
}

Access resolve_wait(StorageCore& storage, BufferArgument access, Region& region) {
    access.mode = access.mode == AccessMode::read ? AccessMode::read : AccessMode::write;
    return resolve(storage, access, region, "wait");
}

void after_wait(StorageCore& storage, BufferArgument access, const Access& awaited) {
    // The caller may now change its own memory.
    BufferState& buffer = *accessed_buffer(awaited);
    if (access.mode != AccessMode::read && buffer.wrapped && buffer.spread.load(std::memory_order_relaxed)) {
        buffer.for_each_run(Internals::part(awaited), [&](ByteRange run) {
            keep_only_host(buffer, run);
            forget_aliased_copies(buffer, run);
        });
    }
    if (is_lost(storage, access)) {  // A reader gives the error.
        access.mode = AccessMode::read;
        access.produces = false;
        const Hold hold{storage, access};
    }
}

ViewAccess<std::byte> all_bytes(const BufferRange& range, Caller caller) noexcept {
    return {Buffers::argument(range, AccessMode::overwrite, caller.location)};
}

// `box` is what the access refers to, if it has one.
Task<> ready_with_care(Var handle, BufferArgument access, Region box) {
    StorageCore& storage = *static_cast<BufferState*>(access.buffer)->storage;
    access.slice.box = access.slice.box != nullptr ? &box : nullptr;
    Region region;
    const Access awaited = resolve_wait(storage, access, region);
    co_await Waiting::ready(handle, Internals::part(awaited), awaited.mode());
    if (const Var written = storage.files.push_write_back(awaited)) {
        co_await Waiting::ready(written, nullptr, AccessMode::read);
    }
    after_wait(storage, access, awaited);
}

}  // namespace
}  // namespace detail

using detail::BufferState;

Storage::Storage(Engine& engine, const StorageOptions& options) : is_first_{true} {
    const auto made = std::make_shared<detail::StorageCore>(detail::Internals::core(engine), options);
    made->reviewer.set_owner(made);
    made->pager.set_owner(made);
    made->files.set_owner(made);
    made->lifeline.hold(made);
    core_ = made.get();
}

Storage::Storage(const detail::BufferRange& range) {
    if (!range.handle) {
        throw std::invalid_argument{"cannot find the storage of an Object or a Buffer that is empty or moved from"};
    }
    core_ = BufferState::of(range).storage;
    core_->lifeline.acquire();
}

Storage::~Storage() { is_first_ ? core_->lifeline.close() : core_->lifeline.release(); }

detail::BufferRange Storage::make(std::size_t size_bytes, std::string_view name, std::size_t alignment_bytes,
                                  std::size_t least_alignment_bytes) {
    const std::size_t alignment = std::max(alignment_bytes, least_alignment_bytes);
    if (!std::has_single_bit(alignment_bytes) || alignment > Pool::max_alignment_bytes) {
        throw std::invalid_argument{"cannot make buffer " + detail::quote(name) + ": its alignment is " +
                                    std::to_string(alignment_bytes) + ", not a power of two up to 2097152"};
    }
    return detail::make_buffer(*core_, size_bytes, alignment, name);
}

detail::BufferRange Storage::open(const std::string& path, const FileOptions& options, std::size_t element_bytes,
                                  std::size_t alignment_bytes) {
    return detail::open_file(*core_, path, {options.read_only, options.offset_bytes, options.count, element_bytes},
                             std::max(alignment_bytes, default_alignment_bytes));
}

detail::BufferRange Storage::pin(detail::BufferRange range) noexcept {
    BufferState::of(range).wants_pinned = true;
    return range;
}

detail::BufferRange Storage::adopt(std::span<std::byte> memory, std::string_view name, std::shared_ptr<void> owner,
                                   std::size_t alignment_bytes) {
    if ((memory.data() == nullptr && !memory.empty()) ||
        reinterpret_cast<std::uintptr_t>(memory.data()) % alignment_bytes != 0) {
        throw std::invalid_argument{"cannot wrap " + detail::quote(name) + ": its memory is null, or not aligned to " +
                                    std::to_string(alignment_bytes) + " bytes as its elements must be"};
    }
    if (detail::Capture::current != nullptr && owner.use_count() == 0) [[unlikely]] {
        detail::check_unowned_wrap(*core_->core, memory, name);
    }
    detail::BufferRange range = make(memory.size(), name, default_alignment_bytes, alignment_bytes);
    detail::wrap_memory(BufferState::of(range), memory, std::move(owner));
    return range;
}

// Inside a capture, what a plain call would make anew must start anew at each launch.
detail::BufferRange Storage::start_as_zeros(detail::BufferRange range, detail::Caller caller) {
    if (detail::CapturedBuffers::in_progress(*core_) != nullptr) [[unlikely]] {
        push(
            {.name = "zeros"}, [](View<std::byte> all) { std::ranges::fill(all, std::byte{}); },
            detail::all_bytes(range, caller));
        return range;
    }
    BufferState& buffer = BufferState::of(range);
    buffer.starts_as_zeros = true;
    buffer.is_new.store(false, std::memory_order_relaxed);
    if (!core_->devices.has_budget(0)) {  // No push knows that it is the first.
        core_->core->tracking.wait_for_room(buffer.size_bytes);
    }
    return range;
}

detail::BufferRange Storage::make_object(const detail::ObjectType& type, std::string_view name) {
    detail::BufferRange range = make(type.size_bytes, name, type.alignment_bytes, 1);
    core_->objects.add(BufferState::of(range), type);
    return range;
}

void Storage::start_with_value(const detail::BufferRange& range, detail::Caller caller) {
    BufferState& state = BufferState::of(range);
    detail::ObjectHead& object = detail::ObjectStore::head_of(state);
    object.note_value();
    core_->objects.admit(object);
    detail::CapturedBuffers* captured = detail::CapturedBuffers::in_progress(*core_);
    if (captured != nullptr && object.type->is_bytes) [[unlikely]] {
        const std::span<const std::byte> value = detail::host_block(range);
        const auto reset = [first = std::vector(value.begin(), value.end())](View<std::byte> all) {
            std::ranges::copy(first, all.begin());
        };
        push({.name = "object"}, reset, detail::all_bytes(range, caller));
    } else if (captured != nullptr) [[unlikely]] {
        captured->forbid_changes(state);
    }
}

detail::BufferRange Storage::make_result(const detail::ObjectType& type, const PushOptions* options) {
    detail::BufferRange range = make_object(type, options != nullptr ? options->name : std::string_view{});
    detail::ObjectHead& object = detail::ObjectStore::head_of(BufferState::of(range));
    object.awaits_launch = detail::Capture::of(*core_->core) != nullptr;
    core_->objects.admit(object);
    return range;
}

void Storage::wait(const detail::BufferArgument& access) { wait_for(access, std::chrono::duration<double>::max()); }

std::string Storage::explain(const detail::BufferArgument& access) {
    detail::Region region;
    return core_->core->assembly->explain(std::array{detail::resolve(*core_, access, region, "explain")});
}

bool Storage::wait_for(const detail::BufferArgument& access, std::chrono::duration<double> timeout) {
    detail::Region region;
    const Access awaited = detail::resolve_wait(*core_, access, region);
    const detail::Deadline deadline = detail::deadline_after(timeout);
    if (!core_->core->waiting.wait({&awaited, 1}, deadline)) {
        return false;
    }
    if (const Var written = core_->files.push_write_back(awaited);
        written && !core_->core->waiting.wait(read(written), deadline)) {
        return false;
    }
    detail::after_wait(*core_, access, awaited);
    return true;
}

Task<> Storage::ready(const detail::BufferArgument& access) {
    detail::Region region;
    const Access awaited = detail::resolve_wait(*core_, access, region);
    BufferState& buffer = *detail::accessed_buffer(awaited);
    Var handle = detail::Internals::share(buffer);
    if (access.whole && !buffer.wrapped && !buffer.is_file && !core_->devices.has_gpus()) {
        return detail::Waiting::ready(std::move(handle), nullptr, awaited.mode());
    }
    return detail::ready_with_care(std::move(handle), access, access.slice.box != nullptr ? *access.slice.box : region);
}

void Storage::heal(const detail::BufferArgument& access) {
    detail::Region region;
    core_->core->tracking.clear_error(detail::resolve(*core_, access, region, "clear the error"));
}

Device Storage::add_device(DeviceOptions options) { return core_->devices.add_device(std::move(options)); }

PoolStatistics Storage::statistics(Device device) const {
    return core_->devices.statistics(core_->devices.index_of(device));
}

Traffic Storage::traffic(Device device) const { return core_->devices.traffic(core_->devices.index_of(device)); }

void Storage::trim() {
    core_->devices.trim();
    core_->objects.trim();
}

namespace detail {

std::size_t size_in_bytes(std::size_t count, std::size_t element_bytes) {
    if (count > PTRDIFF_MAX / element_bytes) {
        throw std::length_error{"a buffer cannot have " + std::to_string(count) + " elements of " +
                                std::to_string(element_bytes) + " bytes: its size overflows"};
    }
    return count * element_bytes;
}

}  // namespace detail
}  // namespace rwflow
