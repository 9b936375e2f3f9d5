// The part of `Tracking` that makes variables and ends them. See Note [Life of a variable].
#include "engine/base/scope_exit.hpp"
#include "engine/graph/internals.hpp"
#include "engine/run/core.hpp"

namespace rwflow::detail {

void Tracking::keep_core() noexcept { core_.lifeline.acquire(); }

void Tracking::tell_probe_of(const Variable& variable) noexcept { core_.probe->made(variable); }

// See Note [Addresses].
void Tracking::place(Variable& variable, const Region& bytes, std::shared_ptr<void> keeper) {
    using Which = RegionIndex::Which;
    Addresses& addresses = shards_.addresses;
    Address& address = *(variable.address = std::make_unique<Address>(bytes, std::move(keeper)));
    if (core_.probe != nullptr) [[unlikely]] {
        const Edit edit{*this};
        core_.probe->placed(variable);
    }
    const auto list_if_alone = [&] {
        if (addresses.variables.find(bytes, Which::all, [](const RegionIndex::Entry&) { return false; })) {
            addresses.variables.insert(address, true);
            address.variable = &variable;
        }
        return address.variable != nullptr;
    };
    if (const std::lock_guard guard{addresses.mutex}; list_if_alone()) {
        return;
    }
    const Edit edit{*this};
    const std::lock_guard guard{addresses.mutex};
    if (list_if_alone()) {
        return;
    }
    std::vector<Address*> alone;
    addresses.variables.collect(bytes, Which::flagged, alone);
    for (Address* other : alone) {
        edit.graph().alias(*other->variable);
        RegionIndex::set_flag(*other, false);
    }
    edit.graph().alias(variable);
    addresses.variables.insert(address, false);
    address.variable = &variable;
}

Var Tracking::variable_at(const Region& bytes, std::string_view name) {
    Variable* known = nullptr;
    {
        const std::lock_guard guard{shards_.addresses.mutex};
        shards_.addresses.variables.find_equal(
            bytes, [&, left = tuning::equal_regions_tried](const RegionIndex::Entry& entry) mutable {
                Variable& variable = *static_cast<const Address&>(entry).variable;
                std::uint32_t handles = variable.type == nullptr ? variable.handles.load(std::memory_order_relaxed) : 0;
                while (handles != 0 &&
                       !variable.handles.compare_exchange_weak(handles, handles + 1, std::memory_order_relaxed)) {
                }
                known = handles != 0 ? &variable : nullptr;
                return known == nullptr && --left != 0;
            });
    }
    if (known != nullptr) {
        return Internals::handle<Var>(known);
    }
    Variable* variable = new_variable(name);
    Var made = Internals::handle<Var>(variable);
    place(*variable, bytes, nullptr);
    return made;
}

// Only variables that have been asked are watched, or each push would pay for every wrap of its bytes.
std::uint64_t Tracking::writers_pushed(Variable& variable) {
    Edit edit{*this, shards_.home_of(variable)};
    if (variable.address == nullptr) {
        edit.cover(std::array{Internals::access(variable)}, false);
        return variable.writers_pushed;
    }
    edit.widen();
    Address& address = *variable.address;
    if (address.watch == nullptr) {
        auto watch = std::make_unique<AliasWatch>(address.elements, variable);
        shards_.addresses.watches.insert(*watch);
        address.watch = std::move(watch);
    }
    return variable.writers_pushed + address.watch->writers_pushed;
}

void Tracking::drop(Variable& variable) noexcept {
    // A layer keeps the core for its variables, until their release. This call may need it for longer.
    bool keeps_core = variable.type == nullptr;
    const auto keep = [&] { std::exchange(keeps_core, true) ? void() : keep_core(); };
    const ScopeExit let_the_core_go{[&, &core = core_] { keeps_core ? core.lifeline.release() : void(); }};
    if (is_probed_ && variable.type != nullptr) [[unlikely]] {
        core_.probe->dropped(variable);
    }
    const std::size_t bytes = variable.type != nullptr ? variable.type->dropped(variable) : 0;
    const Release release{variable.type, &shards_[variable.birthplace].variables, 0, variable.address != nullptr};
    try {
        Edit edit{*this, shards_.home_of(variable)};
        if (release.has_address) [[unlikely]] {
            edit.widen();
            core_.probe != nullptr ? core_.probe->displaced(variable) : void();
            if (const std::unique_ptr<AliasWatch> watch = std::move(variable.address->watch)) {
                shards_.addresses.watches.erase(*watch);
            }
        }
        edit.cover(std::array{Internals::access(variable)}, release.type != nullptr);
        Graph& graph = edit.graph();
        if (Operation* step = graph.begin_drop(variable)) {
            step->release.type = release.type;
            step->release.store = release.store;
            step->release.pending_bytes = core_.back_pressure.count_drop(graph.index, bytes);
            step->release.has_address = release.has_address;
            const Frame* dropper = release.type != nullptr && release.type->runs_user_code ? Frame::of(core_) : nullptr;
            graph.finish_drop(*step, dropper != nullptr ? dropper->operation.origin : 0);
            graph.has_ready_steps() ? keep() : void();
            return;
        }
        keep();
    } catch (const std::bad_alloc&) {
        core_.log.write(LogLevel::error, "out of memory: a variable that was dropped cannot be freed");
        return;
    }
    release_variable(variable, release);
    release.store->let_go(variable);
}

void Tracking::release_variable(Variable& variable, const Release& release) noexcept {
    std::shared_ptr<void> keeper;  // It goes last, since the bytes may then be reused.
    if (release.has_address) [[unlikely]] {
        unlist(*variable.address);
        keeper = std::move(variable.address->keeper);
    } else if (core_.failures.any_poison()) [[unlikely]] {
        core_.failures.forget(variable);
    }
    if (release.type != nullptr) {
        release.type->release(variable);
    }
    if (release.pending_bytes != 0) {
        core_.back_pressure.recount(release.pending_bytes, 0, core_.executor());
    }
}

void Tracking::unlist(Address& address) noexcept {
    PoisonMap::Removed removed;
    Addresses& addresses = shards_.addresses;
    const std::lock_guard guard{addresses.mutex};
    if (std::exchange(address.variable, nullptr) != nullptr) {
        addresses.variables.erase(address);
        if (core_.failures.any_poison()) {
            core_.failures.forget(address.region, addresses.variables, removed);
        }
    }
}

void Tracking::let_go(Variable& variable) noexcept { shards_[variable.birthplace].variables.let_go(variable); }

}  // namespace rwflow::detail
