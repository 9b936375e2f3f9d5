#include "storage/staging/object_store.hpp"

#include <string_view>

namespace rwflow::detail {
namespace {

// So many results can be dropped before the first has told its size.
constexpr std::size_t most_unknown_results = 64;

// The objects that this thread has yet to destroy, while it is in the destructor of one.
struct Endings {
    ObjectHead* waiting = nullptr;
    bool in_progress = false;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Endings endings;

BufferState& state_of(const ObjectHead& object) noexcept { return static_cast<BufferState&>(*object.variable); }

// Objects share no cache line.
std::size_t block_alignment_bytes(const ObjectType& type) noexcept {
    return std::max(type.alignment_bytes, cache_line_bytes);
}

std::size_t value_offset_bytes(const ObjectType& type) noexcept {
    return (sizeof(ObjectHead) + type.alignment_bytes - 1) & ~(type.alignment_bytes - 1);
}

std::size_t hash_of_value(ObjectHead& object) noexcept {
    return std::hash<std::string_view>{}({static_cast<const char*>(object.room()), object.type->size_bytes});
}

std::string lack_of_value(const ObjectHead& object) {
    return state_of(object).label() + " has no value: its submit has not succeeded, or a fork has cut off a writer";
}

}  // namespace

void ObjectHead::note_value() noexcept {
    has_value = true;
    awaits_launch = false;
    if (type->owned_bytes == nullptr) {
        state_of(*this).copies.set_everywhere(only(0));
    }
}

void ObjectHead::clear() noexcept {
    state_of(*this).copies.set_everywhere(0);
    if (std::exchange(has_value, false) && type->destroy != nullptr) {
        type->destroy(room());
    }
}

void ObjectHead::construct_default() {
    if (type->construct == nullptr) {
        throw Unwritten{lack_of_value(*this) + ". Its type has no default constructor, so make a new object."};
    }
    type->construct(room());
    note_value();
}

constinit const VariableType ObjectStore::variable_type{
    [](Variable& variable) noexcept {
        ObjectHead& object = head_of(static_cast<BufferState&>(variable));
        return object.store->note_drop(object);
    },
    [](Variable& /*variable*/) noexcept {},
    [](Variable& variable) noexcept { release(head_of(static_cast<BufferState&>(variable))); },
    true,
    [](Variable& variable) noexcept {  // A value that may be half changed is neither used nor destroyed.
        if (ObjectHead& object = head_of(static_cast<BufferState&>(variable)); !object.type->is_bytes) {
            object.has_value = false;
            object.clear();
        }
    },
};

ObjectStore::ObjectStore(Core& core, StorageMutex& mutex, Devices& devices, Lifeline& lifeline, bool pooled)
    : core_{core},
      mutex_{mutex},
      devices_{devices},
      lifeline_{lifeline},
      pool_{host_memory(), {.pooled = pooled}},
      result_bytes_{core.options.max_pending_bytes / most_unknown_results} {}

void ObjectStore::add(BufferState& state, const ObjectType& type) {
    const std::size_t offset_bytes = value_offset_bytes(type);
    void* const block = pool_.allocate(offset_bytes + type.size_bytes, block_alignment_bytes(type));
    std::byte* const room = static_cast<std::byte*>(block) + offset_bytes;
    ::new (room - sizeof(ObjectHead)) ObjectHead{&type, this, &state};
    state.block.store(room, std::memory_order_relaxed);
    state.is_object = true;
    state.type = &variable_type;
}

void ObjectStore::admit(ObjectHead& object) {
    std::size_t owned_bytes = 0;
    if (object.type->owned_bytes != nullptr && object.has_value) {
        owned_bytes = object.type->owned_bytes(object.room());
        const StorageLock lock = mutex_.take();
        count(object, owned_bytes);
    } else if (object.type->owned_bytes != nullptr) {
        owned_bytes = result_bytes_.load(std::memory_order_relaxed);
    }
    core_.tracking.wait_for_room(std::max(owned_bytes, object.type->size_bytes));
}

// Writers take turns, so this one may read without the lock what only they change.
void ObjectStore::note_write(ObjectHead& object) noexcept {
    if (object.type->owned_bytes == nullptr) {
        return;
    }
    const std::size_t bytes = object.has_value ? object.type->owned_bytes(object.room()) : 0;
    if (object.has_told && bytes == object.owned_bytes) {
        return;
    }
    const StorageLock lock = mutex_.take();
    if (!object.has_told && object.has_value) {  // A large result is forgotten slowly, as a large output is.
        const std::size_t recent =
            std::exchange(has_seen_result_, true) ? result_bytes_.load(std::memory_order_relaxed) : 0;
        result_bytes_.store(std::max(bytes, recent - recent / 8), std::memory_order_relaxed);
    }
    count(object, bytes);
}

// This and the next need the storage's lock.
void ObjectStore::count(ObjectHead& object, std::size_t owned_bytes) noexcept {
    object.has_told = true;
    Budget& budget = devices_.space(0).budget;
    if (object.variable != nullptr) {
        budget.list_object(state_of(object), owned_bytes);
    }
    budget.recount_objects(std::exchange(object.owned_bytes, owned_bytes), owned_bytes);
    if (object.is_dropped) {
        count_pending(object);
    }
}

void ObjectStore::count_pending(ObjectHead& object) noexcept {
    const std::size_t expected = object.has_told ? object.owned_bytes : result_bytes_.load(std::memory_order_relaxed);
    const std::size_t bytes = std::min(expected, core_.options.max_pending_bytes);
    core_.back_pressure.recount(std::exchange(object.pending_bytes, bytes), bytes, core_.executor());
}

std::size_t ObjectStore::note_drop(ObjectHead& object) noexcept {
    if (object.type->owned_bytes != nullptr) {
        const StorageLock lock = mutex_.take();
        object.is_dropped = true;
        count_pending(object);
    }
    return std::min(object.type->size_bytes, core_.options.max_pending_bytes);
}

// An object that a destructor drops ends after that destructor, so a chain of any length takes no more stack than one.
void ObjectStore::release(ObjectHead& object) noexcept {
    if (Budget& budget = object.store->devices_.space(0).budget; object.owned_bytes != 0 && budget.limited()) {
        const StorageLock lock = object.store->mutex_.take();
        budget.list_object(state_of(object), 0);
    }
    object.variable = nullptr;
    object.next_to_end = std::exchange(endings.waiting, &object);
    if (std::exchange(endings.in_progress, true)) {
        return;
    }
    while (ObjectHead* next = endings.waiting) {
        endings.waiting = next->next_to_end;
        next->store->end(*next);
    }
    endings.in_progress = false;
}

void ObjectStore::end(ObjectHead& object) noexcept {
    const ObjectType& type = *object.type;
    if (object.has_value && type.destroy != nullptr) {
        type.destroy(object.room());
    }
    if (type.owned_bytes != nullptr) {
        const StorageLock lock = mutex_.take();
        count(object, 0);
    }
    const std::size_t offset_bytes = value_offset_bytes(type);
    pool_.release(static_cast<std::byte*>(object.room()) - offset_bytes, offset_bytes + type.size_bytes,
                  block_alignment_bytes(type));
    lifeline_.release();
}

void ObjectStore::check_written(std::span<const Use> uses) {
    for (const Use use : uses) {
        if (const ObjectHead* object = use.mode() != AccessMode::overwrite ? object_of(use) : nullptr;
            object != nullptr && !object->has_value) {
            throw Unwritten{object->awaits_launch
                                ? state_of(*object).label() +
                                      " has no value yet: its submit was captured. Launch the replay first."
                                : lack_of_value(*object) + ". Overwrite it, or make a new object."};
        }
    }
}

void ObjectStore::note_writes(std::span<const Use> uses) noexcept {
    for (const Use use : uses) {
        if (ObjectHead* object = use.writes() ? object_of(use) : nullptr) {
            object->store->note_write(*object);
        }
    }
}

void ObjectStore::hash_reads(std::span<const Use> uses, Hashes& hashes) {
    for (const Use use : uses) {
        if (ObjectHead* object = use.writes() ? nullptr : object_of(use); object != nullptr && object->type->is_bytes) {
            hashes.emplace_back(object, hash_of_value(*object));
        }
    }
}

void ObjectStore::compare(Hashes& hashes, std::exception_ptr& error) noexcept {
    for (const auto& [object, hash] : hashes) {
        if (hash_of_value(*object) != hash) {
            error = std::make_exception_ptr(
                BadAccess{state_of(*object).label() +
                          " changed while it was declared as read. This operation wrote to it, or other code that ran "
                          "meanwhile. Declare it with write."});
        }
    }
    hashes.clear();
}

}  // namespace rwflow::detail
