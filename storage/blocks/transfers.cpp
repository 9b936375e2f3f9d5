#include "storage/blocks/transfers.hpp"

#include <bit>

#include "engine/base/scope_exit.hpp"
#include "storage/devices/probed.hpp"

namespace rwflow::detail {
namespace {

int cuda_index(const Replica& replica) noexcept { return replica.gpu != nullptr ? replica.device - first_gpu : -1; }

ByteRange row_at(ByteRange first, Rows rows, std::size_t index) noexcept {
    return {first.begin + index * rows.pitch_bytes, first.end + index * rows.pitch_bytes};
}

// How many of the rows lack what the first does, and have it on the same devices.
Rows rows_like(const Copies::Run& first, Rows rows, DeviceSet enough, const Replica& target) noexcept {
    std::size_t count = 1;
    for (; count < rows.count && rows.pitch_bytes <= cuda::max_pitch_bytes; ++count) {
        const ByteRange row = row_at(first.range, rows, count);
        const auto run = target.buffer.residency().first_to_copy(row, enough, target);
        if (!run || run->range.begin != row.begin || run->range.end != row.end || run->devices != first.devices) {
            break;
        }
    }
    return {count, rows.pitch_bytes};
}

// Whether bytes for a GPU should pass the host without a block there.
bool goes_straight(const Residency& unit, DeviceSet holders, DeviceSet lost) noexcept {
    const DeviceSet usable = holders & ~lost;
    return (usable & (only(0) | ~not_gpus)) == 0 && (usable != 0 || holders == 0) && !unit.keeps_host_block();
}

}  // namespace

void Transfers::fetch(StorageLock& lock, const BufferUse& use, Replica& target, DeviceSet enough, bool after_writers) {
    BufferState& buffer = target.buffer;
    const ByteRange range = range_of(use);
    std::size_t done_bytes = range.begin;
    // An earlier copy may have been lost while the lock was let go, so the last search is from the start.
    const auto next_run = [&] {
        const auto later = buffer.residency().first_to_copy({done_bytes, range.end}, enough, target);
        return later || done_bytes == range.begin ? later : buffer.residency().first_to_copy(range, enough, target);
    };
    while (const auto run = next_run()) {
        done_bytes = run->range.begin;
        if (mutex_.is_busy(buffer.residency())) {
            mutex_.wait(lock);
            continue;
        }
        if (target.gpu != nullptr && goes_straight(buffer.residency(), run->devices, devices_.lost_gpus())) {
            copier_.bring(lock, buffer, run->range, target.device);
            continue;
        }
        const bool are_zeros = run->devices == 0;
        if (are_zeros && target.gpu != nullptr) {
            clear(lock, run->range, target);
            continue;
        }
        Replica& source = are_zeros ? buffer.residency().host : choose_source(buffer, run->devices);
        const bool passes_host = target.device == 0 || source.gpu == nullptr;
        if (passes_host && buffer.residency().host.block.load(std::memory_order_relaxed) == nullptr) {
            devices_.take_host_block_now(lock, buffer);
        } else if (are_zeros || (source.device != 0 && source.gpu == nullptr)) {
            copier_.bring(lock, buffer, run->range, 0);
        } else {
            transfer(lock, run->range, source, target, after_writers,
                     passes_host ? rows_like(*run, use.rows, enough, target) : Rows{});
        }
    }
}

std::optional<ByteRange> Transfers::first_straight_run(ByteRange range, const Replica& target) const noexcept {
    const Residency& unit = target.buffer.residency();
    while (const auto run = unit.first_to_copy(range, only(target.device), target)) {
        if (goes_straight(unit, run->devices, devices_.lost_gpus())) {
            return run->range;
        }
        range.begin = run->range.end;
    }
    return std::nullopt;
}

bool Transfers::would_wait(const BufferUse& use, const Replica& target) const noexcept {
    return sees_data(use) && first_straight_run(range_of(use), target);
}

void Transfers::fetch_straight(StorageLock& lock, const BufferUse& use, Replica& target) {
    for (ByteRange rest = sees_data(use) ? range_of(use) : ByteRange{};
         const auto run = first_straight_run(rest, target);) {
        if (mutex_.is_busy(use.residency())) {
            mutex_.wait(lock);
        } else {
            copier_.bring(lock, *use.state, *run, target.device);
            rest.begin = run->end;
        }
    }
}

void Transfers::transfer(StorageLock& lock, ByteRange range, Replica& source, Replica& target, bool after_writers,
                         Rows rows) {
    BufferState& buffer = source.buffer;
    // On the GPU that has the data, so that the copy is lost if that is.
    Gpu& gpu = devices_.gpu_space(source.gpu != nullptr ? source.device : target.device).gpu;
    GpuStream& stream = source.gpu == nullptr ? gpu.copies_in() : after_writers ? gpu.relays() : gpu.copies_out();
    const auto follow = [&](Mark mark) { gpu.follow(stream, mark); };
    if (target.gpu != nullptr) {
        std::ranges::for_each(target.gpu->inherited, follow);
    }
    if (source.gpu != nullptr && after_writers) {
        std::ranges::for_each(source.gpu->written, follow);
    }
    const cuda::Copy copy{target.block.load(std::memory_order_relaxed) + range.begin,
                          cuda_index(target),
                          source.block.load(std::memory_order_relaxed) + range.begin,
                          cuda_index(source),
                          range.end - range.begin,
                          rows.count,
                          rows.pitch_bytes};
    Mark mark;
    mutex_.while_busy(lock, buffer, [&] {
        Probe* probe = core_.probe.get();
        const ByteRange all{0, rows.count * copy.size_bytes};
        DeviceSpan* span =
            probe != nullptr ? probe->begin(stream, traced_copy(buffer, all, source.device, target.device)) : nullptr;
        const ScopeExit end_span{[&] { span != nullptr ? probe->end(span) : void(); }};
        mark = gpu.copy(stream, copy);
    });
    devices_.count_traffic(source.device, target.device, rows.count * copy.size_bytes);
    expect(range, rows, source, target, mark);
}

// The zeros arrive on the GPU as a copy would.
void Transfers::clear(StorageLock& lock, ByteRange range, Replica& target) {
    Gpu& gpu = devices_.gpu_space(target.device).gpu;
    for (const Mark mark : target.gpu->inherited) {
        gpu.follow(gpu.copies_in(), mark);
    }
    const cuda::Copy zeros{target.block.load(std::memory_order_relaxed) + range.begin, cuda_index(target), nullptr, -1,
                           range.end - range.begin};
    Mark mark;
    mutex_.while_busy(lock, target.buffer, [&] { mark = gpu.copy(gpu.copies_in(), zeros); });
    expect(range, {}, target, target, mark);
}

// For a copy that has just been issued.
void Transfers::expect(ByteRange range, Rows rows, Replica& source, Replica& target, Mark mark) {
    BufferState& buffer = target.buffer;
    if (!mark.settled()) {  // First, for the reason in `Issuing::await_mark`.
        list_transfer(range, rows, source, target, mark);
    } else if (mark.passed()) {
        for (std::size_t row = 0; row < rows.count; ++row) {
            buffer.change(row_at(range, rows, row), [&](DeviceSet devices) { return devices | only(target.device); });
        }
    } else {
        throw mark.stream->gpu->loss();
    }
}

bool Transfers::park_behind_copies(Parked self) {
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

// The source is the host if it has the bytes, then a GPU, then any other.
Replica& Transfers::choose_source(BufferState& buffer, DeviceSet holders) const {
    const DeviceSet usable = holders & ~devices_.lost_gpus();
    if (usable == 0) {
        const int device = std::countr_zero(holders);
        const GpuError loss = devices_.gpu_space(device).gpu.loss();
        throw GpuError{"the only current copy of " + buffer.label() + " was on " + device_label(device) +
                           ", so it must be overwritten. " + loss.what(),
                       loss.code()};
    }
    const bool from_gpu = (usable & only(0)) == 0 && (usable & ~not_gpus) != 0;
    return *buffer.residency().replica_on(std::countr_zero(from_gpu ? usable & ~not_gpus : usable));
}

void Transfers::list_transfer(ByteRange range, Rows rows, Replica& source, Replica& target, Mark mark) noexcept {
    for (Replica* replica : {&source, &target}) {
        if (replica->gpu != nullptr) {
            replica->gpu->used.add(mark);
        }
    }
    BufferState& buffer = source.buffer;
    for (std::size_t row = 0; row < rows.count; ++row) {
        target.arrivals.add(row_at(range, rows, row), mark);
    }
    range.end = row_at(range, rows, rows.count - 1).end;  // The mark tells the rows from other copies between them.
    buffer.residency().transfers.fetch_add(1, std::memory_order_relaxed);
    buffer.residency().transfers_in = mutex_.generation();
    mark.stream->gpu->watch({mark, nullptr,
                             [this, owner = buffer.residency().whole().residency().shared_from_this(),
                              segment = buffer.residency().share_if_segment(), range, &target,
                              mark] { end_transfer(range, target, mark); }});
}

void Transfers::end_transfer(ByteRange range, Replica& target, Mark mark) noexcept {
    BufferState& buffer = target.buffer;
    StorageLock lock = mutex_.take();
    target.arrivals.visit(range, [&](ByteRange part, Mark each) {
        if (each == mark && mark.passed()) {
            buffer.change(part, [&](DeviceSet devices) { return devices | only(target.device); });
        }
        return each == mark;
    });
    buffer.residency().transfers.fetch_sub(1, std::memory_order_release);  // See `is_in_place`.
    buffer.residency().for_each_replica([&](Replica& replica) {
        if (replica.gpu != nullptr && buffer.residency().host.arrivals.empty()) {
            devices_.gpu_space(replica.device).set_leaving(replica, false);
        }
    });
    for (const Mark key : {mark, buffer.residency().transfers.load(std::memory_order_relaxed) == 0 ? Mark{} : mark}) {
        while (const auto entry = buffer.residency().parked.extract(key)) {
            if (!park_behind_copies(entry.mapped())) {
                wake(core_, entry.mapped());
            }
        }
    }
    devices_.for_each_gpu_space([&](GpuSpace& space) { devices_.release_settled(lock, space); });
}

}  // namespace rwflow::detail
