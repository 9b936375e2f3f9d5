// The worker's side of the storage: before a body, memory and copies; after it, where the new version is.
#include <bit>
#include <thread>

#include "engine/base/scope_exit.hpp"
#include "storage/buffers/probed.hpp"
#include "storage/buffers/storage_core.hpp"

namespace rwflow::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t most_spare_uses = 16;
constexpr std::size_t relay_bytes = std::size_t{1} << 20;

// The usual case, which needs no lock. No other operation can take away what this one has found. A copy that has
// not been counted as arrived could make a GPU seem to have what a writer then changes.
bool is_in_place(const BufferUse& use, int device) noexcept {
    if (use.mode == AccessMode::read) {
        return (use.state->copies.everywhere() & only(device)) != 0;
    }
    return !use.produces && !use.state->wrapped && use.residency().transfers.load(std::memory_order_acquire) == 0 &&
           use.state->copies.everywhere() == only(device);
}

bool is_in_place(const Staging& staging) noexcept {
    return std::ranges::all_of(staging.uses, [&](const BufferUse& use) { return is_in_place(use, staging.device); });
}

bool is_overwritten(const BufferUse& use) noexcept { return use.started && !sees_data(use); }

const BufferUse* first_unwritten(const Staging& staging) noexcept {
    const auto found = std::ranges::find_if(staging.uses, [](const BufferUse& use) {
        return !use.produces && (use.state->size_bytes == unknown_size ||
                                 (sees_data(use) && use.state->first_missing(range_of(use), ~DeviceSet{0})));
    });
    return found != staging.uses.end() ? &*found : nullptr;
}

[[noreturn]] void refuse_unwritten(const BufferUse& use) {
    const BufferState& buffer = *use.state;
    if (buffer.size_bytes == unknown_size) {
        throw Unwritten{buffer.label() + " has no size yet. Its first writer must use produce, and call allocate."};
    }
    const ByteRange missing = buffer.first_missing(range_of(use), ~DeviceSet{0}).value().range;
    const std::string part =
        "bytes " + std::to_string(missing.begin) + " to " + std::to_string(missing.end - 1) + " of ";
    const bool whole = missing.end - missing.begin == buffer.size_bytes;
    throw Unwritten{(whole ? buffer.label() + " has" : part + buffer.label() + " have") +
                    " never been written. The first writer must use overwrite."};
}

}  // namespace

void Staging::add(BufferState& buffer, const Region* region, AccessMode mode, bool produces) {
    storage.make_residency(buffer);
    if (buffer.unsized) {
        uses.push_back({&buffer, 0, unknown_size, mode, produces});
        return;
    }
    has_box |= region != nullptr && !region->is_range();
    buffer.for_each_run(region, [&](ByteRange run) {
        uses.push_back({&buffer, run.begin, run.end - run.begin, mode});
    });
}

bool Staging::admit(Operation& admitted) noexcept { return storage.admit(*this, admitted); }

void Staging::issued(bool skipped, std::exception_ptr& error) noexcept {
    storage.note_issued(*this, !skipped && error == nullptr, error);
}

void Staging::finish(bool skipped, std::exception_ptr& error) noexcept {
    if (storage.checked != nullptr) [[unlikely]] {
        CheckedAccess::compare(*this);
    }
    storage.finish(*this, !skipped && error == nullptr, error);
}

Staging& StorageCore::take_staging(int device) {
    std::unique_lock guard{spares_lock_};
    Staging* taken = spare_stagings_ != nullptr ? std::exchange(spare_stagings_, spare_stagings_->next_spare) : nullptr;
    guard.unlock();
    taken = taken != nullptr ? taken : new Staging{*this};
    taken->device = device;
    taken->operation = nullptr;
    taken->has_box = false;
    return *taken;
}

void StorageCore::give_back(Staging& staging) noexcept {
    staging.uses.clear();
    if (staging.uses.capacity() > most_spare_uses) {
        staging.uses.shrink_to_fit();
    }
    const std::lock_guard guard{spares_lock_};
    staging.next_spare = std::exchange(spare_stagings_, &staging);
}

bool StorageCore::admit(Staging& staging, Operation& operation) noexcept {
    staging.operation = &operation;
    if (is_gpu(staging.device)) {
        return admit_on_gpu(staging);
    }
    if (staging.reservation == nullptr && (!has_gpus() || is_in_place(staging))) {
        return true;
    }
    Lock lock{mutex_};
    if (first_unwritten(staging) != nullptr) {
        return true;
    }
    if (staging.reservation != nullptr) {
        Request& wish = staging.reservation->request;
        if (wish.state == Request::State::open) {
            wish.staging = &staging;
            request(wish);
        }
        if (wish.state != Request::State::granted) {
            return wish.state != Request::State::waiting;
        }
    }
    try {
        return !has_gpus() || stage_off_gpus(lock, {&staging});
    } catch (...) {
        return true;  // `start` tries again, and may wait for memory.
    }
}

void StorageCore::request(Request& wish) noexcept {
    Budget& budget = space(wish.staging->device).budget;
    budget.submit(wish);
    try {
        if (wish.state == Request::State::waiting) {
            start_reviews();
        }
    } catch (const std::exception&) {
        budget.withdraw(wish);  // With nobody to judge it, it could wait for ever.
    }
}

void StorageCore::start_reviews() {
    if (!reviewing_) {
        core->executor().spawn([self = shared_from_this()](int) { self->review_while_waiting(); });
        reviewing_ = true;
    }
}

// Frees grant requests by themselves. This thread only notices when no more are coming.
void StorageCore::review_while_waiting() noexcept {
    constexpr auto shortest = 20us;  // After a verdict, more may be due.
    constexpr auto longest = 8000us;
    std::array<std::string, first_gpu> warnings;
    for (auto pause = 10 * shortest;;) {
        std::this_thread::sleep_for(pause);
        pause = std::min(2 * pause, longest);
        Lock lock{mutex_};
        bool any = false;
        for (int device = 0; device < device_count(); ++device) {
            pause = space(device).budget.review(warnings[device]) ? shortest : pause;
            any |= space(device).budget.has_waiting();
        }
        for_each_gpu_space([&](GpuSpace& gpu) { any |= gpu.wake_if_held_up(); });
        reviewing_ = any;
        lock.unlock();
        for (std::string& warning : warnings) {
            if (!warning.empty()) {
                core->log.write(LogLevel::warning, std::exchange(warning, {}));
            }
        }
        if (!any) {
            return;
        }
    }
}

// Returns the error, if it is refused.
std::exception_ptr StorageCore::request_in_body(Lock& lock, Request wish) {
    Signal signal;
    wish.signal = &signal;
    request(wish);
    if (wish.state == Request::State::waiting) {
        const ScopeExit back{[&] {
            lock.lock();
            space(wish.staging->device).budget.withdraw(wish);  // In case no thread could stand in.
        }};
        lock.unlock();
        const ProbedSpan span{*core, trace::Event::memory_wait};
        core->waiting.sleep(signal, never);
    }
    return wish.error;
}

void StorageCore::take_block(Lock& lock, Staging& staging, Replica& replica) {
    BufferState& buffer = replica.buffer;
    Space& memory = space(staging.device);
    std::exception_ptr refusal;
    while (buffer.size_bytes != 0 && replica.block.load(std::memory_order_relaxed) == nullptr) {
        if (buffer.residency().busy_in == generation_) {
            not_busy_.wait(lock);
        } else if (!replica.granted.load(std::memory_order_relaxed)) {
            if (const auto error = request_in_body(lock, {.staging = &staging, .single = &replica})) {
                std::rethrow_exception(error);
            }
        } else {
            const std::uint64_t frees = memory.budget.frees();
            std::byte* block = nullptr;
            while_busy(lock, buffer, [&] { block = allocate_off_gpu(replica); });
            replica.block.store(block, std::memory_order_release);
            if (block == nullptr && refusal != nullptr) {
                std::rethrow_exception(refusal);
            }
            if (block == nullptr) {  // Even a refusal gets one more try: others may share the resource.
                refusal = request_in_body(lock, {.staging = &staging, .single = &replica, .exhausted_at = frees});
            }
        }
    }
}

void StorageCore::bring(Lock& lock, BufferState& buffer, ByteRange range, int device) {
    while (const auto missing = buffer.first_missing(range, only(device))) {
        if (buffer.residency().busy_in == generation_) {
            not_busy_.wait(lock);
            continue;
        }
        const int from = std::countr_zero(missing->devices);  // The host, if it has them.
        while_busy(lock, buffer, [&] { copy(buffer, missing->range, from, device); });
        buffer.change(missing->range, [&](DeviceSet devices) { return devices | only(device); });
        range.begin = missing->range.end;
    }
}

void StorageCore::copy(BufferState& buffer, ByteRange range, int from, int to) const {
    const std::byte* source = buffer.residency().replica_on(from)->block.load(std::memory_order_acquire) + range.begin;
    std::byte* target = buffer.residency().replica_on(to)->block.load(std::memory_order_acquire) + range.begin;
    const std::size_t size_bytes = range.end - range.begin;
    const ProbedSpan span{*core, traced_copy(buffer, range, from, to)};
    if (from == 0) {
        space(to).options.copy_in(target, source, size_bytes);
    } else if (to == 0) {
        space(from).options.copy_out(target, source, size_bytes);
    } else {  // Through the worker's scratch memory, so that the host needs no room for it.
        Scratch& scratch = Frame::current->runner->scratch;
        const ScopeExit rewind{[&, mark = scratch.mark()] { scratch.rewind(mark); }};
        const std::span<std::byte> relay = scratch.take(std::min(size_bytes, relay_bytes));
        for (std::size_t done = 0; done < size_bytes; done += relay.size()) {
            const std::size_t step_bytes = std::min(relay.size(), size_bytes - done);
            space(from).options.copy_out(relay.data(), source + done, step_bytes);
            space(to).options.copy_in(target + done, relay.data(), step_bytes);
        }
    }
}

// For a signal that is raised under the lock. It is lowered again.
void StorageCore::sleep(Lock& lock, Signal& signal) {
    lock.unlock();
    try {
        core->waiting.sleep(signal, never);
    } catch (const std::exception&) {  // No thread can stand in, but the signal is listed.
        signal.sleep();
    }
    lock.lock();
    signal.lower();
}

void StorageCore::check_written(const Staging& staging) {
    if (const BufferUse* use = first_unwritten(staging)) {
        refuse_unwritten(*use);
    }
}

void StorageCore::start(Staging& staging) {
    if (core->injects_faults) [[unlikely]] {
        fail_if_hit(staging);
    }
    if (is_gpu(staging.device)) {
        if (std::exception_ptr& error = staging.operation->extras->body_error; error != nullptr) {
            std::rethrow_exception(std::exchange(error, nullptr));
        }
        return;
    }
    if (staging.reservation != nullptr || !is_in_place(staging)) {
        stage(staging);
    }
    if (checked != nullptr) [[unlikely]] {
        checked->open_views(staging, staging.uses);
    }
}

void StorageCore::stage(Staging& staging) {
    Lock lock{mutex_};
    check_written(staging);
    if (staging.reservation != nullptr && staging.reservation->request.error != nullptr) {
        std::rethrow_exception(std::exchange(staging.reservation->request.error, nullptr));
    }
    for (const BufferUse& use : staging.uses) {
        if (!use.produces) {
            take_block(lock, staging, *use.residency().replica_on(staging.device));
        }
    }
    if (has_gpus()) {
        set_overwriting(staging, true);
        for (Signal signal; !stage_off_gpus(lock, {&staging, &signal});) {
            sleep(lock, signal);
        }
    }
    for (const BufferUse& use : staging.uses) {
        if (sees_data(use)) {
            bring(lock, *use.state, range_of(use), staging.device);
        }
    }
    begin_writes(lock, staging);
}

// Only once nothing more can fail. Where this device has the version, the body is about to change it.
void StorageCore::begin_writes(Lock& lock, Staging& staging) {
    const DeviceSet here = only(staging.device);
    for (BufferUse& use : staging.uses) {
        if (use.mode != AccessMode::read && !use.produces) {
            use.state->change(range_of(use), [&](DeviceSet devices) { return (devices & here) != 0 ? here : devices; });
            use.started = true;
            if (use.state->wrapped && use.state->spread.load(std::memory_order_relaxed)) {
                forget_aliased_copies(*use.state, range_of(use));
            }
        }
    }
    for (const BufferUse& use : staging.uses) {
        if (use.produces) {
            lock.unlock();
            free_blocks(*use.state);
            lock.lock();
        }
    }
}

void StorageCore::end_writes(const Staging& staging) noexcept {
    for (const BufferUse& use : staging.uses) {
        if (is_overwritten(use)) {
            use.state->change(range_of(use), [&](DeviceSet) { return only(staging.device); });
        }
    }
}

// See Note [Wrapped memory on devices]. On a GPU the operation ends once the copies have arrived.
void StorageCore::write_back(Lock& lock, Staging& staging, std::exception_ptr& error) noexcept {
    for (const BufferUse& use : staging.uses) {
        if (!use.started || !use.state->wrapped) {
            continue;
        }
        Replica& host = use.residency().host;
        try {
            is_gpu(staging.device) ? fetch(lock, range_of(use), host, only(0), true)
                                   : bring(lock, *use.state, range_of(use), 0);
        } catch (...) {
            error = error != nullptr ? error : std::current_exception();
        }
        host.arrivals.visit(is_gpu(staging.device) ? range_of(use) : ByteRange{}, [&](ByteRange, Mark mark) {
            Issuing::await_mark(*staging.operation, mark);
            return false;
        });
    }
}

void StorageCore::allocate_output(Staging& staging, BufferUse& use, std::size_t size_bytes) {
    BufferState& buffer = *use.state;
    if (core->injects_faults) [[unlikely]] {
        fail_if_hit(staging, buffer, size_bytes);
    }
    Lock lock{mutex_};
    if (buffer.size_bytes != unknown_size) {
        throw std::logic_error{"cannot allocate " + buffer.label() + " twice in one operation"};
    }
    buffer.size_bytes = size_bytes;
    buffer.reset_copies(size_bytes, 0);
    ScopeExit undo{[&] {  // The body may try again with less.
        if (!is_gpu(staging.device)) {
            space(staging.device).budget.release(*buffer.residency().replica_on(staging.device));
        }
        buffer.size_bytes = unknown_size;
    }};
    if (is_gpu(staging.device)) {
        Issuing::keep_launch_error(*staging.operation);
        take_gpu_block_in_body(lock, staging, use);
    } else {
        take_block(lock, staging, *buffer.residency().replica_on(staging.device));
    }
    undo.dismiss();
    use.started = true;
}

void StorageCore::finish(Staging& staging, bool succeeded, std::exception_ptr& error) noexcept {
    const ScopeExit done{[&] { give_back(staging); }};
    if (is_gpu(staging.device)) {
        finish_on_gpu(staging);
        return;
    }
    const bool was_admitted = staging.operation != nullptr;
    const bool writes_back = staging.device != 0 && std::ranges::any_of(staging.uses, [](const BufferUse& use) {
                                 return use.started && use.state->wrapped;
                             });
    if (staging.reservation == nullptr && !staging.overwriting && !writes_back &&
        (succeeded ? std::ranges::none_of(staging.uses, is_overwritten) : !was_admitted)) {
        return;
    }
    Lock lock{mutex_};
    Budget& budget = space(staging.device).budget;
    if (staging.reservation != nullptr) {
        budget.forget(staging);
    }
    set_overwriting(staging, false);
    if (succeeded) {
        end_writes(staging);
    }
    if (writes_back) {
        write_back(lock, staging, error);
    }
    if (succeeded) {
        return;
    }
    for (const BufferUse& use : staging.uses) {
        if (use.residency().busy_in != generation_) {
            // A grant that came to nothing goes back, unless another operation has planned on it.
            Replica& replica = *use.residency().replica_on(staging.device);
            if (replica.users.empty() && replica.block.load(std::memory_order_relaxed) == nullptr) {
                budget.release(replica);
            }
        }
    }
}

}  // namespace rwflow::detail
