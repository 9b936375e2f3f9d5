#include "storage/core/files.hpp"

#include <stdexcept>

#include "engine/base/scope_exit.hpp"
#include "engine/base/write_back.hpp"

namespace rwflow::detail {

Files::~Files() {
    if (owner_) {
        leave_forks();
    }
}

void Files::set_owner(std::weak_ptr<void> owner) {
    owner_ = std::move(owner);
    join_forks();
}

void Files::add(BufferState& buffer) {
    const DataFile& file = *buffer.residency().file;
    const auto conflicts = [&](const Open& other) { return file.conflicts_with(*other.buffer->residency().file); };
    const Frame* const frame = Frame::find(core_);
    StorageLock lock = mutex_.take();
    for (Signal signal; std::ranges::any_of(open_, conflicts); mutex_.sleep(lock, signal)) {
        for (const Open& other : open_) {
            if (conflicts(other) && !other.dropped) {
                throw std::invalid_argument{"cannot open " + quote(file.path()) + ": the buffer " +
                                            other.buffer->label() +
                                            " is on the same bytes, and one of the two may write them. Use slices of "
                                            "one buffer, or drop that one first."};
            }
            if (conflicts(other) && !other.has_ended && frame != nullptr) {
                throw Deadlock{"cannot open " + quote(file.path()) + " inside operation " +
                               frame->operation.describe() +
                               ": a dropped buffer on the same bytes has operations that have not ended, and may "
                               "depend on this one. Open the file outside the operation, or keep that buffer."};
            }
        }
        openers_.push_back(&signal);
    }
    open_.push_back({&buffer});
}

void Files::note_drop(const BufferState& buffer) noexcept { set(buffer, &Open::dropped); }

void Files::set(const BufferState& buffer, bool Open::*flag) noexcept {
    const StorageLock lock = mutex_.take();
    if (const auto found = std::ranges::find(open_, &buffer, &Open::buffer); found != open_.end()) {
        (*found).*flag = true;
    }
}

void Files::remove(const BufferState& buffer) noexcept {
    const StorageLock lock = mutex_.take();
    std::erase_if(open_, [&](const Open& each) { return each.buffer == &buffer; });
    for (Signal* signal : std::exchange(openers_, {})) {
        core_.executor().raise(*signal);
    }
}

bool Files::has_changes(BufferState& buffer) {
    const auto is_changed = [](const BufferState& unit) {
        return unit.first_missing({0, unit.size_bytes}, only(base_place)).has_value();
    };
    const StorageLock lock = mutex_.take();
    bool changed = is_changed(buffer);
    buffer.residency().for_each_other_segment(
        {0, buffer.size_bytes}, [&](const Residency& segment) { changed = changed || is_changed(segment.buffer); });
    return changed;
}

void Files::write_back(BufferState& buffer, const Region* region) {
    StorageLock lock = mutex_.take();
    copier_.write_back(lock, buffer, region);
}

std::exception_ptr Files::try_write_back(BufferState& buffer) noexcept {
    try {
        write_back(buffer, nullptr);
        return nullptr;
    } catch (...) {
        return std::current_exception();
    }
}

ChangeKeeper::WriteBack Files::write_back_for(const Core& engine) {
    if (&engine != &core_) {
        return {};
    }
    return [this, owner = owner_.value_or(std::weak_ptr<void>{})](const Log& log) {
        if (const auto kept = owner.lock()) {
            write_back_open(log);
        }
    };
}

void Files::write_back_open(const Log& log) {
    std::vector<std::shared_ptr<Residency>> kept;
    {
        const StorageLock lock = mutex_.take();
        kept.reserve(open_.size());
        for (const Open& each : open_) {
            kept.push_back(each.buffer->residency().shared_from_this());
        }
    }
    for (const std::shared_ptr<Residency>& each : kept) {
        if (const std::exception_ptr error = each->file->writable() ? try_write_back(each->buffer) : nullptr) {
            log.write(LogLevel::error,
                      "changes to " + each->buffer.label() + " have not been written: " + describe(error));
        }
    }
}

// Keeps a dropped buffer until its changes are written. The operation for that may never run: its group, which it has
// from the body that dropped the buffer, may be cancelled, and the engine may have been shut down.
struct Files::Closing {
    Closing(Files& of, std::shared_ptr<Residency> kept) noexcept : files{of}, last{std::move(kept)} {}
    Closing(const Closing&) = delete;
    Closing& operator=(const Closing&) = delete;
    ~Closing() {
        if (const std::exception_ptr lost = is_settled ? nullptr : files.try_write_back(last->buffer)) {
            files.core_.log.write(LogLevel::error,
                                  "changes to " + last->buffer.label() + " are lost: " + describe(lost));
        }
        files.remove(last->buffer);
    }

    Files& files;
    const std::shared_ptr<Residency> last;
    bool is_settled = false;  // The changes are written, or the failure is that of an operation.
};

// In a forked child, the changes are the parent's to write.
void Files::close(std::shared_ptr<Residency> last) noexcept {
    BufferState& buffer = last->buffer;
    set(buffer, &Open::has_ended);
    const auto closing = std::make_shared<Closing>(*this, std::move(last));
    const Frame* const frame = Frame::of(core_);
    const bool is_on_worker = frame != nullptr && frame->runner != nullptr && !core_.runs_on_callers;
    const bool is_changed = buffer.residency().file->writable() && has_changes(buffer);
    const std::exception_ptr error = is_changed && !is_on_worker ? try_write_back(buffer) : nullptr;
    closing->is_settled = !is_changed || (!is_on_worker && error == nullptr);
    if (closing->is_settled) {
        return;
    }
    try {
        const CapturePause pause;
        const PushOptions options{.name = write_back_name, .lane = Lane::blocking};
        const auto body = [this, error, closing](Context& /*context*/) {
            closing->is_settled = true;
            error != nullptr ? std::rethrow_exception(error) : write_back(closing->last->buffer, nullptr);
        };
        // As a part of a launch, the push neither waits for room nor runs other operations.
        core_.tracking.push(refer_to<false>(body), {}, &options, here().location, PushMode::replayed);
    } catch (const std::exception&) {  // The engine has been shut down.
        return;
    }
}

Var Files::push_write_back(const Access& access) {
    auto& buffer = static_cast<BufferState&>(*Internals::variable(access));
    if (!buffer.is_file || !has_changes(buffer)) {
        return {};
    }
    const Region* const part = Internals::part(access);
    const auto body = [this, &buffer, region = part != nullptr ? *part : buffer.extent()](Context& /*context*/) {
        write_back(buffer, &region);
    };
    Var written = Internals::handle<Var>(core_.tracking.new_variable(buffer.name));
    const PushOptions options{.name = write_back_name, .lane = Lane::blocking};
    core_.tracking.push(refer_to<false>(body),
                        std::array{Internals::with_mode(access, AccessMode::read), overwrite(written)}, &options,
                        here().location, PushMode::push);
    return written;
}

// Buffers that the parent had dropped are never released here.
void Files::recover_in_child() noexcept {
    std::erase_if(open_, [](const Open& each) { return each.dropped; });
    openers_.clear();
}

}  // namespace rwflow::detail
