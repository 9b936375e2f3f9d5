// Blocks on a GPU: taking them, making room by moving idle buffers to the host, and giving them back.
#include "engine/base/scope_exit.hpp"
#include "storage/buffers/probed.hpp"
#include "storage/buffers/storage_core.hpp"
#include "storage/pool/gpu_resources.hpp"

namespace rwflow::detail {
namespace {

bool lacks_block(const Replica& replica) noexcept {
    return replica.buffer.known_bytes() != 0 && replica.block.load(std::memory_order_relaxed) == nullptr;
}

// Whether it holds bytes in the range that only GPUs have.
bool is_dirty(const Replica& replica, ByteRange rest) noexcept {
    while (const auto run = replica.buffer.first_missing(rest, not_gpus)) {
        if ((run->devices & only(replica.device)) != 0) {
            return true;
        }
        rest.begin = run->range.end;
    }
    return false;
}

// Whether evicting it would copy bytes that an operation elsewhere is overwriting.
bool is_being_replaced(const Replica& replica) noexcept {
    return std::ranges::any_of(replica.buffer.residency().overwrites,
                               [&](const BufferUse* use) { return is_dirty(replica, range_of(*use)); });
}

// Such bytes are kept only in case that operation fails. Returns whether there were any.
bool forget_replaced_bytes(const GpuSpace& space) {
    bool any = false;
    for (Replica* replica = space.least_recent(); replica != nullptr; replica = replica->gpu->newer) {
        for (const BufferUse* use : replica->buffer.residency().overwrites) {
            if (replica->gpu->pins == 0 && use->started && is_dirty(*replica, range_of(*use))) {
                replica->buffer.change(range_of(*use),
                                       [&](DeviceSet devices) { return devices & ~only(replica->device); });
                any = true;
            }
        }
    }
    return any;
}

// Publishes a lazily made object, or drops it for the one that another thread has made.
template <class T>
T& publish(std::atomic<T*>& slot, std::unique_ptr<T> made) noexcept {
    T* first = nullptr;
    return slot.compare_exchange_strong(first, made.get(), std::memory_order_acq_rel) ? *made.release() : *first;
}

}  // namespace

void StorageCore::open_gpu_space(int device) {
    if ((gpus_.load(std::memory_order_acquire) & only(device)) == 0) {
        Gpu& gpu = core->gpus.open(device);
        publish(gpu_spaces_[gpu.info.index], std::make_unique<GpuSpace>(*core, gpu, gpu_budget_bytes_, pooled_));
        gpus_.fetch_or(only(device), std::memory_order_release);
    }
}

// Without the lock.
std::byte* StorageCore::allocate_off_gpu(Replica& replica) {
    BufferState& buffer = replica.buffer;
    Pool* pool = &space(replica.device).pool;
    if (replica.device == 0 && may_pin_ && (buffer.wants_pinned || buffer.residency().has_gpu_replica()) &&
        core->gpus.any() != nullptr) {
        pool = pinned_pool_.load(std::memory_order_acquire);
        if (pool == nullptr) {
            const PoolOptions options{.limit_bytes = space(0).options.budget_bytes, .pooled = pooled_};
            pool = &publish(pinned_pool_, std::make_unique<Pool>(pinned_memory(core->gpus), options));
        }
    }
    replica.pool = pool;
    void* block = pool->try_allocate(buffer.size_bytes, buffer.alignment_bytes);
    note_level(*core, *pool, replica.device);
    return static_cast<std::byte*>(block);
}

void StorageCore::take_host_block_now(Lock& lock, BufferState& buffer) {
    Budget& budget = space(0).budget;
    if (budget.grant_now(buffer.residency().host)) {
        std::byte* block = nullptr;
        while_busy(lock, buffer, [&] { block = allocate_off_gpu(buffer.residency().host); });
        buffer.residency().host.block.store(block, std::memory_order_release);
    }
    if (buffer.residency().host.block.load(std::memory_order_relaxed) == nullptr) {
        throw budget.refusal_of(buffer.residency().host);
    }
}

void StorageCore::reserve_host_block(BufferState& buffer) {
    make_residency(buffer);
    Lock lock{mutex_};
    if (!space(0).budget.has_room_to_spare(buffer.residency().host)) {
        throw space(0).budget.refusal_of(buffer.residency().host);
    }
    take_host_block_now(lock, buffer);
}

void StorageCore::lend(const BufferRange& owner, std::size_t offset_bytes, BufferState& borrower) {
    make_residency(borrower);
    auto keeper = std::make_shared<Var>(owner.handle);
    const Lock lock{mutex_};
    if (Replica& host = borrower.residency().host;
        host.users.empty() && !host.granted.load(std::memory_order_relaxed)) {
        host.borrowed = true;
        host.block.store(BufferState::of(owner).block.load(std::memory_order_relaxed) + offset_bytes,
                         std::memory_order_release);
        host.granted.store(true, std::memory_order_release);
        borrower.residency().keeper = std::move(keeper);
    }
}

void StorageCore::set_pinned(Staging& staging, bool pinned) noexcept {
    if (std::exchange(staging.pinned, pinned) == pinned) {
        return;
    }
    for (const BufferUse& use : staging.uses) {
        use.residency().replica_on(staging.device)->gpu->pins += pinned ? 1 : -1;
    }
}

// Returns with its buffers pinned, or false if it is now parked.
bool StorageCore::take_gpu_blocks(Lock& lock, Staging& staging) {
    GpuSpace& space = gpu_space(staging.device);
    set_pinned(staging, true);
    // One that will allocate in its body starts only when nobody waits, or bodies and their pins would pile up.
    const auto wants_room = [&](const BufferUse& use) {
        return (use.produces ? space.has_line() : lacks_block(*use.residency().replica_on(staging.device)));
    };
    bool done = std::ranges::none_of(staging.uses, wants_room);
    if (!done && space.enter_line({&staging})) {
        done = std::ranges::all_of(
            staging.uses, [&](const BufferUse& use) { return use.produces || take_gpu_block(lock, staging, use); });
    }
    done ? space.leave_line(staging) : set_pinned(staging, false);
    return done;
}

void StorageCore::take_gpu_block_in_body(Lock& lock, Staging& staging, const BufferUse& use) {
    GpuSpace& space = gpu_space(staging.device);
    Signal signal;
    const ScopeExit leave{[&] { space.leave_line(staging); }};
    while (!space.enter_line({&staging, &signal}) || !take_gpu_block(lock, staging, use)) {
        sleep(lock, signal);
    }
    follow_inherited(staging, *use.residency().replica_on(staging.device));
}

// Returns false if the operation now sleeps in the line.
bool StorageCore::take_gpu_block(Lock& lock, Staging& staging, const BufferUse& use) {
    GpuSpace& space = gpu_space(staging.device);
    BufferState& buffer = *use.state;
    Replica& replica = *buffer.residency().replica_on(staging.device);
    // The stream that touches it first. A copy must not wait for kernels that it has nothing to do with.
    const GpuStream* stream =
        use.mode == AccessMode::overwrite ? staging.operation->extras->flight.stream : &space.gpu.copies_in();
    while (lacks_block(replica)) {
        if (buffer.residency().busy_in == generation_) {
            not_busy_.wait(lock);
            continue;
        }
        if (space.reuse(replica, stream)) {
            break;
        }
        if (release_settled(lock, space)) {
            continue;
        }
        const std::uint64_t changes = space.changes();
        void* block = nullptr;
        while_busy(lock, buffer, [&] {
            block = space.pool.try_allocate(buffer.size_bytes, GpuSpace::alignment_of(buffer));
            note_level(*core, space.pool, replica.device);
        });
        if (block != nullptr) {
            space.install(replica, static_cast<std::byte*>(block), {});
        } else if (!space.reuse(replica, nullptr) && space.changes() == changes && !make_room(lock, staging, buffer)) {
            return false;
        }
    }
    return true;
}

// Returns true if it is worth trying again, and false if the operation now sleeps in the line.
bool StorageCore::make_room(Lock& lock, Staging& staging, const BufferState& wanted) {
    GpuSpace& space = gpu_space(staging.device);
    if (wanted.size_bytes > (space.limit_bytes != 0 ? space.limit_bytes : space.gpu.info.memory_bytes)) {
        throw space.refusal(wanted, "It is larger than all the room that there is: use smaller buffers.");
    }
    const std::uint64_t own = ++mark_;
    for (const BufferUse& use : staging.uses) {
        use.residency().replica_on(staging.device)->mark = own;
    }
    bool acted = false;
    bool busy = false;
    bool held_up = false;
    bool host_is_full = false;
    for (Replica* next = space.least_recent(); next != nullptr && space.coming_bytes() < wanted.size_bytes;) {
        Replica& replica = *std::exchange(next, next->gpu->newer);
        BufferState& buffer = replica.buffer;
        if (replica.mark == own || replica.gpu->leaving || replica.gpu->pins != 0) {
            held_up |= replica.mark != own && !replica.gpu->leaving;
        } else if (buffer.residency().busy_in == generation_) {
            busy = true;
        } else if (!is_dirty(replica, {0, buffer.size_bytes})) {
            buffer.change({0, buffer.size_bytes}, [&](DeviceSet all) { return all & ~only(replica.device); });
            space.retire(replica);
            acted = true;
        } else if (buffer.wrapped) {
            continue;  // Its memory may be gone: the user owes it to us only while operations are pending.
        } else if (lacks_block(buffer.residency().host) &&
                   !this->space(0).budget.has_room_to_spare(buffer.residency().host)) {
            held_up = host_is_full = true;
        } else if (!is_being_replaced(replica) && evict(lock, replica)) {
            next = space.least_recent();
            acted = true;
        } else {
            held_up = true;
        }
    }
    if (busy && !acted) {
        not_busy_.wait(lock);
    }
    if (acted || busy) {
        return true;
    }
    const bool stuck = space.coming_bytes() == 0;
    if (stuck && held_up) {
        start_reviews();
    }
    if ((!stuck || held_up) && space.sleep(staging, stuck)) {
        return false;
    }
    if (forget_replaced_bytes(space)) {
        return true;
    }
    throw space.refusal(wanted, host_is_full ? "The host's budget has no room for them: raise budget_bytes."
                                : held_up    ? "Operations that do not go on keep those in place."
                                             : "None of those can move to the host: give the operation less at once.");
}

// Starts to copy what only GPUs have of it. Returns false, with the lock held throughout, if it is being destroyed.
bool StorageCore::evict(Lock& lock, Replica& replica) {
    BufferState& buffer = replica.buffer;
    std::shared_ptr<Residency> owner = buffer.residency().weak_from_this().lock();
    if (owner == nullptr) {
        return false;
    }
    const ScopeExit let_go{[&] {  // Its destructor takes the lock.
        lock.unlock();
        owner.reset();
        lock.lock();
    }};
    if (buffer.residency().host.block.load(std::memory_order_relaxed) == nullptr) {
        take_host_block_now(lock, buffer);
    }
    for (ByteRange rest{0, buffer.size_bytes}; !is_being_replaced(replica);) {
        const auto run = buffer.residency().first_to_copy(rest, not_gpus, buffer.residency().host);
        if (!run) {
            break;
        }
        if ((run->devices & only(replica.device)) != 0) {
            transfer(lock, run->range, replica, buffer.residency().host, true);
        }
        rest.begin = run->range.end;
    }
    gpu_space(replica.device).set_leaving(replica, !buffer.residency().host.arrivals.empty());
    return true;
}

// Returns whether there were any, and so whether it has let go of the lock.
bool StorageCore::release_settled(Lock& lock, GpuSpace& space) const noexcept {
    const std::vector<RetiredBlock> settled = space.take_settled();
    if (settled.empty()) {
        return false;
    }
    lock.unlock();
    std::size_t size_bytes = 0;
    for (const RetiredBlock& block : settled) {
        space.pool.release(block.start, block.size_bytes, block.alignment_bytes);
        size_bytes += block.size_bytes;
    }
    note_level(*core, space.pool, first_gpu + space.gpu.info.index);
    lock.lock();
    space.note_released(size_bytes);
    return true;
}

void StorageCore::retire_gpu_blocks(BufferState& buffer) noexcept {
    if (buffer.more.load(std::memory_order_acquire) == nullptr || !buffer.residency().has_gpu_replica()) {
        return;
    }
    Lock lock{mutex_};
    if (buffer.residency().busy_in == generation_) {
        return;  // It is being evicted. That keeps it alive, and its destructor comes here again.
    }
    buffer.residency().for_each_replica([&](Replica& replica) {
        if (replica.gpu != nullptr) {
            gpu_space(replica.device).retire(replica);
        }
    });
    for_each_gpu_space([&](GpuSpace& space) { release_settled(lock, space); });
}

}  // namespace rwflow::detail
