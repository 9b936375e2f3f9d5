// The accesses of a replay's operations to the buffers of one storage.
//
// A captured closure is called in place on every launch, but its `BufferTask` is good for one. So each launch brings
// a task of its own, and the closure's only points to that.
#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "engine/capture/sequence.hpp"
#include "storage/buffers/storage_core.hpp"

namespace rwflow::detail {

class CapturedBuffers final : public ReplayLayer {
public:
    struct Record {
        Captured* operation = nullptr;
        BufferTask* in_closure = nullptr;
        std::vector<BufferArgument> arguments;  // As pushed. The operation may get more bare accesses later.
        std::vector<BufferUse> uses;
        BufferTask task;  // For a stretch or a CUDA graph, which runs one launch at a time.
    };
    using Handles = std::unordered_map<BufferHandle*, std::shared_ptr<BufferHandle>>;

    /// The sequence's layer for that storage, which the first call makes.
    static CapturedBuffers& of(Sequence& sequence, StorageCore& storage);
    CapturedBuffers(Sequence& sequence, StorageCore& storage);

    /// For `StorageCore::push`, which has checked the arguments and filled in the task.
    void add(BodyRef body, const BufferTask& task, std::span<const BufferArgument> arguments,
             const PushOptions& options, SourceLocation location);

    void end_capture(Sequence& sequence, ReplayStatistics& statistics) override;
    void list(const Captured& operation, std::vector<Access>& accesses) const override;
    [[nodiscard]] std::size_t stamp() const noexcept override;
    [[nodiscard]] bool can_join(const Captured& operation) const noexcept override;
    void begin(const Captured& operation, Operation& record, std::uint64_t launch) noexcept override;
    void end(const Captured& operation, bool succeeded) noexcept override;
    void push(Repeat repeat, const PushOptions& options) override;
    void push(std::shared_ptr<CudaGraph> graph, std::uint64_t launch, const PushOptions& options) override;

private:
    const std::vector<BufferArgument>& arguments_of(const CudaGraph& graph);

    Sequence& sequence_;
    const std::shared_ptr<StorageCore> storage_;
    Handles handles_;
    std::deque<Record> records_;
    // By the first operation of each graph. Guarded by the lock that a launch holds.
    std::unordered_map<std::size_t, std::vector<BufferArgument>> graph_arguments_;
};

}  // namespace rwflow::detail
