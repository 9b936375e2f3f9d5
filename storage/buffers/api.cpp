// The public `Storage`, and what its templates call.
#include <bit>
#include <stdexcept>

#include "engine/base/scope_exit.hpp"
#include "engine/extension.hpp"
#include "storage/buffers/storage_core.hpp"

namespace rwflow {

using detail::BufferHandle;
using detail::BufferState;

Storage::Storage(Engine& engine, const StorageOptions& options)
    : core_{std::make_shared<detail::StorageCore>(detail::Internals::core(engine), options)} {}

Storage::Storage(const detail::BufferRange& range) {
    if (range.handle == nullptr) {
        throw std::invalid_argument{"cannot find the storage of a Buffer that is empty or moved from"};
    }
    core_ = range.handle->state->storage;
}

Storage::~Storage() = default;

detail::BufferRange Storage::make(std::size_t size_bytes, std::string_view name, std::size_t alignment_bytes,
                                  std::size_t least_alignment_bytes) {
    const std::size_t alignment = std::max(alignment_bytes, least_alignment_bytes);
    if (!std::has_single_bit(alignment_bytes) || alignment > Pool::max_alignment_bytes) {
        throw std::invalid_argument{"cannot make buffer " + detail::quote(name) + ": its alignment is " +
                                    std::to_string(alignment_bytes) + ", not a power of two up to 2097152"};
    }
    return {std::make_shared<BufferHandle>(std::make_shared<BufferState>(core_, size_bytes, alignment, name)), 0,
            size_bytes};
}

detail::BufferRange Storage::pin(detail::BufferRange range) noexcept {
    range.handle->state->wants_pinned = true;
    return range;
}

detail::BufferRange Storage::adopt(std::span<std::byte> memory, std::string_view name, std::shared_ptr<void> owner,
                                   std::size_t alignment_bytes) {
    if ((memory.data() == nullptr && !memory.empty()) ||
        reinterpret_cast<std::uintptr_t>(memory.data()) % alignment_bytes != 0) {
        throw std::invalid_argument{"cannot wrap " + detail::quote(name) + ": its memory is null, or not aligned to " +
                                    std::to_string(alignment_bytes) + " bytes as its elements must be"};
    }
    detail::BufferRange range = make(memory.size(), name, default_alignment_bytes, alignment_bytes);
    BufferState& buffer = *range.handle->state;
    buffer.keeper = std::move(owner);
    buffer.host.borrowed = true;
    buffer.host.block.store(memory.data(), std::memory_order_relaxed);
    buffer.host.granted.store(true, std::memory_order_relaxed);
    buffer.copies.reset(memory.size(), detail::only(0));
    return range;
}

void Storage::submit(detail::BodyRef body, detail::BufferTask& task, std::span<const detail::BufferArgument> arguments,
                     const PushOptions& options) {
    core_->push(body, task, arguments, options);
}

void Storage::wait(const detail::BufferArgument& access) { wait_for(access, std::chrono::duration<double>::max()); }

std::string Storage::explain(const detail::BufferArgument& access) { return core_->explain(access); }

bool Storage::wait_for(const detail::BufferArgument& access, std::chrono::duration<double> timeout) {
    if (!core_->wait(access, detail::deadline_after(timeout))) {
        return false;
    }
    if (access.is_buffer && core_->is_lost(access)) {  // A reader gives the error.
        detail::BufferArgument reading = access;
        reading.mode = AccessMode::read;
        reading.produces = false;
        const detail::Hold hold{*core_, reading};
    }
    return true;
}

void Storage::heal(const detail::BufferArgument& access) { core_->clear_error(access); }

Device Storage::add_device(DeviceOptions options) { return core_->add_device(std::move(options)); }

PoolStatistics Storage::statistics(Device device) const { return core_->statistics(core_->index_of(device)); }

void Storage::trim() { core_->trim(); }

namespace detail {

// An operation brings the buffer to the host, and a `hold` step that is pushed with it keeps it there.
Hold::Hold(StorageCore& storage, const BufferArgument& argument) {
    storage.check(argument, "read");
    handle_ = argument.handle->shared_from_this();
    const Var ready = Internals::handle<Var>(storage.core->tracking.new_variable(handle_->state->name));
    const ViewAccess<const std::byte> source{argument};
    const auto body = [](View<const std::byte>) {};
    BufferBody<decltype(body), ViewAccess<const std::byte>, Access> closure{body, source, overwrite(ready)};
    BufferTask& task = closure.task();
    Ref hold;
    try {
        const ScopeExit keep{[&] { std::tie(step_, ticket_) = std::tie(hold.operation, hold.seq); }};
        storage.push(refer_to<false>(std::move(closure)), task,
                     std::array{argument, BufferArgument{.bare = overwrite(ready)}}, {.name = "host_read"}, &hold);
        storage.core->waiting.wait(read(ready), never);
        bytes_ = bytes_of({}, {handle_->state.get(), argument.offset_bytes, argument.size_bytes});
        if (storage.checked != nullptr) {
            bytes_ = storage.checked->open_guard(argument, bytes_);
        }
    } catch (...) {
        release();
        throw;
    }
}

Hold::~Hold() {
    if (handle_->state->storage->checked != nullptr) {
        CheckedAccess::end_guard(bytes_);
    }
    release();
}

void Hold::release() noexcept {
    if (step_ != nullptr) {
        handle_->state->storage->core->running.settle(*step_, ticket_, nullptr);
    }
}

std::size_t size_in_bytes(std::size_t count, std::size_t element_bytes) {
    if (count > PTRDIFF_MAX / element_bytes) {
        throw std::length_error{"a buffer cannot have " + std::to_string(count) + " elements of " +
                                std::to_string(element_bytes) + " bytes: its size overflows"};
    }
    return count * element_bytes;
}

bool admit_task(BufferTask& task, Operation& operation) noexcept { return task.storage->admit(task, operation); }

void start_task(BufferTask& task) {
    task.storage->start(task);
    if (task.checked) [[unlikely]] {
        task.storage->checked->open_views(task, task.uses);
    }
}

std::span<std::byte> bytes_of(const BufferTask& task, const BufferUse& use) noexcept {
    const ByteRange range = use.state->range(use.offset_bytes, use.size_bytes);
    const std::span bytes{use.state->replica_on(task.device)->block.load(std::memory_order_acquire) + range.begin,
                          range.end - range.begin};
    return task.checked ? CheckedAccess::view(task, bytes) : bytes;
}

std::span<std::byte> allocate_output(BufferTask& task, BufferUse& use, std::size_t size_bytes) {
    task.storage->allocate_output(task, use, size_bytes);
    if (task.checked) [[unlikely]] {
        task.storage->checked->open_views(task, {&use, 1});
    }
    return bytes_of(task, use);
}

void note_task_issued(BufferTask& task, bool succeeded) noexcept { task.storage->note_issued(task, succeeded); }

void finish_task(BufferTask& task, bool succeeded) noexcept {
    if (task.checked) [[unlikely]] {
        CheckedAccess::compare(task);
    }
    task.storage->finish(task, succeeded);
}

}  // namespace detail
}  // namespace rwflow
