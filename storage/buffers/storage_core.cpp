// The pusher's side of the storage, and the end of buffers.
#include "storage/buffers/storage_core.hpp"

#include <stdexcept>

#include "engine/base/scope_exit.hpp"
#include "engine/extension.hpp"
#include "storage/buffers/probed.hpp"
#include "storage/capture/captured_buffers.hpp"

namespace rwflow::detail {

Space::Space(Core& core, DeviceOptions chosen, bool pooled, std::string label)
    : options{std::move(chosen)},
      pool{options.resource, {.limit_bytes = options.budget_bytes, .pooled = pooled}},
      budget{core, options.budget_bytes, std::move(label)} {}

/// Turns accesses to buffers into accesses to the variables of their segments.
class StorageCore::Segments final : public AccessSource {
public:
    Segments(StorageCore& storage, std::span<const BufferArgument> arguments, Ref* hold = nullptr) noexcept
        : storage_{storage}, arguments_{arguments}, hold_{hold} {}

    std::span<const Access> list(Graph& /*graph*/) override {
        std::vector<Access>& accesses = storage_.listed_;
        accesses.clear();
        for (const BufferArgument& argument : arguments_) {
            if (argument.is_buffer) {
                argument.handle->list(argument, accesses);
            }
        }
        if (hold_ != nullptr) {
            *hold_ = storage_.core->tracking.add_hold(accesses, arguments_.front().location);
        }
        for (const BufferArgument& argument : arguments_) {
            if (!argument.is_buffer) {
                accesses.push_back(argument.bare);
            }
        }
        return accesses;
    }

private:
    StorageCore& storage_;
    std::span<const BufferArgument> arguments_;
    Ref* hold_;
};

StorageCore::StorageCore(std::shared_ptr<Core> engine, const StorageOptions& options)
    : core{std::move(engine)},
      checked{core->options.checked_access ? std::make_unique<CheckedAccess>(*core, options.resource == nullptr)
                                           : nullptr},
      pooled_{options.pooled},
      may_pin_{options.resource == nullptr},
      gpu_budget_bytes_{options.gpu_budget_bytes} {
    DeviceOptions host{.resource = options.resource != nullptr ? options.resource : host_memory(),
                       .budget_bytes = options.budget_bytes};
    spaces_[0] = std::make_unique<Space>(*core, std::move(host), pooled_, "the host");
    join_forks();
}

StorageCore::~StorageCore() {
    leave_forks();
    for_each_gpu_space([](GpuSpace& space) { delete &space; });
    delete pinned_pool_.load(std::memory_order_relaxed);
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

void StorageCore::check(const BufferArgument& argument, const char* action) const {
    const auto refuse = [&](const std::string& reason) {
        throw std::invalid_argument{std::string{"cannot "} + action + ": " + reason};
    };
    if (!argument.is_buffer) {
        core->tracking.own_variable(argument.bare, action);
    } else if (argument.handle == nullptr) {
        refuse("a Buffer is empty or moved from. Get one from Storage::buffer.");
    } else if (const BufferState& buffer = *argument.handle->state; buffer.storage.get() != this) {
        refuse(buffer.label() + " belongs to another " + (buffer.storage->core != core ? "engine" : "Storage"));
    } else if (argument.produces && !buffer.unsized) {
        refuse(buffer.label() + " has a fixed size. Use overwrite, or make it with Storage::unsized.");
    }
}

void StorageCore::push(BodyRef body, BufferTask& task, std::span<const BufferArgument> arguments,
                       const PushOptions& options, Ref* hold, PushMode mode) {
    task.storage = this;
    task.checked = checked != nullptr;
    task.device = index_of(options.device);
    SourceLocation location{"unknown", 0};
    bool in_place = true;
    for (std::size_t index = arguments.size(); index-- > 0;) {
        const BufferArgument& argument = arguments[index];
        check(argument, "push");
        if (argument.is_buffer) {
            BufferState& buffer = *argument.handle->state;
            task.uses[index] = {&buffer, argument.offset_bytes, argument.size_bytes, argument.mode, argument.produces};
            location = argument.location;
            const Replica* replica = buffer.replica_on(task.device);
            in_place &= !buffer.unsized && replica != nullptr && replica->granted.load(std::memory_order_acquire);
        }
    }
    for (const BufferUse& use : task.uses) {
        if (use.produces && std::ranges::count(task.uses, use.state, &BufferUse::state) > 1) {
            throw std::invalid_argument{"cannot push: produce replaces the memory of " + use.state->label() +
                                        ", so the push cannot name it again. Produce another buffer."};
        }
    }
    if (const Capture* capture = Capture::of(*core)) [[unlikely]] {
        if (hold != nullptr) {
            Capture::refuse(*core, "read a buffer on the host");
        }
        core->tracking.check_options(options);
        CapturedBuffers::of(capture->sequence, *this).add(body, task, arguments, options, location);
        return;
    }

    // A push can fail after it has moved the closure, and with it the list of uses that undoing the plan needs.
    std::vector<BufferUse> spare_uses;
    std::optional<PushOptions> throttled;
    if (!in_place) {
        if (!is_gpu(task.device) && space(task.device).budget.limited()) {
            spare_uses.assign(task.uses.begin(), task.uses.end());
        } else if (options.held_bytes == 0) {
            throttled = options;  // So that it looks at the bytes of dropped buffers: see `expect_free`.
            throttled->held_bytes = 1;
        }
        plan(task);
    }
    BufferTask planned = task;
    planned.uses = spare_uses;
    ScopeExit undo{[&] {
        if (planned.ticket != nullptr) {
            const Lock lock{mutex_};
            space(planned.device).budget.forget(planned);
        }
    }};
    Segments segments{*this, arguments, hold};
    core->tracking.push(body, {}, throttled ? &*throttled : &options, location, mode, &segments);
    undo.dismiss();
}

void StorageCore::plan(BufferTask& task) {
    const Lock lock{mutex_};
    for (const BufferUse& use : task.uses) {
        if (use.state != nullptr && use.state->replica_on(task.device) == nullptr) {
            std::atomic<Replica*>& first = use.state->host.next;
            auto replica = std::make_unique<Replica>(*use.state, task.device);
            if (is_gpu(task.device)) {
                replica->gpu = std::make_unique<GpuReplica>();
                replica->granted.store(true, std::memory_order_relaxed);
            }
            replica->next.store(first.load(std::memory_order_relaxed), std::memory_order_relaxed);
            first.store(replica.release(), std::memory_order_release);
        }
    }
    if (!is_gpu(task.device) && space(task.device).budget.limited()) {
        space(task.device).budget.plan(task);
    }
}

bool StorageCore::wait(BufferArgument access, Deadline deadline) {
    check(access, "wait");
    access.mode = access.mode == AccessMode::read ? AccessMode::read : AccessMode::write;
    Segments segments{*this, {&access, 1}};
    return core->waiting.wait(segments, deadline);
}

std::string StorageCore::explain(const BufferArgument& access) {
    check(access, "explain");
    Segments segments{*this, {&access, 1}};
    return core->assembly->explain(&segments);
}

void StorageCore::clear_error(const BufferArgument& access) {
    check(access, "clear the error");
    Capture::refuse(*core, "clear an error");
    core->tracking.with_graph([&](Graph& graph) {
        graph.add_step(Kind::clear_error, Segments{*this, {&access, 1}}.list(graph));
    });
}

bool StorageCore::is_on(const BufferRange& range, Device device) {
    const BufferState& buffer = *range.handle->state;
    const DeviceSet wanted = only(index_of(device)) & ~lost_gpus();
    const Lock lock{mutex_};
    return buffer.size_bytes != unknown_size &&
           !buffer.copies.first_missing(buffer.range(range.offset_bytes, range.size_bytes), wanted);
}

// Where no budget holds producers back, the engine's back-pressure does: a buffer that was dropped counts as
// pending bytes until it is freed.
void StorageCore::expect_free(BufferState& buffer) noexcept {
    const Lock lock{mutex_};
    bool unbudgeted = false;
    buffer.for_each_replica([&](Replica& replica) {
        if (replica.gpu == nullptr) {
            Budget& budget = space(replica.device).budget;
            budget.expect_free(replica);
            unbudgeted |= !budget.limited() && !replica.borrowed;
        }
    });
    if (unbudgeted) {
        buffer.doomed_bytes = std::min(buffer.known_bytes(), core->options.max_pending_bytes / 2);
        buffer.doomed_in = generation_;
        core->back_pressure.add_bytes(buffer.doomed_bytes);
    }
}

void StorageCore::free_blocks(BufferState& buffer) noexcept {
    if (buffer.has_gpu_replica()) {
        retire_gpu_blocks(buffer);
    }
    // The pool first: an operation that the budget grants must find the room there.
    buffer.for_each_replica([&](Replica& replica) {
        std::byte* block = replica.block.exchange(nullptr, std::memory_order_relaxed);
        if (block != nullptr && !replica.borrowed) {
            replica.pool->release(block, buffer.size_bytes, buffer.alignment_bytes);
            note_level(*core, *replica.pool, replica.device);
        }
    });
    const Lock lock{mutex_};
    buffer.for_each_replica([&](Replica& replica) {
        if (replica.gpu == nullptr) {
            space(replica.device).budget.release(replica);
        }
    });
    buffer.size_bytes = unknown_size;
    buffer.copies.reset(0, 0);
    if (buffer.doomed_bytes != 0 && buffer.doomed_in == generation_) {
        core->back_pressure.remove_bytes(std::exchange(buffer.doomed_bytes, 0), core->executor());
    }
}

}  // namespace rwflow::detail
