// The worker's side of the storage: before a body, memory and copies; after it, where the new version is.
#include <bit>
#include <thread>

#include "engine/base/scope_exit.hpp"
#include "storage/buffers/probed.hpp"
#include "storage/buffers/storage_core.hpp"

namespace rwflow::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t relay_bytes = std::size_t{1} << 20;

// The usual case, which needs no lock. No other operation can take away what this one has found. A copy that has
// not been counted as arrived could make a GPU seem to have what a writer then changes.
bool is_in_place(const BufferUse& use, int device) noexcept {
    if (use.mode == AccessMode::read) {
        return (use.state->copies.everywhere() & only(device)) != 0;
    }
    return !use.produces && use.state->transfers.load(std::memory_order_acquire) == 0 &&
           use.state->copies.everywhere() == only(device);
}

bool is_in_place(const BufferTask& task) noexcept {
    return std::ranges::all_of(
        task.uses, [&](const BufferUse& use) { return use.state == nullptr || is_in_place(use, task.device); });
}

bool is_overwritten(const BufferUse& use) noexcept { return use.started && !sees_data(use); }

const BufferUse* first_unwritten(const BufferTask& task) noexcept {
    const auto found = std::ranges::find_if(task.uses, [](const BufferUse& use) {
        return use.state != nullptr && !use.produces &&
               (use.state->size_bytes == unknown_size ||
                (sees_data(use) && use.state->copies.first_missing(range_of(use), ~DeviceSet{0})));
    });
    return found != task.uses.end() ? &*found : nullptr;
}

[[noreturn]] void refuse_unwritten(const BufferUse& use) {
    const BufferState& buffer = *use.state;
    if (buffer.size_bytes == unknown_size) {
        throw Unwritten{buffer.label() + " has no size yet. Its first writer must use produce, and call allocate."};
    }
    const ByteRange missing = buffer.copies.first_missing(range_of(use), ~DeviceSet{0}).value().range;
    const std::string part =
        "bytes " + std::to_string(missing.begin) + " to " + std::to_string(missing.end - 1) + " of ";
    const bool whole = missing.end - missing.begin == buffer.size_bytes;
    throw Unwritten{(whole ? buffer.label() + " has" : part + buffer.label() + " have") +
                    " never been written. The first writer must use overwrite."};
}

}  // namespace

bool StorageCore::admit(BufferTask& task, Operation& operation) noexcept {
    task.operation = &operation;
    if (is_gpu(task.device)) {
        return admit_on_gpu(task);
    }
    if (task.ticket == nullptr && (!has_gpus() || is_in_place(task))) {
        return true;
    }
    Lock lock{mutex_};
    if (first_unwritten(task) != nullptr) {
        return true;
    }
    if (task.ticket != nullptr) {
        Request& wish = task.ticket->request;
        if (wish.state == Request::State::open) {
            wish.task = &task;
            request(wish);
        }
        if (wish.state != Request::State::granted) {
            return wish.state != Request::State::waiting;
        }
    }
    try {
        return !has_gpus() || stage_off_gpus(lock, {&task});
    } catch (...) {
        return true;  // `start` tries again, and may wait for memory.
    }
}

void StorageCore::request(Request& wish) noexcept {
    Budget& budget = space(wish.task->device).budget;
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
            space(wish.task->device).budget.withdraw(wish);  // In case no thread could stand in.
        }};
        lock.unlock();
        const ProbedSpan span{*core, trace::Event::memory_wait};
        core->waiting.sleep(signal, never);
    }
    return wish.error;
}

void StorageCore::take_block(Lock& lock, BufferTask& task, Replica& replica) {
    BufferState& buffer = replica.buffer;
    Space& memory = space(task.device);
    std::exception_ptr refusal;
    while (buffer.size_bytes != 0 && replica.block.load(std::memory_order_relaxed) == nullptr) {
        if (buffer.busy_in == generation_) {
            not_busy_.wait(lock);
        } else if (!replica.granted.load(std::memory_order_relaxed)) {
            if (const auto error = request_in_body(lock, {.task = &task, .single = &replica})) {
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
                refusal = request_in_body(lock, {.task = &task, .single = &replica, .exhausted_at = frees});
            }
        }
    }
}

void StorageCore::bring(Lock& lock, BufferState& buffer, ByteRange range, int device) {
    while (const auto missing = buffer.copies.first_missing(range, only(device))) {
        if (buffer.busy_in == generation_) {
            not_busy_.wait(lock);
            continue;
        }
        const int from = std::countr_zero(missing->devices);  // The host, if it has them.
        while_busy(lock, buffer, [&] { copy(buffer, missing->range, from, device); });
        buffer.copies.change(missing->range, [&](DeviceSet devices) { return devices | only(device); });
        range.begin = missing->range.end;
    }
}

void StorageCore::copy(BufferState& buffer, ByteRange range, int from, int to) const {
    const std::byte* source = buffer.replica_on(from)->block.load(std::memory_order_acquire) + range.begin;
    std::byte* target = buffer.replica_on(to)->block.load(std::memory_order_acquire) + range.begin;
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

void StorageCore::check_written(const BufferTask& task) {
    if (const BufferUse* use = first_unwritten(task)) {
        refuse_unwritten(*use);
    }
}

void StorageCore::start(BufferTask& task) {
    if (core->injects_faults) [[unlikely]] {
        fail_if_hit(task);
    }
    if (is_gpu(task.device)) {
        if (std::exception_ptr& error = task.operation->extras->body_error; error != nullptr) {
            std::rethrow_exception(std::exchange(error, nullptr));
        }
        return;
    }
    if (task.ticket == nullptr && is_in_place(task)) {
        return;
    }
    Lock lock{mutex_};
    check_written(task);
    if (task.ticket != nullptr && task.ticket->request.error != nullptr) {
        std::rethrow_exception(std::exchange(task.ticket->request.error, nullptr));
    }
    for (const BufferUse& use : task.uses) {
        if (use.state != nullptr && !use.produces) {
            take_block(lock, task, *use.state->replica_on(task.device));
        }
    }
    if (has_gpus()) {
        set_overwriting(task, true);
        for (Signal signal; !stage_off_gpus(lock, {&task, &signal});) {
            sleep(lock, signal);
        }
    }
    for (const BufferUse& use : task.uses) {
        if (use.state != nullptr && sees_data(use)) {
            bring(lock, *use.state, range_of(use), task.device);
        }
    }
    begin_writes(lock, task);
}

// Only once nothing more can fail. Where this device has the version, the body is about to change it.
void StorageCore::begin_writes(Lock& lock, BufferTask& task) {
    const DeviceSet here = only(task.device);
    for (BufferUse& use : task.uses) {
        if (use.state != nullptr && use.mode != AccessMode::read && !use.produces) {
            use.state->copies.change(range_of(use),
                                     [&](DeviceSet devices) { return (devices & here) != 0 ? here : devices; });
            use.started = true;
        }
    }
    for (const BufferUse& use : task.uses) {
        if (use.produces) {
            lock.unlock();
            free_blocks(*use.state);
            lock.lock();
        }
    }
}

void StorageCore::end_writes(const BufferTask& task) noexcept {
    for (const BufferUse& use : task.uses) {
        if (is_overwritten(use)) {
            use.state->copies.change(range_of(use), [&](DeviceSet) { return only(task.device); });
        }
    }
}

void StorageCore::allocate_output(BufferTask& task, BufferUse& use, std::size_t size_bytes) {
    BufferState& buffer = *use.state;
    if (core->injects_faults) [[unlikely]] {
        fail_if_hit(task, buffer, size_bytes);
    }
    Lock lock{mutex_};
    if (buffer.size_bytes != unknown_size) {
        throw std::logic_error{"cannot allocate " + buffer.label() + " twice in one operation"};
    }
    buffer.size_bytes = size_bytes;
    buffer.copies.reset(size_bytes, 0);
    ScopeExit undo{[&] {  // The body may try again with less.
        if (!is_gpu(task.device)) {
            space(task.device).budget.release(*buffer.replica_on(task.device));
        }
        buffer.size_bytes = unknown_size;
    }};
    if (is_gpu(task.device)) {
        Issuing::keep_launch_error(*task.operation);
        take_gpu_block_in_body(lock, task, use);
    } else {
        take_block(lock, task, *buffer.replica_on(task.device));
    }
    undo.dismiss();
    use.started = true;
}

void StorageCore::finish(BufferTask& task, bool succeeded) noexcept {
    if (is_gpu(task.device)) {
        finish_on_gpu(task);
        return;
    }
    const bool was_admitted = task.operation != nullptr;
    if (task.ticket == nullptr && !task.overwriting &&
        (succeeded ? std::ranges::none_of(task.uses, is_overwritten) : !was_admitted)) {
        return;
    }
    const Lock lock{mutex_};
    Budget& budget = space(task.device).budget;
    if (task.ticket != nullptr) {
        budget.forget(task);
    }
    set_overwriting(task, false);
    if (succeeded) {
        end_writes(task);
        return;
    }
    for (const BufferUse& use : task.uses) {
        if (use.state != nullptr && use.state->busy_in != generation_) {
            // A grant that came to nothing goes back, unless another operation has planned on it.
            Replica& replica = *use.state->replica_on(task.device);
            if (replica.users.empty() && replica.block.load(std::memory_order_relaxed) == nullptr) {
                budget.release(replica);
            }
        }
    }
}

}  // namespace rwflow::detail
