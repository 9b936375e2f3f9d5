#include "storage/blocks/host_copies.hpp"

#include <bit>
#include <cstring>
#include <vector>

#include "engine/base/scope_exit.hpp"
#include "storage/devices/probed.hpp"

namespace rwflow::detail {
namespace {

constexpr std::size_t relay_bytes = std::size_t{1} << 20;

}  // namespace

void HostCopies::bring(StorageLock& lock, BufferState& buffer, ByteRange range, int device) {
    while (const auto missing = buffer.first_missing(range, only(device))) {
        if (mutex_.is_busy(buffer.residency())) {
            mutex_.wait(lock);
            continue;
        }
        const int from = std::countr_zero(missing->devices);  // The host, if it has them.
        mutex_.while_busy(lock, buffer, [&] {
            missing->devices != 0 ? copy(buffer, missing->range, from, device) : zero(buffer, missing->range, device);
        });
        buffer.change(missing->range, [&](DeviceSet devices) { return devices | only(device); });
        range.begin = missing->range.end;
    }
}

void HostCopies::zero(BufferState& buffer, ByteRange range, int device) const {
    std::byte* const block = buffer.residency().replica_on(device)->block.load(std::memory_order_acquire);
    if (device == 0) {
        std::memset(block + range.begin, 0, range.end - range.begin);
        return;
    }
    const std::vector<std::byte> zeros(std::min(range.end - range.begin, relay_bytes));
    for (std::size_t at = range.begin; at < range.end; at += zeros.size()) {
        devices_.space(device).options.copy_in(block + at, zeros.data(), std::min(zeros.size(), range.end - at));
    }
}

void HostCopies::copy(BufferState& buffer, ByteRange range, int from, int to) const {
    const std::byte* source = buffer.residency().replica_on(from)->block.load(std::memory_order_acquire) + range.begin;
    std::byte* target = buffer.residency().replica_on(to)->block.load(std::memory_order_acquire) + range.begin;
    const std::size_t size_bytes = range.end - range.begin;
    const ProbedSpan span{core_, traced_copy(buffer, range, from, to)};
    if (from == 0) {
        devices_.space(to).options.copy_in(target, source, size_bytes);
    } else if (to == 0) {
        devices_.space(from).options.copy_out(target, source, size_bytes);
    } else {  // Through the worker's scratch memory, so that the host needs no room for it.
        Scratch& scratch = Frame::current->runner->scratch;
        const ScopeExit rewind{[&, mark = scratch.mark()] { scratch.rewind(mark); }};
        const std::span<std::byte> relay = scratch.take(std::min(size_bytes, relay_bytes));
        for (std::size_t done = 0; done < size_bytes; done += relay.size()) {
            const std::size_t step_bytes = std::min(relay.size(), size_bytes - done);
            devices_.space(from).options.copy_out(relay.data(), source + done, step_bytes);
            devices_.space(to).options.copy_in(target + done, relay.data(), step_bytes);
        }
    }
}

}  // namespace rwflow::detail
