// The public `Storage`, and what its templates call.
#include <bit>
#include <stdexcept>

#include "engine/base/scope_exit.hpp"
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

// `box` is what the access refers to, if it has one.
Task<> ready_with_care(Var handle, BufferArgument access, Region box) {
    StorageCore& storage = *static_cast<BufferState*>(access.buffer)->storage;
    access.slice.box = access.slice.box != nullptr ? &box : nullptr;
    Region region;
    const Access awaited = resolve_wait(storage, access, region);
    co_await Waiting::ready(handle, Internals::part(awaited), awaited.mode());
    after_wait(storage, access, awaited);
}

}  // namespace
}  // namespace detail

using detail::BufferState;

Storage::Storage(Engine& engine, const StorageOptions& options) : is_first_{true} {
    const auto made = std::make_shared<detail::StorageCore>(detail::Internals::core(engine), options);
    made->reviewer.set_owner(made);
    made->lifeline.hold(made);
    core_ = made.get();
}

Storage::Storage(const detail::BufferRange& range) {
    if (!range.handle) {
        throw std::invalid_argument{"cannot find the storage of a Buffer that is empty or moved from"};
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

void Storage::wait(const detail::BufferArgument& access) { wait_for(access, std::chrono::duration<double>::max()); }

std::string Storage::explain(const detail::BufferArgument& access) {
    detail::Region region;
    return core_->core->assembly->explain(std::array{detail::resolve(*core_, access, region, "explain")});
}

bool Storage::wait_for(const detail::BufferArgument& access, std::chrono::duration<double> timeout) {
    detail::Region region;
    const Access awaited = detail::resolve_wait(*core_, access, region);
    if (!core_->core->waiting.wait({&awaited, 1}, detail::deadline_after(timeout))) {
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
    if (access.whole && !buffer.wrapped && !core_->devices.has_gpus()) {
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

void Storage::trim() { core_->devices.trim(); }

namespace detail {

// An operation brings the buffer to the host, and a `hold` step that is pushed with it keeps it there.
Hold::Hold(StorageCore& storage, const BufferArgument& argument) {
    Region region;
    const Access source = resolve(storage, argument, region, "read");
    auto& buffer = static_cast<BufferState&>(*argument.buffer);
    buffer_.handle = Internals::share(buffer);
    const Var ready = Internals::handle<Var>(storage.core->tracking.new_variable(buffer.name));
    const auto bring = [](Context& context) { BodyData{context, {}}.succeed(); };
    const PushOptions options{.name = "host_read"};
    Ref hold;
    try {
        const ScopeExit keep{[&] { std::tie(step_, key_) = std::tie(hold.operation, hold.seq); }};
        push_or_capture(storage, refer_to<false>(bring), std::array{source, overwrite(ready)}, &options,
                        argument.location, &hold);
        storage.core->waiting.wait(read(ready), never);
        const ByteRange range = buffer.range(argument.slice.offset_bytes, argument.slice.size_bytes);
        bytes_ = {buffer.block.load(std::memory_order_acquire) + range.begin, range.end - range.begin};
        if (storage.checked != nullptr) {
            bytes_ = storage.checked->open_guard(argument, bytes_);
        }
    } catch (...) {
        release();
        throw;
    }
}

Hold::~Hold() {
    if (BufferState::of(buffer_).storage->checked != nullptr) {
        CheckedAccess::end_guard(bytes_);
    }
    release();
}

void Hold::release() noexcept {
    if (step_ != nullptr) {
        BufferState::of(buffer_).core->running.settle(*step_, key_, nullptr);
    }
}

std::size_t size_in_bytes(std::size_t count, std::size_t element_bytes) {
    if (count > PTRDIFF_MAX / element_bytes) {
        throw std::length_error{"a buffer cannot have " + std::to_string(count) + " elements of " +
                                std::to_string(element_bytes) + " bytes: its size overflows"};
    }
    return count * element_bytes;
}

}  // namespace detail
}  // namespace rwflow
