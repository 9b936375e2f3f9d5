// What the storage keeps of an operation whose data is not simply in place.
#pragma once

#include <vector>

#include "storage/buffers/residency.hpp"

namespace rwflow::detail {

/// One run of bytes that the operation names. The order of operations keeps `state` alive.
struct BufferUse {
    [[nodiscard]] Residency& residency() const noexcept { return state->residency(); }

    BufferState* state = nullptr;
    std::size_t offset_bytes = 0;
    std::size_t size_bytes = 0;
    AccessMode mode = AccessMode::read;
    bool produces = false;
    bool started = false;  // The body has had its view.
};

inline ByteRange range_of(const BufferUse& use) noexcept { return use.state->range(use.offset_bytes, use.size_bytes); }

inline bool sees_data(const BufferUse& use) noexcept { return use.mode != AccessMode::overwrite; }

/// It is pushed with the operation if that may have to wait before it starts, or ends after its body. Otherwise the
/// body's `BodyData` has one for its own length, if it needs one at all.
class Staging final : public Attendant {
public:
    explicit Staging(StorageCore& of) noexcept : storage{of} {}

    /// Adds an access. A null region is the whole buffer.
    void add(BufferState& buffer, const Region* region, AccessMode mode, bool produces);

    bool admit(Operation& admitted) noexcept override;
    void issued(bool skipped, std::exception_ptr& error) noexcept override;
    void finish(bool skipped, std::exception_ptr& error) noexcept override;

    StorageCore& storage;
    std::vector<BufferUse> uses;
    Reservation* reservation = nullptr;
    Operation* operation = nullptr;
    int device = 0;
    bool has_box = false;
    // What it has to give up when it is issued or has ended, in a storage with GPUs.
    bool in_line = false;
    bool pinned = false;
    bool overwriting = false;
    Staging* next_spare = nullptr;
};

}  // namespace rwflow::detail
