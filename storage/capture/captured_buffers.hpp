// What a replay needs of the storage whose buffers its operations name.
#pragma once

#include <unordered_set>

#include "engine/capture/sequence.hpp"
#include "storage/core/storage_core.hpp"

namespace rwflow::detail {

/// For a wrap without an owner.
/// @throws std::logic_error  inside a capture, if the memory may be freed when the user's function returns.
void check_unowned_wrap(Core& core, std::span<const std::byte> memory, std::string_view name);

class CapturedBuffers final : public ReplayLayer {
public:
    /// The sequence's layer for that storage, which the first call makes.
    static CapturedBuffers& of(Sequence& sequence, StorageCore& storage);
    /// The same for the calling thread's capture. Null unless that takes the pushes of this storage.
    static CapturedBuffers* in_progress(StorageCore& storage);
    CapturedBuffers(Sequence& sequence, StorageCore& storage);
    ~CapturedBuffers() override { storage_.lifeline.release(); }

    /// For `push_or_capture`, which has checked the accesses.
    void add(BodyRef body, std::span<const Access> accesses, const PushOptions* options, SourceLocation location);
    /// For an object that was made inside the capture, and whose first value no launch can bring back. `add` then
    /// refuses to change it.
    void forbid_changes(const BufferState& object) { unrepeatable_.insert(object.id); }

    void end_capture(Sequence& sequence, ReplayStatistics& statistics) override;
    [[nodiscard]] bool can_join(const Captured& operation) const noexcept override;
    [[nodiscard]] Var make_stand_in(Variable& original) override;
    void push(BodyRef body, std::span<const Access> accesses, const PushOptions& options,
              SourceLocation location) override;
    [[nodiscard]] std::vector<const void*> find_blocks(Context& context) const override;

private:
    Sequence& sequence_;
    StorageCore& storage_;
    std::unordered_set<std::uint64_t> unrepeatable_;  // Ids.
};

}  // namespace rwflow::detail
