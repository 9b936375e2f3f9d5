#include "storage/capture/captured_buffers.hpp"

#include <map>

#include "engine/capture/cuda_graph.hpp"
#include "engine/extension.hpp"
#include "storage/capture/temporaries.hpp"

namespace rwflow::detail {
namespace {

/// A closure with a task of its own, around `body(Context&, BufferTask&)`.
template <class Body>
class WithTask {
public:
    WithTask(Body body, std::size_t accesses) : uses_(accesses), body_{std::move(body)} {}

    BufferTask& task() noexcept {
        task_.uses = uses_;
        return task_;
    }
    bool rwflow_admit(Operation& operation) noexcept { return admit_task(task(), operation); }
    void rwflow_issued(bool succeeded) noexcept { note_task_issued(task(), succeeded); }
    void rwflow_finish(bool succeeded) noexcept {
        finish_task(task(), succeeded);
        body_.finish();
    }
    void operator()(Context& context) { body_(context, task()); }

private:
    BufferTask task_;
    std::vector<BufferUse> uses_;
    Body body_;
};

struct OneOperation {
    void operator()(Context& context, BufferTask& task) const {
        in_closure->stand_in = &task;
        repeat(context);
    }
    static void finish() noexcept {}

    Repeat repeat;
    BufferTask* in_closure;
};

struct WholeGraph {
    void operator()(Context& context, BufferTask& task) const {
        start_task(task);
        std::vector<const void*> blocks;
        for (const BufferUse& use : task.uses) {
            blocks.push_back(use.state != nullptr ? bytes_of(task, use).data() : nullptr);
        }
        graph->issue(context, launch, blocks);
    }
    void finish() const noexcept { graph->count_writers(); }

    std::shared_ptr<CudaGraph> graph;
    std::uint64_t launch;
};

}  // namespace

CapturedBuffers& CapturedBuffers::of(Sequence& sequence, StorageCore& storage) {
    for (const auto& [key, layer] : sequence.layers) {
        if (key == &storage) {
            return static_cast<CapturedBuffers&>(*layer);
        }
    }
    auto& added = sequence.layers.emplace_back(&storage, std::make_unique<CapturedBuffers>(sequence, storage));
    return static_cast<CapturedBuffers&>(*added.second);
}

CapturedBuffers::CapturedBuffers(Sequence& sequence, StorageCore& storage)
    : sequence_{sequence}, storage_{storage.shared_from_this()} {}

void CapturedBuffers::add(BodyRef body, const BufferTask& task, std::span<const BufferArgument> arguments,
                          const PushOptions& options, SourceLocation location) {
    const std::size_t index = records_.size();
    Record& record = records_.emplace_back();  // One without an operation is never looked at.
    record.arguments.assign(arguments.begin(), arguments.end());
    record.uses.assign(task.uses.begin(), task.uses.end());
    record.task = task;
    record.task.uses = record.uses;
    std::vector<Access> bare;
    bool writes = false;
    for (std::size_t place = 0; place < arguments.size(); ++place) {
        BufferArgument& argument = record.arguments[place];
        if (!argument.is_buffer) {
            bare.push_back(argument.bare);
            continue;
        }
        handles_.try_emplace(argument.handle, argument.handle->shared_from_this());
        writes |= argument.mode != AccessMode::read;
        if (argument.mode == AccessMode::commute) {
            argument.mode = record.uses[place].mode = AccessMode::write;
        }
    }
    const auto task_offset_bytes = reinterpret_cast<const std::byte*>(&task) - static_cast<std::byte*>(body.source);
    Captured& operation = sequence_.add(body, bare, options, location);
    operation.layer = this;
    operation.index_in_layer = index;
    operation.writes |= writes;
    record.operation = &operation;
    record.in_closure =
        std::launder(reinterpret_cast<BufferTask*>(static_cast<std::byte*>(operation.closure) + task_offset_bytes));
}

void CapturedBuffers::end_capture(Sequence& sequence, ReplayStatistics& statistics) {
    if (storage_->checked == nullptr) {  // Its windows need whole blocks.
        plan_temporaries(sequence, *storage_, records_, handles_, statistics);
    }
}

void CapturedBuffers::list(const Captured& operation, std::vector<Access>& accesses) const {
    for (const BufferArgument& argument : records_[operation.index_in_layer].arguments) {
        if (argument.is_buffer) {
            argument.handle->list(argument, accesses);
        }
    }
}

std::size_t CapturedBuffers::stamp() const noexcept {
    std::size_t segments = 0;
    for (const auto& [handle, owner] : handles_) {
        segments += handle->segments.size();
    }
    return segments;
}

// A budget plans for each operation at its push. A CUDA graph cannot follow a buffer whose size changes.
bool CapturedBuffers::can_join(const Captured& operation) const noexcept {
    const Record& record = records_[operation.index_in_layer];
    const auto unsized = [](const BufferUse& use) { return use.state != nullptr && use.state->unsized; };
    return storage_->checked == nullptr && !storage_->has_budget(record.task.device) &&
           (!is_gpu(record.task.device) || std::ranges::none_of(record.uses, unsized));
}

void CapturedBuffers::begin(const Captured& operation, Operation& record, std::uint64_t launch) noexcept {
    Record& own = records_[operation.index_in_layer];
    own.task.operation = &record;
    own.task.repeated = launch != 0;
    own.task.overwriting = false;  // In a forked child, the last launch may have stopped anywhere.
    for (BufferUse& use : own.uses) {
        use.started = false;
    }
    own.in_closure->stand_in = &own.task;
}

void CapturedBuffers::end(const Captured& operation, bool succeeded) noexcept {
    finish_task(records_[operation.index_in_layer].task, succeeded);
}

void CapturedBuffers::push(Repeat repeat, const PushOptions& options) {
    const Captured& operation = *repeat.operation;
    const Record& record = records_[operation.index_in_layer];
    std::vector<BufferArgument> arguments = record.arguments;
    auto bare = operation.accesses.begin();
    for (BufferArgument& argument : arguments) {
        argument.bare = argument.is_buffer ? Access{} : *bare++;
    }
    for (; bare != operation.accesses.end(); ++bare) {
        arguments.push_back({.bare = *bare});
    }
    const bool repeated = repeat.launch != 0;
    WithTask closure{OneOperation{std::move(repeat), record.in_closure}, arguments.size()};
    closure.task().repeated = repeated;
    storage_->push(refer_to_repeat(closure, operation.type->async), closure.task(), arguments, options, nullptr,
                   PushMode::replayed);
}

void CapturedBuffers::push(std::shared_ptr<CudaGraph> graph, std::uint64_t launch, const PushOptions& options) {
    const std::vector<BufferArgument>& arguments = arguments_of(*graph);
    WithTask closure{WholeGraph{std::move(graph), launch}, arguments.size()};
    storage_->push(refer_to_repeat(closure, false), closure.task(), arguments, options, nullptr, PushMode::replayed);
}

// Each range once. What the graph first overwrites, it never sees.
const std::vector<BufferArgument>& CapturedBuffers::arguments_of(const CudaGraph& graph) {
    if (const auto known = graph_arguments_.find(graph.span.first); known != graph_arguments_.end()) {
        return known->second;
    }
    std::vector<BufferArgument> arguments;
    std::map<std::tuple<const BufferHandle*, std::size_t, std::size_t>, std::pair<std::size_t, std::size_t>> seen;
    for (std::size_t index = graph.span.first; index < graph.span.last; ++index) {
        const Captured& operation = sequence_.operations[index];
        if (operation.layer == nullptr) {
            continue;
        }
        for (const BufferArgument& argument : records_[operation.index_in_layer].arguments) {
            if (!argument.is_buffer) {
                continue;
            }
            const auto [entry, added] = seen.try_emplace({argument.handle, argument.offset_bytes, argument.size_bytes},
                                                         arguments.size(), index);
            if (added) {
                arguments.push_back(argument);
                arguments.back().location = sequence_.location;
            }
            const auto [place, first_user] = entry->second;
            arguments[place].mode = CudaGraph::merge(arguments[place].mode, argument.mode, first_user == index);
        }
    }
    for (const Access& access : graph.accesses) {
        arguments.push_back({.bare = access});
    }
    return graph_arguments_[graph.span.first] = std::move(arguments);
}

}  // namespace rwflow::detail
