#include "engine/capture/cuda_graph.hpp"

#include <unordered_map>

#include "engine/base/scope_exit.hpp"
#include "engine/extension.hpp"

namespace rwflow::detail {
namespace {

/// The closure, where no operation has a buffer.
struct BareGraph {
    void operator()(Context& context) const { graph->issue(context, launch, {}); }
    static bool rwflow_admit(Operation& /*operation*/) noexcept { return true; }
    static void rwflow_issued(bool /*succeeded*/) noexcept {}
    void rwflow_finish(bool /*succeeded*/) const noexcept { graph->count_writers(); }

    std::shared_ptr<CudaGraph> graph;
    std::uint64_t launch;
};

}  // namespace

bool CudaGraph::takes(const Captured& operation) noexcept {
    const PushOptions& options = operation.options;
    return operation.course.load(std::memory_order_relaxed) == Captured::Course::steady && !operation.type->async &&
           options.lane == Lane::compute && !options.always && Internals::items(options.resources).empty() &&
           (operation.layer == nullptr || operation.layer->can_join(operation));
}

CudaGraph::CudaGraph(std::shared_ptr<Sequence> owner, Span operations) : sequence{std::move(owner)}, span{operations} {
    struct Seen {
        std::size_t place;
        std::size_t first_user;
        std::size_t last_writer = SIZE_MAX;
    };
    std::unordered_map<const Variable*, Seen> seen;
    for (std::size_t index = span.first; index < span.last; ++index) {
        const Captured& operation = sequence->operations[index];
        layer_ = operation.layer != nullptr ? operation.layer : layer_;
        for (const Access& access : operation.accesses) {
            const auto [entry, added] = seen.try_emplace(Internals::variable(access), Seen{accesses.size(), index});
            auto& [place, first_user, last_writer] = entry->second;
            if (added) {
                accesses.push_back(access);
                further_writers_.push_back(0);
            }
            accesses[place] =
                Internals::with_mode(access, merge(accesses[place].mode(), access.mode(), first_user == index));
            if (access.mode() != AccessMode::read && last_writer != index) {
                further_writers_[place] += std::exchange(last_writer, index) != SIZE_MAX ? 1 : 0;
            }
        }
    }
    gpu_ = sequence->core->gpus.find(Internals::state(sequence->operations[span.first].options.device));
}

CudaGraph::~CudaGraph() {
    if (graph_ != nullptr && !gpu_->inherited()) {
        const CurrentGpu current{gpu_->info.index};
        cuda::destroy_graph(graph_);
    }
}

void CudaGraph::push(const std::shared_ptr<CudaGraph>& graph, std::uint64_t launch, const Group& group) {
    const Sequence& sequence = *graph->sequence;
    const PushOptions options{
        .name = sequence.name, .group = group, .device = sequence.operations[graph->span.first].options.device};
    if (graph->layer_ != nullptr) {
        graph->layer_->push(graph, launch, options);
    } else {
        sequence.core->tracking.push(refer_to<false>(BareGraph{graph, launch}), graph->accesses, &options,
                                     sequence.location, PushMode::replayed);
    }
    sequence.core->tracking.with_graph([&](Graph&) {
        for (std::size_t index = 0; index < graph->accesses.size(); ++index) {
            Internals::variable(graph->accesses[index])->writers_pushed += graph->further_writers_[index];
        }
    });
}

void CudaGraph::count_writers() const noexcept {
    for (std::size_t index = 0; index < accesses.size(); ++index) {
        if (further_writers_[index] != 0) {
            Internals::variable(accesses[index])->version.fetch_add(further_writers_[index], std::memory_order_release);
        }
    }
}

void CudaGraph::issue(Context& context, std::uint64_t launch, const std::vector<const void*>& blocks) {
    Launch state{launch};
    Frame& frame = Frame::of(context);
    frame.launch = &state;
    const ScopeExit leave{[&] { frame.launch = nullptr; }};
    if (!refused() && (graph_ == nullptr || blocks != blocks_)) {
        if (graph_ != nullptr) {
            cuda::destroy_graph(std::exchange(graph_, nullptr));  // CUDA lets a launch in flight finish.
        }
        blocks_ = blocks;
        if (!record(context, state)) {
            refused_.store(true, std::memory_order_relaxed);
            sequence->core->log.write(LogLevel::info,
                                      "the GPU operations of " + quote(sequence->name) +
                                          " cannot be recorded as a CUDA graph, so they are issued one by one");
        }
    }
    if (refused()) {
        call_bodies(context);
    } else if (const int code = cuda::launch_graph(graph_, context.stream()); code != cuda::success) {
        throw gpu_->diagnose("cannot launch a CUDA graph", code);
    }
}

// On a stream of its own: other threads record and query events on the engine's, which a recording forbids.
bool CudaGraph::record(Context& context, Launch& launch) {
    Stream stream = nullptr;
    if (cuda::create_stream(stream) != cuda::success) {
        return false;
    }
    const ScopeExit destroy{[&] { cuda::destroy_stream(stream); }};
    if (cuda::begin_graph(stream) != cuda::success) {
        return false;
    }
    bool complete = true;
    launch.stream = stream;
    try {
        call_bodies(context);
    } catch (...) {
        complete = false;  // If it throws on a real stream too, that fails the operation.
    }
    launch.stream = nullptr;
    complete &= cuda::take_last_error() == cuda::success && !launch.asked.load(std::memory_order_relaxed);
    return cuda::end_graph(stream, complete ? &graph_ : nullptr) == cuda::success && complete;
}

void CudaGraph::call_bodies(Context& context) const {
    const Frame& frame = Frame::of(context);
    for (std::size_t index = span.first; index < span.last; ++index) {
        const Captured& operation = sequence->operations[index];
        if (operation.layer != nullptr) {
            operation.layer->begin(operation, frame.operation, frame.launch->number);
        }
        operation.type->invoke(operation.closure, context);
    }
}

}  // namespace rwflow::detail
