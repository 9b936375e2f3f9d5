// What the storage keeps of an operation whose data is not simply in place.
#pragma once

#include <vector>

#include "storage/residency/residency.hpp"

namespace rwflow::detail {

/// Runs of one size that lie a pitch apart, from some first run on.
struct Rows {
    std::size_t count = 1;
    std::size_t pitch_bytes = 0;
};

/// One run of bytes that the operation names. The order of operations keeps `state` alive.
struct BufferUse {
    [[nodiscard]] Residency& residency() const noexcept { return state->residency(); }

    BufferState* state = nullptr;
    std::size_t offset_bytes = 0;
    std::size_t size_bytes = 0;
    AccessMode mode = AccessMode::read;
    bool produces = false;
    bool started = false;           // The body has had its view.
    bool listed = false;            // Among the `WrapUses` of its buffer.
    bool takes_zeros = false;       // For the bytes that nobody has written.
    Rows rows{};                    // This run, and those that follow it in the same plane of its box.
    std::size_t box_end_bytes = 0;  // The offset at which its box ends. 0 if the access is to a range.
};

inline ByteRange range_of(const BufferUse& use) noexcept { return use.state->range(use.offset_bytes, use.size_bytes); }

inline bool sees_data(const BufferUse& use) noexcept { return use.mode != AccessMode::overwrite; }

inline bool is_overwritten(const BufferUse& use) noexcept { return use.started && !sees_data(use); }

/// A staging is pushed with an operation that may have to wait before it starts, or ends after its body. Otherwise the
/// body's `BodyData` takes one for the length of the body, if it needs one at all.
class Staging : public Attendant {
public:
    /// Adds an access to a buffer that has a residency. A null region is the whole buffer.
    void add(BufferState& buffer, const Region* region, AccessMode mode, bool produces);

    std::vector<BufferUse> uses;
    Reservation* reservation = nullptr;
    Operation* operation = nullptr;
    int device = 0;
    // What the operation has to give up when it is issued or has ended, in a storage with GPUs.
    bool in_line = false;
    bool pinned = false;
    bool overwriting = false;

protected:
    ~Staging() = default;
};

inline Flight& flight_of(const Staging& staging) noexcept { return staging.operation->extras->flight; }

/// The first use that needs bytes which nobody has written, or null.
[[nodiscard]] const BufferUse* first_unwritten(const Staging& staging) noexcept;
/// @throws Unwritten  if there is such a use.
void check_written(const Staging& staging);

}  // namespace rwflow::detail
