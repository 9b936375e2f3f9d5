// The untyped half of `host_read` and `host_write`.
#include "engine/base/scope_exit.hpp"
#include "storage/api/pushing.hpp"

namespace rwflow::detail {

// An operation brings the bytes to the host, and a `hold` step that is pushed with it keeps them there. For a guard
// that writes, that operation is the writer: it counts as one, and makes the copies on devices stale.
Hold::Hold(StorageCore& storage, const BufferArgument& argument) {
    const bool writes = argument.mode != AccessMode::read;
    Region region;
    const Access named = resolve(storage, argument, region, writes ? "write" : "read");
    auto& buffer = static_cast<BufferState&>(*argument.buffer);
    const Region* const part = Internals::part(named);
    const unsigned fills = writes && !buffer.unsized && !buffer.is_object ? AccessTag::produces : 0;
    const Access source = Internals::access(buffer, named.mode(), part, Internals::tags(named) | fills);
    buffer_.handle = Internals::share(buffer);
    const Var ready = Internals::handle<Var>(storage.core->tracking.new_variable(buffer.name));
    kept_ = storage.devices.pages() && !buffer.is_object ? std::make_shared<KeptView>() : nullptr;
    const auto bring = [kept = kept_](Context& context) {
        BodyData data{context, {}};
        kept != nullptr ? data.keep(*kept) : void();
        data.succeed();
    };
    const PushOptions options{.name = writes ? "host_write" : "host_read"};
    Ref hold;
    try {
        const ScopeExit keep{[&] { std::tie(step_, key_) = std::tie(hold.operation, hold.seq); }};
        push_or_capture(storage, refer_to<false>(bring), std::array{source, overwrite(ready)}, &options,
                        argument.location, &hold);
        if (hold.operation == nullptr) {
            throw std::bad_alloc{};
        }
        storage.core->waiting.wait(read(ready), never);
        const Placed* const placed = kept_ != nullptr && kept_->placed ? &*kept_->placed : nullptr;
        bytes_ = placed != nullptr ? placed->bytes_on(0)
                                   : buffer.bytes_in(buffer.block.load(std::memory_order_acquire), part);
        writes_ = writes;
        if (storage.checked != nullptr && !buffer.is_object && placed == nullptr) {
            bytes_ = storage.checked->open_guard(argument, bytes_);
        }
    } catch (...) {
        release();
        throw;
    }
}

Hold::~Hold() {
    const BufferState& buffer = BufferState::of(buffer_);
    if (buffer.is_object && writes_) {
        buffer.storage->objects.note_write(ObjectStore::head_of(buffer));
    } else if (buffer.storage->checked != nullptr) {
        CheckedAccess::end_guard(bytes_);
    }
    release();
}

void Hold::set_strides(std::span<BoxAxis> axes, std::size_t element_bytes) const noexcept {
    if (kept_ != nullptr && kept_->placed) {
        kept_->placed->set_strides(axes, element_bytes);
    }
}

void Hold::release() noexcept {
    kept_.reset();
    if (step_ != nullptr) {
        BufferState::of(buffer_).core->running.settle(*step_, key_, nullptr);
    }
}

}  // namespace rwflow::detail
