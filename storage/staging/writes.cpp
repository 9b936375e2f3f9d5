#include "storage/staging/writes.hpp"

#include "storage/regions/wraps.hpp"

namespace rwflow::detail {

void Writes::set_overwriting(Staging& staging, bool overwriting) noexcept {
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
        devices_.for_each_gpu_space([](GpuSpace& space) { space.wake_if_held_up(); });
    }
}

void Writes::begin_writes(StorageLock& lock, Staging& staging) {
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
            residencies_.free_blocks(*use.state);
            lock.lock();
        }
    }
}

void Writes::end_writes(const Staging& staging) noexcept {
    for (const BufferUse& use : staging.uses) {
        if (is_overwritten(use)) {
            use.state->change(range_of(use), [&](DeviceSet) { return only(staging.device); });
        }
    }
}

void Writes::write_back(StorageLock& lock, Staging& staging, std::exception_ptr& error) noexcept {
    for (const BufferUse& use : staging.uses) {
        if (!use.started || !use.state->wrapped) {
            continue;
        }
        Replica& host = use.residency().host;
        try {
            is_gpu(staging.device) ? transfers_.fetch(lock, use, host, only(0), true)
                                   : host_copies_.bring(lock, *use.state, range_of(use), 0);
        } catch (...) {
            error = error != nullptr ? error : std::current_exception();
        }
        host.arrivals.visit(is_gpu(staging.device) ? range_of(use) : ByteRange{}, [&](ByteRange, Mark mark) {
            Issuing::await_mark(*staging.operation, mark);
            return false;
        });
    }
}

}  // namespace rwflow::detail
