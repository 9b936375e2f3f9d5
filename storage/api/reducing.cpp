// A push with reductions: the body and its folds. See Note [A reduction is two operations].
#include <cstring>
#include <memory_resource>
#include <stdexcept>

#include "storage/api/pushing.hpp"
#include "storage/core/lifetime.hpp"
#include "storage/regions/accesses.hpp"

namespace rwflow::detail {
namespace {

// Smaller identities, like small closures, are bounded well enough by the limit on operations.
constexpr std::size_t counted_identity_bytes = 1024;

RingSlot& as_slot(PartialValue* slot) noexcept { return *static_cast<RingSlot*>(slot); }

Access turn_of(PartialValue* slot, AccessMode mode) noexcept {
    return Internals::access(*Internals::state(as_slot(slot).turn), mode);
}

template <class Open>
auto& elements_of(Open& reduction) noexcept {
    return reduction.home != nullptr ? as_slot(reduction.home).elements : reduction.elements;
}

Access partial_of(const OpenReduction& reduction, AccessMode mode) noexcept {
    return reduction.identity.empty()
               ? turn_of(reduction.home, mode)
               : Internals::access(BufferState::of(elements_of(reduction)), mode, nullptr, AccessTag::of_buffer);
}

void check_target(const OpenReduction& reduction, const BufferState& target, Device device) {
    if (reduction.identity.empty() && device.is_gpu()) {
        throw std::invalid_argument{"cannot reduce into " + target.label() +
                                    " on a GPU: the partial result of an object is on the host. Reduce into a buffer, "
                                    "or push to the CPU."};
    }
    if (!reduction.identity.empty() && target.unsized) {
        throw std::invalid_argument{"cannot reduce into " + target.label() +
                                    ": its writers decide its size. Reduce into an Object, or into a buffer from "
                                    "Storage::zeros."};
    }
}

RingKey ring_key(const OpenReduction& reduction, const Access& target) noexcept {
    const BufferState& buffer = *accessed_buffer(target);
    const Region bytes = Internals::part(target) != nullptr ? *Internals::part(target) : buffer.extent();
    return {.space = buffer.address != nullptr ? 0 : buffer.id,
            .begin = bytes.begin,
            .end = bytes.end,
            .partial_bytes = reduction.partial_bytes,
            .alignment_bytes = buffer.alignment_bytes};
}

// Sets the elements of a partial result for a body on a device, whose memory the CPU may not touch.
struct FillOnHost {
    void operator()(Context& context) const {
        BodyData data{context, {}};
        const std::span<std::byte> bytes = data.bytes(0);
        for (std::size_t done = 0; done < bytes.size();) {
            const std::span<const std::byte> source =
                done == 0 ? std::span<const std::byte>{identity} : bytes.first(done);
            const std::size_t step = std::min(source.size(), bytes.size() - done);
            std::memcpy(bytes.data() + done, source.data(), step);
            done += step;
        }
        data.succeed();
    }

    std::vector<std::byte> identity;
};

// The operations of one push, in order. Their accesses lie in one list, which must not move.
class JointPushes {
public:
    JointPushes(std::size_t body_accesses, std::size_t reductions) {
        accesses_.reserve(body_accesses + 5 * reductions);
        pushes_.reserve(1 + 2 * reductions);
    }

    std::pmr::monotonic_buffer_resource& memory() noexcept { return memory_; }
    std::pmr::polymorphic_allocator<> allocator() noexcept { return &memory_; }

    void add(const Access& access) { accesses_.push_back(access); }
    void add_order(const OpenReduction& reduction, AccessMode mode) {
        if (reduction.order != nullptr) {
            add(turn_of(reduction.order, mode));
        }
    }
    /// The operation has the accesses that were added since the last one.
    void end_operation(BodyRef body, const PushOptions* options) {
        pushes_.push_back({body, std::span{accesses_}.subspan(std::exchange(taken_, accesses_.size())), options});
    }

    void push(StorageCore& storage, const SourceLocation& location) {
        if (Capture::of(*storage.core) == nullptr) {
            storage.planner.push_together(pushes_, accesses_, location);
            return;
        }
        for (const JointPush& each : pushes_) {
            push_or_capture(storage, each.body, each.accesses, each.options, location);
        }
    }

private:
    std::array<std::byte, 4096> room_;  // NOLINT(*-member-init)
    std::pmr::monotonic_buffer_resource memory_{room_.data(), room_.size()};
    std::pmr::vector<Access> accesses_{&memory_};
    std::pmr::vector<JointPush> pushes_{&memory_};
    std::size_t taken_ = 0;
};

// For an operation on the host that serves the user's, and is named after it.
PushOptions options_beside(const PushOptions* options, std::string_view role,
                           std::pmr::polymorphic_allocator<> memory) {
    if (options == nullptr) {
        return {.name = role};
    }
    if (constexpr std::string_view link = " of "; !options->name.empty()) {
        char* const name = memory.allocate_object<char>(role.size() + link.size() + options->name.size());
        const char* const end =
            std::ranges::copy(options->name, std::ranges::copy(link, std::ranges::copy(role, name).out).out).out;
        role = {name, end};
    }
    return {.name = role, .priority = options->priority, .group = options->group, .location = options->location};
}

}  // namespace

Tickets ReducingPush::open(OpenReduction& reduction, PushList& list) {
    const Device device = options_ != nullptr ? options_->device : Device{};
    Region region;
    const Access target = resolve(storage_, reduction.target, region, "reduce");
    const BufferState& buffer = *accessed_buffer(target);
    check_target(reduction, buffer, device);
    const int device_index = device != Device{} ? storage_.devices.index_of(device) : 0;

    RingKey key = ring_key(reduction, target);
    OpenReduction** last = &first_;
    for (; *last != nullptr; last = &(*last)->next) {
        RingKey other = as_slot((*last)->order != nullptr ? (*last)->order : (*last)->home).ring.key;
        other.forks = 0;
        key.repeat += other == key ? 1 : 0;
    }

    const bool is_object = reduction.identity.empty();
    const Capture* const capture = Capture::of(*storage_.core);
    Tickets tickets;
    (is_object && capture == nullptr ? tickets.home : tickets.order) = storage_.partial_rings.take(key);
    // Under a budget, each launch makes a new buffer instead, as it does for any temporary.
    if (capture != nullptr &&
        (is_object || !(storage_.devices.has_budget(0) || storage_.devices.has_budget(device_index)))) {
        key.capture = reinterpret_cast<std::uintptr_t>(&capture->sequence);
        tickets.home = storage_.partial_rings.take(key);
    }
    reduction.home = tickets.home.slot();
    reduction.order = tickets.order.slot();

    if (!is_object) {
        if (BufferRange& kept = elements_of(reduction); !kept.handle) {
            const CapturePause pause;  // This handle is not the user's.
            kept = make_buffer(storage_, reduction.partial_bytes, buffer.alignment_bytes, partial_name);
        }
        reduction.body_fills = device_index == 0;
    }
    list.add(partial_of(reduction, reduction.body_fills ? AccessMode::overwrite : AccessMode::write));
    list.location = list.location.line == 0 ? reduction.target.location : list.location;
    *last = &reduction;
    ++count_;
    return tickets;
}

void ReducingPush::push_listed(BodyRef body, PushList& list, const PushOptions* options) {
    JointPushes pushes{list.accesses.size(), count_};
    resolve_list(storage_, list, pushes.memory());
    if (options != nullptr) {
        storage_.planner.check_device(list.accesses, options->device);
    }

    std::pmr::vector<FillOnHost> fills{pushes.allocator()};
    std::optional<PushOptions> fill_options;
    std::size_t held_bytes = 0;
    for (const OpenReduction* each = first_; each != nullptr; each = each->next) {
        held_bytes += each->held_bytes;
        if (!each->body_fills) {
            if (!fill_options) {
                fills.reserve(count_);
                // Without the group, so that a cancellation names the user's operation.
                fill_options.emplace(options_beside(options, "start", pushes.allocator())).group = {};
            }
            fills.push_back({{each->identity.begin(), each->identity.end()}});
            pushes.add(partial_of(*each, AccessMode::overwrite));
            pushes.add_order(*each, AccessMode::overwrite);
            pushes.end_operation(refer_to<false>(std::move(fills.back())), &*fill_options);
        }
    }

    for (const Access& access : list.accesses) {
        pushes.add(access);
    }
    for (const OpenReduction* each = first_; each != nullptr; each = each->next) {
        if (each->body_fills) {
            pushes.add_order(*each, AccessMode::overwrite);
        }
    }
    std::optional<PushOptions> holding_options;
    if (held_bytes > counted_identity_bytes) {
        PushOptions& holding = holding_options.emplace(options != nullptr ? *options : PushOptions{});
        holding.held_bytes += std::min(held_bytes, SIZE_MAX - holding.held_bytes);
    }
    pushes.end_operation(body, holding_options ? &*holding_options : options);

    const PushOptions fold_options = options_beside(options, "fold", pushes.allocator());
    for (const OpenReduction* each = first_; each != nullptr; each = each->next) {
        pushes.add(resolve(storage_, each->target, *pushes.allocator().new_object<Region>(), "reduce"));
        pushes.add(partial_of(*each, AccessMode::read));
        pushes.add_order(*each, AccessMode::read);
        pushes.end_operation(each->fold, &fold_options);
    }
    pushes.push(storage_, list.location);
}

}  // namespace rwflow::detail
