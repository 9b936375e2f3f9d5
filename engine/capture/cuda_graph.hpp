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
    /// The graph's access to something, after one more. What it has first overwritten, it never sees.
    static AccessMode merge(AccessMode so_far, AccessMode next, bool by_first_user) noexcept {
        return so_far == next || (so_far == AccessMode::overwrite && !by_first_user) ? so_far : AccessMode::write;
    }

    CudaGraph(std::shared_ptr<Sequence> owner, Span operations);
    CudaGraph(const CudaGraph&) = delete;
    CudaGraph& operator=(const CudaGraph&) = delete;
    ~CudaGraph();

    static void push(const std::shared_ptr<CudaGraph>& graph, std::uint64_t launch, const Group& group);
    /// The body. `blocks` are the addresses of its buffers.
    void issue(Context& context, std::uint64_t launch, const std::vector<const void*>& blocks);
    /// Before the operation ends, which counts as one writer of each variable: counts the others.
    void count_writers() const noexcept;

    /// Whether its bodies could not be recorded, so that they are better pushed one by one.
    [[nodiscard]] bool refused() const noexcept { return refused_.load(std::memory_order_relaxed); }

    const std::shared_ptr<Sequence> sequence;
    const Span span;
    /// To bare variables, each once.
    std::vector<Access> accesses;

private:
    bool record(Context& context, Launch& launch);
    void call_bodies(Context& context) const;

    std::vector<std::uint32_t> further_writers_;  // Of each of `accesses`.
    ReplayLayer* layer_ = nullptr;
    Gpu* gpu_ = nullptr;
    cuda::Graph graph_ = nullptr;
    std::vector<const void*> blocks_;
    std::atomic<bool> refused_{false};  // Relaxed: it only chooses between two right ways to launch.
};

}  // namespace rwflow::detail
