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

Flight& flight_of(const Staging& staging) noexcept { return staging.operation->extras->flight; }

void count_arrived(Replica& target, ByteRange range) {
    target.arrivals.visit(range, [&](ByteRange part, Mark mark) {
        const bool arrived = mark.passed();
        if (arrived) {
            target.buffer.change(part, [&](DeviceSet devices) { return devices | only(target.device); });
        }
        return arrived;
    });
}

// Returns false if it need not wait for any copy to arrive.
bool park_behind_copies(Parked self) {
    for (const BufferUse& use : self.staging->uses) {
        std::optional<Mark> awaited;
        if (use.produces && use.residency().transfers.load(std::memory_order_relaxed) != 0) {
            awaited.emplace();
        } else if (!is_gpu(self.staging->device)) {
            use.residency().for_each_replica([&](const Replica& replica) {
                const auto first = replica.arrivals.first_in(range_of(use));
                if (first && (replica.device == 0 || use.mode != AccessMode::read)) {
                    awaited = first->mark;
                }
            });
        }
        if (awaited) {
            use.residency().parked.emplace(*awaited, self);
            return true;
        }
    }
    return false;
}

}  // namespace

std::optional<Copies::Run> Residency::first_to_copy(ByteRange range, DeviceSet devices,
                                                    const Replica& target) const noexcept {
    while (auto run = buffer.first_missing(range, devices)) {
        const auto arriving = target.arrivals.first_in(run->range);
        if (!arriving || arriving->range.begin != run->range.begin) {
            run->range.end = arriving ? arriving->range.begin : run->range.end;
            return run;
        }
        range.begin = arriving->range.end;
    }
    return std::nullopt;
}

void Residency::forget_transfers() noexcept {
    for_each_replica([](Replica& replica) { replica.arrivals.clear(); });
    transfers.store(0, std::memory_order_relaxed);
    parked.clear();
}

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
    return *buffer.residency().replica_on(std::countr_zero(from_gpu ? usable & ~not_gpus : usable));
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
        buffer.change(range, [&](DeviceSet devices) { return devices | only(target.device); });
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
    buffer.residency().transfers.fetch_add(1, std::memory_order_relaxed);
    buffer.residency().transfers_in = generation_;
    mark.stream->gpu->watch({mark, nullptr, [owner = buffer.residency().shared_from_this(), range, &target, mark] {
                                 owner->buffer.storage->end_transfer(range, target, mark);
                             }});
}

void StorageCore::end_transfer(ByteRange range, Replica& target, Mark mark) noexcept {
    BufferState& buffer = target.buffer;
    Lock lock{mutex_};
    target.arrivals.visit(range, [&](ByteRange part, Mark each) {
        if (each == mark && mark.passed()) {
            buffer.change(part, [&](DeviceSet devices) { return devices | only(target.device); });
        }
        return each == mark;
    });
    buffer.residency().transfers.fetch_sub(1, std::memory_order_release);  // See `is_in_place`.
    buffer.residency().for_each_replica([&](Replica& replica) {
        if (replica.gpu != nullptr && buffer.residency().host.arrivals.empty()) {
            gpu_space(replica.device).set_leaving(replica, false);
        }
    });
    for (const Mark key : {mark, buffer.residency().transfers.load(std::memory_order_relaxed) == 0 ? Mark{} : mark}) {
        while (const auto entry = buffer.residency().parked.extract(key)) {
            if (!park_behind_copies(entry.mapped())) {
                wake(*core, entry.mapped());
            }
        }
    }
    for_each_gpu_space([&](GpuSpace& space) { release_settled(lock, space); });
}

// Starts the copies that `target` lacks, where no device of `enough` has the bytes.
void StorageCore::fetch(Lock& lock, ByteRange range, Replica& target, DeviceSet enough, bool after_writers) {
    BufferState& buffer = target.buffer;
    while (const auto run = buffer.residency().first_to_copy(range, enough, target)) {
        if (buffer.residency().busy_in == generation_) {
            not_busy_.wait(lock);
            continue;
        }
        Replica& source = choose_source(buffer, run->devices);
        const bool passes_host = target.device == 0 || source.gpu == nullptr;
        if (passes_host && buffer.residency().host.block.load(std::memory_order_relaxed) == nullptr) {
            take_host_block_now(lock, buffer);
        } else if (source.device != 0 && source.gpu == nullptr) {
            bring(lock, buffer, run->range, 0);
        } else {
            transfer(lock, run->range, source, target, after_writers);
        }
    }
}

// Once this returns, no copy of theirs is about to be listed.
void StorageCore::wait_until_not_busy(Lock& lock, const Staging& staging) {
    not_busy_.wait(lock, [&] {
        return std::ranges::none_of(staging.uses, [&](const BufferUse& use) {
            return use.mode != AccessMode::read && use.residency().busy_in == generation_;
        });
    });
}

void StorageCore::set_overwriting(Staging& staging, bool overwriting) noexcept {
    if (std::exchange(staging.overwriting, overwriting) == overwriting) {
        return;
    }
    for (const BufferUse& use : staging.uses) {
        if (!sees_data(use) && overwriting) {
            use.residency().overwrites.push_back(&use);
        } else if (!sees_data(use)) {
            std::erase(use.residency().overwrites, &use);
        }
    }
    if (!overwriting) {
        for_each_gpu_space([](GpuSpace& space) { space.wake_if_held_up(); });
    }
}

// For an operation that is not on a GPU. Returns false if it is now parked.
bool StorageCore::stage_off_gpus(Lock& lock, Parked self) {
    const Staging& staging = *self.staging;
    for (const BufferUse& use : staging.uses) {
        if (use.residency().transfers_in != generation_) {
            use.residency().forget_transfers();
        }
    }
    const auto is_here = [](const BufferUse& use) {
        return !sees_data(use) || !use.state->first_missing(range_of(use), not_gpus);
    };
    while (true) {
        std::exception_ptr error;
        try {
            for (const BufferUse& use : staging.uses) {
                if (sees_data(use)) {
                    fetch(lock, range_of(use), use.residency().host, not_gpus, false);
                }
            }
        } catch (...) {
            error = std::current_exception();  // It must not end while its other copies are in flight.
        }
        wait_until_not_busy(lock, staging);
        if (park_behind_copies(self)) {
            return false;
        }
        if (error != nullptr) {
            std::rethrow_exception(error);
        }
        if (std::ranges::all_of(staging.uses, is_here)) {
            return true;
        }
    }
}

void StorageCore::follow_inherited(const Staging& staging, Replica& replica) noexcept {
    replica.gpu->inherited.remove_if([](Mark mark) { return mark.settled(); });
    for (const Mark mark : replica.gpu->inherited) {
        flight_of(staging).gpu->follow(*flight_of(staging).stream, mark);
    }
}

// Returns false if it is now parked. Otherwise its stream follows all that its buffers need.
bool StorageCore::stage_on_gpu(Lock& lock, Staging& staging) {
    check_written(staging);
    if (!take_gpu_blocks(lock, staging)) {
        return false;
    }
    set_overwriting(staging, true);
    wait_until_not_busy(lock, staging);
    if (park_behind_copies({&staging})) {
        set_pinned(staging, false);
        set_overwriting(staging, false);
        return false;
    }
    Flight& flight = flight_of(staging);
    for (const BufferUse& use : staging.uses) {
        if (use.produces) {
            continue;
        }
        Replica& replica = *use.residency().replica_on(staging.device);
        follow_inherited(staging, replica);
        const auto follow_arrivals = [&] {
            replica.arrivals.visit(range_of(use), [&](ByteRange, Mark mark) {
                flight.gpu->follow(*flight.stream, mark);
                if (!mark.is_on(*flight.gpu) || use.state->wrapped) {  // See `finish_on_gpu`.
                    Issuing::await_mark(*staging.operation, mark);
                }
                return false;
            });
        };
        if (sees_data(use)) {
            const ScopeExit also_on_error{follow_arrivals};
            fetch(lock, range_of(use), replica, only(staging.device), true);
        }
    }
    wait_until_not_busy(lock, staging);
    for (const BufferUse& use : staging.uses) {
        if (use.mode == AccessMode::read) {
            continue;
        }
        use.residency().for_each_replica([&](Replica& replica) {
            replica.arrivals.visit(range_of(use), [&](ByteRange part, Mark mark) {
                flight.gpu->follow(*flight.stream, mark);
                if (replica.device == staging.device) {
                    use.state->change(part, [&](DeviceSet devices) { return devices | only(staging.device); });
                }
                return true;
            });
        });
    }
    begin_writes(lock, staging);
    return true;
}

bool StorageCore::admit_on_gpu(Staging& staging) noexcept {
    Lock lock{mutex_};
    try {
        return stage_on_gpu(lock, staging);
    } catch (...) {
        staging.operation->extras->body_error = std::current_exception();  // `start` throws it.
        return true;
    }
}

void StorageCore::note_issued(Staging& staging, bool succeeded, std::exception_ptr& error) noexcept {
    Lock lock{mutex_};
    GpuSpace& space = gpu_space(staging.device);
    for (const BufferUse& use : staging.pinned ? std::span{staging.uses} : std::span<BufferUse>{}) {
        Replica* replica = use.residency().replica_on(staging.device);
        if (replica->block.load(std::memory_order_relaxed) != nullptr) {
            space.touch(*replica);
            replica->gpu->used.add(flight_of(staging).mark);
            if (use.mode != AccessMode::read) {
                replica->gpu->written.add(flight_of(staging).mark);
            }
        }
    }
    if (succeeded) {
        end_writes(staging);
    }
    write_back(lock, staging, error);
    set_pinned(staging, false);
    set_overwriting(staging, false);
    space.leave_line(staging);
    space.wake_if_held_up();
}

// The copies of wrapped memory are counted here if `end_transfer` has not come yet. Once the operation has ended, the
// user or another wrap may change those bytes, and a copy that was counted later would then seem current.
void StorageCore::finish_on_gpu(const Staging& staging) noexcept {
    for (const BufferUse& use : staging.uses) {
        // Acquire pairs with `end_transfer`, as in `is_in_place`.
        if (use.state->wrapped && use.residency().transfers.load(std::memory_order_acquire) != 0) {
            const Lock lock{mutex_};
            use.residency().for_each_replica([&](Replica& replica) { count_arrived(replica, range_of(use)); });
        }
    }
    // Relaxed: whoever retires a block later finds this operation's mark settled.
    if (GpuSpace& space = gpu_space(staging.device); space.needs_tidying()) {
        Lock lock{mutex_};
        release_settled(lock, space);
    }
}

bool StorageCore::is_lost(const BufferArgument& access) {
    const DeviceSet lost = lost_gpus();
    if (lost == 0) {
        return false;
    }
    const BufferState& buffer = static_cast<const BufferState&>(*access.buffer);
    const Lock lock{mutex_};
    ByteRange rest = buffer.range(access.slice.offset_bytes, access.slice.size_bytes);
    while (const auto run = buffer.first_missing(rest, ~lost)) {
        if (run->devices != 0) {
            return true;
        }
        rest.begin = run->range.end;
    }
    return false;
}

}  // namespace rwflow::detail
