// A storage's devices, and its buffers from their making to their release.
#include "storage/buffers/storage_core.hpp"

#include <stdexcept>

#include "engine/base/scope_exit.hpp"
#include "engine/extension.hpp"
#include "storage/buffers/probed.hpp"

namespace rwflow::detail {

Space::Space(Core& core, DeviceOptions chosen, bool pooled, std::string label)
    : options{std::move(chosen)},
      pool{options.resource, {.limit_bytes = options.budget_bytes, .pooled = pooled}},
      budget{core, options.budget_bytes, std::move(label)} {}

namespace {

BufferState& as_buffer(Variable& variable) noexcept { return static_cast<BufferState&>(variable); }

constexpr VariableType buffer_type{
    [](Variable& variable) noexcept { return as_buffer(variable).storage->expect_free(as_buffer(variable)); },
    [](Variable& variable) noexcept { as_buffer(variable).storage->retire_gpu_blocks(as_buffer(variable)); },
    [](Variable& variable) noexcept { as_buffer(variable).storage->release(as_buffer(variable)); },
};

// Calls `visit(BufferState&)` for each wrap that overlaps the bytes. None is released meanwhile.
template <class Visit>
void for_each_wrap(Core& core, const Region& bytes, Visit&& visit) {
    Addresses& addresses = core.shards().addresses;
    const std::lock_guard guard{addresses.mutex};
    addresses.variables.find(bytes, RegionIndex::Which::all, [&](const RegionIndex::Entry& entry) {
        if (BufferState* other = BufferState::of(*static_cast<const Address&>(entry).variable)) {
            visit(*other);
        }
        return true;
    });
}

// The last owner of a residency returns the buffer's blocks.
void end_residency(Residency* residency) noexcept {
    BufferState& buffer = residency->buffer;
    StorageCore& storage = *buffer.storage;
    storage.free_blocks(buffer);
    residency->for_each_replica([&](Replica& replica) { &replica != &residency->host ? delete &replica : void(); });
    delete residency;
    storage.core->tracking.let_go(buffer);
    storage.lifeline.release();
}

}  // namespace

StorageCore::StorageCore(std::shared_ptr<Core> engine, const StorageOptions& options)
    : core{std::move(engine)},
      checked{core->options.checked_access ? std::make_unique<CheckedAccess>(*core, options.resource == nullptr)
                                           : nullptr},
      pooled_{options.pooled},
      may_pin_{options.resource == nullptr},
      counts_blocks_{options.resource != nullptr || options.budget_bytes != 0},
      gpu_budget_bytes_{options.gpu_budget_bytes} {
    DeviceOptions host{.resource = options.resource != nullptr ? options.resource : host_memory(),
                       .budget_bytes = options.budget_bytes};
    spaces_[0] = std::make_unique<Space>(*core, std::move(host), pooled_, "the host");
    attends_.store(has_budget(0) || checked != nullptr || core->injects_faults, std::memory_order_relaxed);
    join_forks();
    core->lifeline.acquire();
}

StorageCore::~StorageCore() {
    leave_forks();
    for_each_gpu_space([](GpuSpace& space) { delete &space; });
    delete pinned_pool_.load(std::memory_order_relaxed);
    while (spare_stagings_ != nullptr) {
        delete std::exchange(spare_stagings_, spare_stagings_->next_spare);
    }
    core->lifeline.release();
}

void StorageCore::lock_for_fork() noexcept {
    mutex_.lock();
    spares_lock_.lock();
}

void StorageCore::unlock_after_fork() noexcept {
    spares_lock_.unlock();
    mutex_.unlock();
}

void StorageCore::recover_in_child() noexcept {
    std::construct_at(&not_busy_);  // The old one may count waiters that are gone.
    ++generation_;
    reviewing_ = false;
    for (int device = 0; device < device_count(); ++device) {
        space(device).budget.recover_in_child();
    }
    for_each_gpu_space([](GpuSpace& space) { space.recover_in_child(); });
}

Device StorageCore::add_device(DeviceOptions options) {
    const std::string label = options.name.empty() ? "an unnamed device" : "device " + quote(options.name);
    if (options.resource == nullptr || !options.copy_in || !options.copy_out) {
        throw std::invalid_argument{"cannot add " + label + ": it needs a resource, copy_in and copy_out"};
    }
    auto added = std::make_unique<Space>(*core, std::move(options), pooled_, label);
    const Lock lock{mutex_};
    const int index = device_count();
    if (index == first_gpu) {
        throw std::length_error{"cannot add " + label + ": a Storage has room for 31 devices"};
    }
    spaces_[index] = std::move(added);
    device_count_.store(index + 1, std::memory_order_release);
    return Internals::handle<Device>(index);
}

int StorageCore::index_of(Device device) {
    const int index = Internals::state(device);
    if (device.is_gpu()) {
        open_gpu_space(index);
    } else if (index >= device_count()) {
        throw std::invalid_argument{"device " + std::to_string(index) + " belongs to another Storage"};
    }
    return index;
}

// The host's are the sums over its two pools, so their peaks need not have been at one time.
PoolStatistics StorageCore::statistics(int device) const {
    if (is_gpu(device)) {
        return gpu_space(device).pool.statistics();
    }
    PoolStatistics sum = space(device).pool.statistics();
    if (const Pool* pinned = device == 0 ? pinned_pool_.load(std::memory_order_acquire) : nullptr) {
        const PoolStatistics more = pinned->statistics();
        for (const auto field : {&PoolStatistics::live_bytes, &PoolStatistics::peak_live_bytes,
                                 &PoolStatistics::cached_bytes, &PoolStatistics::footprint_bytes,
                                 &PoolStatistics::peak_footprint_bytes, &PoolStatistics::high_water_bytes}) {
            sum.*field += more.*field;
        }
        sum.hits += more.hits;
        sum.misses += more.misses;
    }
    return sum;
}

void StorageCore::trim() {
    for (int device = 0; device < device_count(); ++device) {
        space(device).pool.trim();
    }
    for_each_gpu_space([](GpuSpace& space) { space.pool.trim(); });
    if (Pool* pinned = pinned_pool_.load(std::memory_order_acquire)) {
        pinned->trim();
    }
}

BufferRange StorageCore::make(std::size_t size_bytes, std::size_t alignment_bytes, std::string_view name) {
    BufferState& buffer = *core->tracking.new_variable<BufferState>(name);
    lifeline.acquire();
    buffer.owner = buffer.storage = this;
    buffer.type = &buffer_type;
    buffer.size_bytes = size_bytes;
    buffer.alignment_bytes = static_cast<std::uint32_t>(alignment_bytes);
    buffer.unsized = size_bytes == unknown_size;
    buffer.extent_bytes = std::max<std::size_t>(buffer.known_bytes(), 1);
    buffer.copies.reset(buffer.known_bytes(), size_bytes == 0 ? only(0) : 0);
    return {Internals::handle<Var>(static_cast<Variable*>(&buffer)), 0, size_bytes};
}

void StorageCore::wrap(BufferState& buffer, std::span<std::byte> memory, std::shared_ptr<void> keeper) {
    buffer.wrapped = true;
    buffer.block.store(memory.data(), std::memory_order_relaxed);
    buffer.copies.set_everywhere(only(0));
    // An empty wrap overlaps nothing, but has a keeper too.
    const Region bytes = Region::range(buffer.origin(), buffer.origin() + memory.size());
    if (bytes.empty()) {
        make_residency(buffer).keeper = std::move(keeper);
        return;
    }
    core->tracking.place(buffer, bytes, std::move(keeper));
    if (core->shards().addresses.copied.load(std::memory_order_relaxed)) {
        for_each_wrap(*core, bytes, [&](const BufferState& other) {
            if (other.spread.load(std::memory_order_relaxed)) {
                buffer.spread.store(true, std::memory_order_relaxed);
                attends_.store(true, std::memory_order_relaxed);
            }
        });
    }
}

// Note [Wrapped memory on devices]
// What an operation on a device writes to a wrap is back on the host before the operation ends. So the user's memory is
// current after any wait, and so is every other wrap of it. Those may have copies of their own, which a writer marks
// stale: therefore all wraps that overlap one with a copy count as `spread`.
void StorageCore::note_spread(BufferState& buffer) {
    attends_.store(true, std::memory_order_relaxed);
    buffer.spread.store(true, std::memory_order_relaxed);
    if (buffer.address != nullptr) {
        core->shards().addresses.copied.store(true, std::memory_order_relaxed);
        for_each_wrap(*core, buffer.extent(),
                      [](BufferState& other) { other.spread.store(true, std::memory_order_relaxed); });
    }
}

void StorageCore::forget_aliased_copies(const BufferState& buffer, ByteRange range) const noexcept {
    const Region bytes = Region::range(buffer.origin() + range.begin, buffer.origin() + range.end);
    for_each_wrap(*core, bytes, [&](BufferState& other) {
        if (&other != &buffer && other.spread.load(std::memory_order_relaxed)) {
            const Region& own = other.address->region;
            other.change({std::max(bytes.begin, own.begin) - own.begin, std::min(bytes.end, own.end) - own.begin},
                         [](DeviceSet) { return only(0); });
        }
    });
}

Residency& StorageCore::make_residency(BufferState& buffer) {
    if (buffer.more.load(std::memory_order_acquire) == nullptr) {
        const Lock lock{mutex_};
        if (buffer.more.load(std::memory_order_relaxed) == nullptr) {
            // It has no effect until it is published, so the deleter must not run before.
            const std::shared_ptr<Residency> made{
                new Residency{buffer}, [](Residency* ended) {
                    ended->buffer.more.load(std::memory_order_relaxed) == ended ? end_residency(ended) : delete ended;
                }};
            made->self = made;
            made->host.borrowed = buffer.wrapped;
            made->host.granted.store(buffer.wrapped, std::memory_order_relaxed);
            buffer.pins.fetch_add(1, std::memory_order_relaxed);
            buffer.more.store(made.get(), std::memory_order_release);
        }
    }
    return buffer.residency();
}

bool StorageCore::take_block_quickly(BufferState& buffer) {
    if (counts_blocks_ || buffer.wants_pinned || buffer.more.load(std::memory_order_relaxed) != nullptr) {
        return false;
    }
    Pool& pool = space(0).pool;
    void* const block = pool.try_allocate(buffer.size_bytes, buffer.alignment_bytes);
    buffer.block.store(static_cast<std::byte*>(block), std::memory_order_release);
    note_level(*core, pool, 0);
    return block != nullptr;
}

// Where no budget holds producers back, the engine's back-pressure does.
std::size_t StorageCore::expect_free(BufferState& buffer) noexcept {
    const auto counted = [&] { return std::min(buffer.known_bytes(), core->options.max_pending_bytes / 2); };
    if (!buffer.unsized && !has_budget(0) && !buffer.spread.load(std::memory_order_relaxed)) {
        return buffer.wrapped ? 0 : counted();
    }
    const Lock lock{mutex_};
    bool unbudgeted = false;
    if (Residency* residency = buffer.more.load(std::memory_order_relaxed)) {
        residency->for_each_replica([&](Replica& replica) {
            if (replica.gpu == nullptr) {
                Budget& budget = space(replica.device).budget;
                budget.expect_free(replica);
                unbudgeted |= !budget.limited() && !replica.borrowed;
            }
        });
    }
    return unbudgeted ? counted() : 0;
}

void StorageCore::release(BufferState& buffer) noexcept {
    if (Residency* residency = buffer.more.load(std::memory_order_acquire)) {
        retire_gpu_blocks(buffer);
        const std::shared_ptr<Residency> last = std::move(residency->self);
        return;
    }
    if (!buffer.copies.is_uniform()) {
        buffer.copies.reset(0, 0);
    }
    if (std::byte* block = buffer.block.load(std::memory_order_relaxed); block != nullptr && !buffer.wrapped) {
        Pool& pool = space(0).pool;
        pool.release(block, buffer.size_bytes, buffer.alignment_bytes);
        note_level(*core, pool, 0);
        if (reviewing_.load(std::memory_order_relaxed))
            [[unlikely]] {  // If this misses a request, the review will not.
            const Lock lock{mutex_};
            space(0).budget.note_free();
        }
    }
    lifeline.release();
}

void StorageCore::free_blocks(BufferState& buffer) noexcept {
    retire_gpu_blocks(buffer);
    // The pool first: an operation that the budget grants must find the room there.
    buffer.residency().for_each_replica([&](Replica& replica) {
        std::byte* block = replica.block.exchange(nullptr, std::memory_order_relaxed);
        if (block != nullptr && !replica.borrowed) {
            Pool& pool = replica.pool != nullptr ? *replica.pool : space(0).pool;
            pool.release(block, buffer.size_bytes, buffer.alignment_bytes);
            note_level(*core, pool, replica.device);
        }
    });
    const Lock lock{mutex_};
    buffer.residency().for_each_replica([&](Replica& replica) {
        if (replica.gpu == nullptr) {
            space(replica.device).budget.release(replica);
        }
    });
    buffer.size_bytes = unknown_size;
    buffer.reset_copies(0, 0);
}

}  // namespace rwflow::detail
