// The untyped half of buffers, of the accesses to them, and of what a body gets for those.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <rwflow/engine.hpp>
#include <rwflow/grid_view.hpp>
#include <span>

namespace rwflow::detail {

struct KeptView;
class StorageCore;
class Staging;
class Use;
struct Views;

inline constexpr std::size_t unknown_size = SIZE_MAX;

/// Which bytes of its buffer a handle or an access means.
struct Slice {
    std::size_t offset_bytes;
    std::size_t size_bytes;  // `unknown_size`: whatever its last producer decided.
    const Region* box;       // Null, or only these of them, counted from `offset_bytes`. The view spans the box.
};

/// A buffer, a part of one, or an object.
struct BufferRange {
    Var handle;
    std::size_t offset_bytes = 0;
    std::size_t size_bytes = 0;
    bool whole = true;
};

/// An access to a buffer, while its push lasts.
struct BufferArgument {
    Variable* buffer = nullptr;
    Slice slice{};
    bool whole = true;
    AccessMode mode = AccessMode::read;
    bool produces = false;
    SourceLocation location{};
};

/// The accesses of one push, as the engine takes them. The storage adds the regions of those that are `sliced`.
class PushList {
public:
    static constexpr std::uint8_t sliced = 128;

    /// Both have room for all accesses. Only the slices of `sliced` ones are set.
    PushList(std::span<Access> all, Slice* their_slices) noexcept : accesses{all}, slices{their_slices} {}

    static Variable* variable(const Var& handle) noexcept { return handle.state_; }
    /// The same for an access, of which a capture must hear.
    static Variable* use(const Var& handle) noexcept { return handle.use(); }

    void add(const Access& bare) noexcept { accesses[count_++] = bare; }
    void add(const BufferArgument& argument) noexcept {
        if (!argument.whole) {
            slices[count_] = argument.slice;
        }
        location = location.line == 0 ? argument.location : location;
        Access& access = accesses[count_++];
        access.variable_ = argument.buffer;
        access.mode_ = argument.mode;
        access.tags_ =
            AccessTag::of_buffer | (argument.produces ? AccessTag::produces : 0) | (argument.whole ? 0 : sliced);
    }

    std::span<Access> accesses;
    Slice* slices;
    SourceLocation location{"unknown", 0};  // That of the first access to a buffer.

private:
    std::size_t count_ = 0;
};

/// The data of the running operation's buffers, for as long as its body is called. Each is known by the index of its
/// access in the push.
class RWFLOW_API BodyData {
public:
    /// Takes the blocks, and brings the current version to the device. Fills in `first` as `bytes` would.
    /// @throws  what keeps the body from running, such as `Unwritten` or `OutOfMemory`.
    BodyData(Context& context, std::span<std::span<std::byte>> first);
    BodyData(const BodyData&) = delete;
    BodyData& operator=(const BodyData&) = delete;
    ~BodyData() {
        if (has_more_to_do_) {
            close();
        }
    }

    /// Empty for a bare variable, and for an output that is not allocated yet.
    [[nodiscard]] std::span<std::byte> bytes(std::size_t index) const noexcept;
    /// Gives the axes of an access to a grid the strides that its box has on the operation's device.
    void set_strides(std::size_t index, std::span<BoxAxis> axes, std::size_t element_bytes) const noexcept {
        if (staging_ != nullptr) [[unlikely]] {
            set_packed_strides(index, axes, element_bytes);
        }
    }
    /// For a guard: keeps the bytes of the first access in place once the operation has ended.
    void keep(KeptView& view) const;
    [[nodiscard]] bool produces(std::size_t index) const noexcept;
    /// For an access that produces.
    [[nodiscard]] std::span<std::byte> allocate(std::size_t index, std::size_t size_bytes) const;
    [[nodiscard]] std::span<const Use> arguments() const noexcept;
    /// Whether this is a launch of a `Replay`, and not the first.
    [[nodiscard]] bool repeated() const noexcept;
    /// The body has returned.
    void succeed() noexcept { succeeded_ = true; }

private:
    void prepare();
    void close() noexcept;
    void set_packed_strides(std::size_t index, std::span<BoxAxis> axes, std::size_t element_bytes) const noexcept;

    Frame& frame_;
    const Use* arguments_;
    std::size_t count_;
    Staging* staging_ = nullptr;
    bool has_more_to_do_ = false;
    bool succeeded_ = false;
};

/// Whether no other handle or part of its buffer is left. If so, the caller sees what their holders have written.
RWFLOW_API bool is_only_handle(const BufferRange& range) noexcept;

/// Whether its buffer is on memory of the user's.
RWFLOW_API bool is_wrapped(const BufferRange& range) noexcept;

/// The host's block of the whole buffer. A wait for the buffer's writers must have returned.
RWFLOW_API std::span<std::byte> host_block(const BufferRange& range) noexcept;
/// Operations that are pushed from now on use the buffer's whole block, and never a part that is resident alone.
RWFLOW_API void keep_whole(const BufferRange& range);
/// As `keep_whole`. And until the result goes, the buffer's block on the host, once it has one, is not evicted.
RWFLOW_API std::shared_ptr<void> pin_on_host(const BufferRange& range);

/// @throws std::length_error  if the product is more than any object can be.
RWFLOW_API std::size_t size_in_bytes(std::size_t count, std::size_t element_bytes);

}  // namespace rwflow::detail
