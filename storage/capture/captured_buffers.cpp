#include "storage/capture/captured_buffers.hpp"

#include "storage/capture/temporaries.hpp"
#include "storage/core/lifetime.hpp"
#include "storage/regions/wraps.hpp"

namespace rwflow::detail {

// Nothing tells a local vector's memory from that of an older one, unless an older wrap has it.
void check_unowned_wrap(Core& core, std::span<const std::byte> memory, std::string_view name) {
    const Capture* capture = Capture::here();
    if (capture == nullptr || capture->sequence.core.get() != &core || memory.empty() ||
        capture->sequence.outlives_function(memory.data())) {
        return;
    }
    const auto start = reinterpret_cast<std::uintptr_t>(memory.data());
    if (!lies_in_a_wrap(core, Region::range(start, start + memory.size()))) {
        capture->fail("wrap " + (name.empty() ? "memory" : quote(name)) + " without an owner",
                      "the memory may belong to a local variable, which is gone before the first launch. Wrap it "
                      "before the capture, give wrap its owner, or use Storage::buffer.");
    }
}

CapturedBuffers& CapturedBuffers::of(Sequence& sequence, StorageCore& storage) {
    for (const auto& [key, layer] : sequence.layers) {
        if (key == &storage) {
            return static_cast<CapturedBuffers&>(*layer);
        }
    }
    auto& added = sequence.layers.emplace_back(&storage, std::make_unique<CapturedBuffers>(sequence, storage));
    return static_cast<CapturedBuffers&>(*added.second);
}

CapturedBuffers* CapturedBuffers::in_progress(StorageCore& storage) {
    const Capture* capture = Capture::here();
    return capture != nullptr && capture->sequence.core == storage.core ? &of(capture->sequence, storage) : nullptr;
}

CapturedBuffers::CapturedBuffers(Sequence& sequence, StorageCore& storage) : sequence_{sequence}, storage_{storage} {
    storage_.lifeline.acquire();
}

void CapturedBuffers::add(BodyRef body, std::span<const Access> accesses, const PushOptions* options,
                          SourceLocation location) {
    const PushOptions given = options != nullptr ? *options : PushOptions{};
    storage_.core->tracking.check_options(given);
    Planner::check_writable(accesses);
    for (const Access& access : accesses) {
        const Variable& variable = *Internals::variable(access);
        if (access.mode() != AccessMode::read && unrepeatable_.contains(variable.id)) {
            Capture::here()->fail("make and then change " + static_cast<const BufferState&>(variable).label(),
                                  "each launch would go on from what the last one left in it. To start anew each "
                                  "time, make it with submit. To go on, make it before the capture.");
        }
    }
    sequence_.add(body, accesses, given, location).layer = this;
}

void CapturedBuffers::end_capture(Sequence& sequence, ReplayStatistics& statistics) {
    plan_temporaries(sequence, storage_, *this, statistics);
}

// A budget, and a file, plan for each operation at its push. A CUDA graph cannot follow a buffer whose size changes,
// nor call a body that uses an object, and its bodies would not see each other's writes through two wraps of the same
// memory.
bool CapturedBuffers::can_join(const Captured& operation) const noexcept {
    const int device = Internals::state(operation.options.device);
    const auto stays_out_of_graphs = [&](Use use) {
        const BufferState* buffer = BufferState::of(use.variable());
        return buffer != nullptr &&
               (buffer->unsized || buffer->is_object || storage_.devices.is_too_large_for_gpu(*buffer, device) ||
                storage_.core->tracking.with_graph([&](Graph&) { return buffer->shape == Variable::Shape::aliased; }));
    };
    const auto is_file = [](Use use) {
        const BufferState* buffer = BufferState::of(use.variable());
        return buffer != nullptr && buffer->is_file;
    };
    return std::ranges::none_of(operation.arguments, is_file) && storage_.checked == nullptr &&
           !storage_.devices.has_budget(device) && operation.renewals.empty() &&
           (!is_gpu(device) || std::ranges::none_of(operation.arguments, stays_out_of_graphs));
}

Var CapturedBuffers::make_stand_in(Variable& original) {
    const BufferState& model = *BufferState::of(original);  // No operation takes it as a buffer, so it never changes.
    BufferRange made = make_buffer(storage_, model.size_bytes, model.alignment_bytes, model.name);
    BufferState::of(made).wants_pinned = model.wants_pinned;
    return std::move(made.handle);
}

void CapturedBuffers::push(BodyRef body, std::span<const Access> accesses, const PushOptions& options,
                           SourceLocation location) {
    storage_.planner.check_device(accesses, options.device);
    storage_.planner.push(body, accesses, &options, location, PushMode::replayed, nullptr);
}

std::vector<const void*> CapturedBuffers::find_blocks(Context& context) const {
    const BodyData data{context, {}};
    std::vector<const void*> blocks;
    for (std::size_t index = 0; index < data.arguments().size(); ++index) {
        blocks.push_back(data.bytes(index).data());
    }
    return blocks;
}

}  // namespace rwflow::detail
