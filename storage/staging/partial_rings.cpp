#include "storage/staging/partial_rings.hpp"

#include "engine/base/scope_exit.hpp"

namespace rwflow::detail {
namespace {

// The manual promises four. The rest is for what a `combine` makes, and for blocks that are on their way to the pool.
constexpr std::size_t slots_per_worker = 3;

}  // namespace

// Relaxed: the slot's other ticket keeps the ring.
Ticket Ticket::share(PartialValue& slot) noexcept {
    static_cast<RingSlot&>(slot).ring.tickets.fetch_add(1, std::memory_order_relaxed);
    return Ticket{slot};
}

void Ticket::release() noexcept {
    PartialRing& ring = static_cast<RingSlot*>(slot_)->ring;
    ring.owner->release(ring);
}

PartialRing& PartialRings::open(const RingKey& key) {
    auto found = open_.lower_bound(key);
    if (found != open_.end() && found->first == key) {
        return found->second;
    }
    if (spare_.empty()) {
        found = open_.try_emplace(found, key);
    } else {
        Rings::node_type node = spare_.extract(spare_.begin());
        node.key() = key;
        found = open_.insert(found, std::move(node));
    }
    found->second.owner = this;
    found->second.key = key;
    storage_.acquire();
    return found->second;
}

Ticket PartialRings::take(RingKey key) {
    std::unique_lock guard{mutex_};
    key.forks = forks_;
    PartialRing& ring = open(key);
    ring.tickets.fetch_add(1, std::memory_order_relaxed);
    ScopeExit undo{[&] {
        guard.unlock();
        release(ring);
    }};
    const std::size_t index = ring.taken % (slots_per_worker * static_cast<std::size_t>(core_.workers()));
    if (index == ring.taken) {
        const CapturePause pause;  // These handles are not the user's.
        RingSlot& fresh = index == ring.slots.size() ? ring.slots.emplace_back(ring) : ring.slots[index];
        fresh.turn = Internals::handle<Var>(core_.tracking.new_variable(partial_name));
    }
    ++ring.taken;
    undo.dismiss();
    return Ticket{ring.slots[index]};
}

// Release and acquire: whoever closes the ring sees what the other holders have done to its values.
void PartialRings::release(PartialRing& ring) noexcept {
    for (std::size_t tickets = ring.tickets.load(std::memory_order_relaxed); tickets != 1;) {
        if (ring.tickets.compare_exchange_weak(tickets, tickets - 1, std::memory_order_release,
                                               std::memory_order_relaxed)) {
            return;
        }
    }
    std::unique_lock guard{mutex_};
    if (ring.tickets.fetch_sub(1, std::memory_order_acq_rel) == 1) {
        Rings::node_type node = open_.extract(ring.key);
        guard.unlock();
        close(std::move(node));
        storage_.release();
    }
}

// Without the lock, since a value's destructor is the user's code.
void PartialRings::close(Rings::node_type node) noexcept {
    const CapturePause pause;
    PartialRing& ring = node.mapped();
    const std::size_t used = std::min(std::exchange(ring.taken, 0), ring.slots.size());
    for (std::size_t index = 0; index < used; ++index) {
        RingSlot& slot = ring.slots[index];
        slot.clear();
        slot.turn = {};
        slot.elements = {};
    }
    const std::lock_guard guard{mutex_};
    if (spare_.size() < core_.expected_backlog()) {
        node.key() = {};
        spare_.insert(spare_.begin(), std::move(node));
    }
}

}  // namespace rwflow::detail
