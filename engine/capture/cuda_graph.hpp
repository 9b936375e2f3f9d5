// Captured operations that follow each other on one GPU, launched as one operation that issues one CUDA graph.
#pragma once

#include <memory>
#include <vector>

#include "engine/capture/sequence.hpp"
#include "engine/extension.hpp"

namespace rwflow::detail {

/// The graph is recorded from the bodies by its first launch, and again whenever a buffer has moved. Its launches
/// write the same variables, so they are issued one at a time.
class CudaGraph {
public:
    /// Whether the operation can be in one. That is known once it has succeeded alone.
    static bool takes(const Captured& operation) noexcept;

    CudaGraph(std::shared_ptr<Sequence> owner, Span operations);
    CudaGraph(const CudaGraph&) = delete;
    CudaGraph& operator=(const CudaGraph&) = delete;
    ~CudaGraph();

    static void push(const std::shared_ptr<CudaGraph>& graph, std::uint64_t launch, const Group& group);

    /// Whether its bodies could not be recorded, so that they are better pushed one by one.
    [[nodiscard]] bool refused() const noexcept { return refused_.load(std::memory_order_relaxed); }

    const std::shared_ptr<Sequence> sequence;
    const Span span;

private:
    class Issue;

    void issue(Context& context, std::uint64_t launch);
    bool record(Context& context, Launch& launch);
    void call_bodies(Context& context) const;

    std::vector<Access> accesses_;                // Each region once.
    std::vector<std::uint32_t> further_writers_;  // Of each of those, beside the one that a launch counts as.
    ReplayLayer* layer_ = nullptr;
    Gpu* gpu_ = nullptr;
    cuda::Graph graph_ = nullptr;
    std::vector<const void*> blocks_;
    std::atomic<bool> refused_{false};  // Relaxed: it only chooses between two right ways to launch.
};

}  // namespace rwflow::detail
