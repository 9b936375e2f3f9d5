// Copies to, from and between GPUs, and what an operation does about them before its body runs.
//
// Note [Copies in flight]
// A device counts as holding a range once the copy has arrived, or a writer there has been issued. Until then the
// copy is among that replica's arrivals. An operation on a GPU makes its stream follow those; any other is parked
// until they have arrived. So no copy is made from a copy in flight, and one that is lost leaves nothing behind.
//
// The order of operations covers the copies that they start. An eviction has no operation, so a writer also
// follows every arrival in its range, and no eviction starts while what it would copy is being overwritten.
#include <bit>

#include "engine/base/scope_exit.hpp"
#include "engine/extension.hpp"
#include "storage/buffers/probed.hpp"
#include "storage/buffers/storage_core.hpp"

namespace rwflow::detail {
namespace {

int cuda_index(const Replica& replica) noexcept { return replica.gpu != nullptr ? replica.device - first_gpu : -1; }

Flight& flight_of(const BufferTask& task) noexcept { return task.operation->extras->flight; }

// Returns false if it need not wait for any copy to arrive.
bool park_behind_copies(Parked self) {
    for (const BufferUse& use : self.task->uses) {
        std::optional<Mark> awaited;
        if (use.produces && use.state->transfers.load(std::memory_order_relaxed) != 0) {
            awaited.emplace();
        } else if (use.state != nullptr && !is_gpu(self.task->device)) {
            use.state->for_each_replica([&](const Replica& replica) {
                const auto first = replica.arrivals.first_in(range_of(use));
                if (first && (replica.device == 0 || use.mode != AccessMode::read)) {
                    awaited = first->mark;
                }
            });
        }
        if (awaited) {
            use.state->parked.emplace(*awaited, self);
            return true;
        }
    }
    return false;
}

}  // namespace

DeviceSet StorageCore::lost_gpus() const noexcept {
    DeviceSet lost = 0;
    for_each_gpu_space([&](GpuSpace& space) { lost |= space.gpu.lost() ? only(first_gpu + space.gpu.info.index) : 0; });
    return lost;
}

// The host if it can, then a GPU, then any other.
Replica& StorageCore::choose_source(BufferState& buffer, DeviceSet holders) const {
    const DeviceSet usable = holders & ~lost_gpus();
    if (usable == 0) {
        const int device = std::countr_zero(holders);
        const GpuError loss = gpu_space(device).gpu.loss();
        throw GpuError{"the only current copy of " + buffer.label() + " was on " + device_label(device) +
                           ", so it must be overwritten. " + loss.what(),
                       loss.code()};
    }
    const bool from_gpu = (usable & only(0)) == 0 && (usable & ~not_gpus) != 0;
    return *buffer.replica_on(std::countr_zero(from_gpu ? usable & ~not_gpus : usable));
}

// The buffer is not busy. `after_writers`: the source's last writer may still be in flight.
void StorageCore::transfer(Lock& lock, ByteRange range, Replica& source, Replica& target, bool after_writers) {
    BufferState& buffer = source.buffer;
    // On the GPU that has the data, so that the copy is lost if that is.
    Gpu& gpu = gpu_space(source.gpu != nullptr ? source.device : target.device).gpu;
    GpuStream& stream = source.gpu == nullptr ? gpu.copies_in() : after_writers ? gpu.relays() : gpu.copies_out();
    const auto follow = [&](Mark mark) { gpu.follow(stream, mark); };
    if (target.gpu != nullptr) {
        std::ranges::for_each(target.gpu->inherited, follow);
    }
    if (source.gpu != nullptr && after_writers) {
        std::ranges::for_each(source.gpu->written, follow);
    }
    const cuda::Copy copy{target.block.load(std::memory_order_relaxed) + range.begin, cuda_index(target),
                          source.block.load(std::memory_order_relaxed) + range.begin, cuda_index(source),
                          range.end - range.begin};
    Mark mark;
    while_busy(lock, buffer, [&] {
        Probe* probe = core->probe.get();
        DeviceSpan* span =
            probe != nullptr ? probe->begin(stream, traced_copy(buffer, range, source.device, target.device)) : nullptr;
        const ScopeExit end_span{[&] { span != nullptr ? probe->end(span) : void(); }};
        mark = gpu.copy(stream, copy);
    });
    if (mark.passed()) {
        buffer.copies.change(range, [&](DeviceSet devices) { return devices | only(target.device); });
    } else if (mark.settled()) {
        throw gpu.loss();
    } else {
        list_transfer(range, source, target, mark);
    }
}

void StorageCore::list_transfer(ByteRange range, Replica& source, Replica& target, Mark mark) noexcept {
    for (Replica* replica : {&source, &target}) {
        if (replica->gpu != nullptr) {
            replica->gpu->used.add(mark);
        }
    }
    BufferState& buffer = source.buffer;
    target.arrivals.add(range, mark);
    buffer.transfers.fetch_add(1, std::memory_order_relaxed);
    buffer.transfers_in = generation_;
    mark.stream->gpu->watch({mark, nullptr, [owner = buffer.shared_from_this(), range, &target, mark] {
                                 owner->storage->end_transfer(range, target, mark);
                             }});
}

void StorageCore::end_transfer(ByteRange range, Replica& target, Mark mark) noexcept {
    BufferState& buffer = target.buffer;
    Lock lock{mutex_};
    target.arrivals.visit(range, [&](ByteRange part, Mark each) {
        if (each == mark && mark.passed()) {
            buffer.copies.change(part, [&](DeviceSet devices) { return devices | only(target.device); });
        }
        return each == mark;
    });
    buffer.transfers.fetch_sub(1, std::memory_order_release);  // See `is_in_place`.
    buffer.for_each_replica([&](Replica& replica) {
        if (replica.gpu != nullptr && buffer.host.arrivals.empty()) {
            gpu_space(replica.device).set_leaving(replica, false);
        }
    });
    for (const Mark key : {mark, buffer.transfers.load(std::memory_order_relaxed) == 0 ? Mark{} : mark}) {
        while (const auto entry = buffer.parked.extract(key)) {
            if (!park_behind_copies(entry.mapped())) {
                wake(*core, entry.mapped());
            }
        }
    }
    for_each_gpu_space([&](GpuSpace& space) { release_settled(lock, space); });
}

// Starts the copies that `target` lacks, where no device of `enough` has the bytes.
void StorageCore::fetch(Lock& lock, ByteRange range, Replica& target, DeviceSet enough) {
    BufferState& buffer = target.buffer;
    while (const auto run = buffer.first_to_copy(range, enough, target)) {
        if (buffer.busy_in == generation_) {
            not_busy_.wait(lock);
            continue;
        }
        Replica& source = choose_source(buffer, run->devices);
        const bool passes_host = target.device == 0 || source.gpu == nullptr;
        if (passes_host && buffer.host.block.load(std::memory_order_relaxed) == nullptr) {
            take_host_block_now(lock, buffer);
        } else if (source.device != 0 && source.gpu == nullptr) {
            bring(lock, buffer, run->range, 0);
        } else {
            transfer(lock, run->range, source, target, target.gpu != nullptr);
        }
    }
}

// Once this returns, no copy of theirs is about to be listed.
void StorageCore::wait_until_not_busy(Lock& lock, const BufferTask& task) {
    not_busy_.wait(lock, [&] {
        return std::ranges::none_of(task.uses, [&](const BufferUse& use) {
            return use.state != nullptr && use.mode != AccessMode::read && use.state->busy_in == generation_;
        });
    });
}

void StorageCore::set_overwriting(BufferTask& task, bool overwriting) noexcept {
    if (std::exchange(task.overwriting, overwriting) == overwriting) {
        return;
    }
    for (const BufferUse& use : task.uses) {
        if (use.state != nullptr && !sees_data(use) && overwriting) {
            use.state->overwrites.push_back(&use);
        } else if (use.state != nullptr && !sees_data(use)) {
            std::erase(use.state->overwrites, &use);
        }
    }
    if (!overwriting) {
        for_each_gpu_space([](GpuSpace& space) { space.wake_if_held_up(); });
    }
}

// For an operation that is not on a GPU. Returns false if it is now parked.
bool StorageCore::stage_off_gpus(Lock& lock, Parked self) {
    const BufferTask& task = *self.task;
    for (const BufferUse& use : task.uses) {
        if (use.state != nullptr && use.state->transfers_in != generation_) {
            use.state->forget_transfers();
        }
    }
    const auto is_here = [](const BufferUse& use) {
        return use.state == nullptr || !sees_data(use) || !use.state->copies.first_missing(range_of(use), not_gpus);
    };
    while (true) {
        std::exception_ptr error;
        try {
            for (const BufferUse& use : task.uses) {
                if (use.state != nullptr && sees_data(use)) {
                    fetch(lock, range_of(use), use.state->host, not_gpus);
                }
            }
        } catch (...) {
            error = std::current_exception();  // It must not end while its other copies are in flight.
        }
        wait_until_not_busy(lock, task);
        if (park_behind_copies(self)) {
            return false;
        }
        if (error != nullptr) {
            std::rethrow_exception(error);
        }
        if (std::ranges::all_of(task.uses, is_here)) {
            return true;
        }
    }
}

void StorageCore::follow_inherited(const BufferTask& task, Replica& replica) noexcept {
    replica.gpu->inherited.remove_if([](Mark mark) { return mark.settled(); });
    for (const Mark mark : replica.gpu->inherited) {
        flight_of(task).gpu->follow(*flight_of(task).stream, mark);
    }
}

// Returns false if it is now parked. Otherwise its stream follows all that its buffers need.
bool StorageCore::stage_on_gpu(Lock& lock, BufferTask& task) {
    check_written(task);
    if (!take_gpu_blocks(lock, task)) {
        return false;
    }
    set_overwriting(task, true);
    wait_until_not_busy(lock, task);
    if (park_behind_copies({&task})) {
        set_pinned(task, false);
        set_overwriting(task, false);
        return false;
    }
    Flight& flight = flight_of(task);
    for (const BufferUse& use : task.uses) {
        if (use.state == nullptr || use.produces) {
            continue;
        }
        Replica& replica = *use.state->replica_on(task.device);
        follow_inherited(task, replica);
        const auto follow_arrivals = [&] {
            replica.arrivals.visit(range_of(use), [&](ByteRange, Mark mark) {
                flight.gpu->follow(*flight.stream, mark);
                if (!mark.is_on(*flight.gpu)) {
                    Issuing::await_mark(*task.operation, mark);
                }
                return false;
            });
        };
        if (sees_data(use)) {
            const ScopeExit also_on_error{follow_arrivals};
            fetch(lock, range_of(use), replica, only(task.device));
        }
    }
    wait_until_not_busy(lock, task);
    for (const BufferUse& use : task.uses) {
        if (use.state == nullptr || use.mode == AccessMode::read) {
            continue;
        }
        use.state->for_each_replica([&](Replica& replica) {
            replica.arrivals.visit(range_of(use), [&](ByteRange part, Mark mark) {
                flight.gpu->follow(*flight.stream, mark);
                if (replica.device == task.device) {
                    use.state->copies.change(part, [&](DeviceSet devices) { return devices | only(task.device); });
                }
                return true;
            });
        });
    }
    begin_writes(lock, task);
    return true;
}

bool StorageCore::admit_on_gpu(BufferTask& task) noexcept {
    Lock lock{mutex_};
    try {
        return stage_on_gpu(lock, task);
    } catch (...) {
        task.operation->extras->body_error = std::current_exception();  // `start` throws it.
        return true;
    }
}

void StorageCore::note_issued(BufferTask& task, bool succeeded) noexcept {
    const Lock lock{mutex_};
    GpuSpace& space = gpu_space(task.device);
    for (const BufferUse& use : task.pinned ? task.uses : std::span<BufferUse>{}) {
        Replica* replica = use.state != nullptr ? use.state->replica_on(task.device) : nullptr;
        if (replica != nullptr && replica->block.load(std::memory_order_relaxed) != nullptr) {
            space.touch(*replica);
            replica->gpu->used.add(flight_of(task).mark);
            if (use.mode != AccessMode::read) {
                replica->gpu->written.add(flight_of(task).mark);
            }
        }
    }
    if (succeeded) {
        end_writes(task);
    }
    set_pinned(task, false);
    set_overwriting(task, false);
    space.leave_line(task);
    space.wake_if_held_up();
}

void StorageCore::finish_on_gpu(const BufferTask& task) noexcept {
    // Relaxed: whoever retires a block later finds this operation's mark settled.
    if (GpuSpace& space = gpu_space(task.device); space.needs_tidying()) {
        Lock lock{mutex_};
        release_settled(lock, space);
    }
}

bool StorageCore::is_lost(const BufferArgument& access) {
    const DeviceSet lost = lost_gpus();
    if (lost == 0) {
        return false;
    }
    const BufferState& buffer = *access.handle->state;
    const Lock lock{mutex_};
    ByteRange rest = buffer.range(access.offset_bytes, access.size_bytes);
    while (const auto run = buffer.copies.first_missing(rest, ~lost)) {
        if (run->devices != 0) {
            return true;
        }
        rest.begin = run->range.end;
    }
    return false;
}

}  // namespace rwflow::detail
