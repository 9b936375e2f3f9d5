// Buffers from a pool, and operations that get views of exactly what they declare.
//
//     rwflow::Storage storage{engine, {.budget_bytes = 256 << 20}};
//     rwflow::Buffer<float> x = storage.buffer<float>(1000, "x");
//     storage.push([](rwflow::View<float> out) { std::ranges::fill(out, 1); }, rwflow::overwrite(x));
//     std::cout << storage.host_read(x)[0];
#pragma once

#include <functional>
#include <memory>
#include <rwflow/detail/buffer_body.hpp>
#include <rwflow/pool.hpp>
#include <string>

namespace rwflow {

struct StorageOptions {
    /// The most that the buffers in host memory hold at once. 0: no limit.
    std::size_t budget_bytes = 0;
    /// Null: `host_memory()`.
    std::shared_ptr<MemoryResource> resource{};
    /// False: every buffer goes straight to its resource, on every device.
    bool pooled = true;
    /// The most that the buffers hold at once on each GPU; idle ones move to the host beyond it. 0: all that it has.
    std::size_t gpu_budget_bytes = 0;
};

/// A memory space besides the host's. The bodies of its operations run on the CPU workers, and drive it.
struct DeviceOptions {
    std::string name{};
    std::shared_ptr<MemoryResource> resource{};
    /// Both return when the copy is complete, and fail the operation by throwing. They are called on a worker, or by
    /// the thread that settles the `Completion` of an operation that writes wrapped memory.
    std::function<void(void* device, const void* host, std::size_t size_bytes)> copy_in{};
    std::function<void(void* host, const void* device, std::size_t size_bytes)> copy_out{};
    std::size_t budget_bytes = 0;
};

namespace detail {

/// The untyped half of a `HostGuard`.
class RWFLOW_API Hold {
public:
    Hold(StorageCore& storage, const BufferArgument& argument);
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold();

    [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }

private:
    void release() noexcept;

    BufferRange buffer_;
    Operation* step_ = nullptr;
    std::uint64_t key_ = 0;
    std::span<std::byte> bytes_;
};

}  // namespace detail

/// A view for the thread that asked for it. While it lives, later writers of the buffer wait, and a wait of
/// that thread that depends on one of them throws `Deadlock`.
template <class T>
class HostGuard {
public:
    [[nodiscard]] const T* data() const noexcept { return view_.data(); }
    [[nodiscard]] std::size_t size() const noexcept { return view_.size(); }
    [[nodiscard]] bool empty() const noexcept { return view_.empty(); }
    [[nodiscard]] const T* begin() const noexcept { return view_.begin(); }
    [[nodiscard]] const T* end() const noexcept { return view_.end(); }
    const T& operator[](std::size_t index) const noexcept { return view_[index]; }

    operator View<const T>() const& noexcept { return view_; }
    operator View<const T>() const&& = delete;  // The view would outlive its guard.

private:
    friend class Storage;
    HostGuard(detail::StorageCore& storage, const detail::BufferArgument& argument)
        : hold_{storage, argument}, view_{detail::Views::view<const T>(hold_.bytes())} {}

    detail::Hold hold_;
    View<const T> view_;
};

/// Makes buffers, and pushes the operations on them to an engine.
///
/// Any thread may call any member. Buffers and pending operations may outlive it. A buffer of another
/// `Storage`, and so of another engine, is refused with `std::invalid_argument`.
class RWFLOW_API Storage {
public:
    static constexpr std::size_t default_alignment_bytes = 64;

    explicit Storage(Engine& engine, const StorageOptions& options = {});
    Storage(const Storage&) = delete;
    Storage& operator=(const Storage&) = delete;
    ~Storage();

    /// Another handle on the storage that made `buffer`, also after the first one is gone.
    /// @throws std::invalid_argument  for an empty handle.
    template <class T>
    [[nodiscard]] static Storage of(const Buffer<T>& buffer) {
        return Storage{detail::Buffers::range(buffer)};
    }

    /// `count` elements, not yet written. A buffer of none takes no block, and counts as written.
    /// @throws std::length_error      if their size overflows.
    /// @throws std::invalid_argument  unless the alignment is a power of two, up to 2 MiB.
    template <class T>
    [[nodiscard]] Buffer<T> buffer(std::size_t count, std::string_view name = {},
                                   std::size_t alignment_bytes = default_alignment_bytes) {
        return detail::Buffers::make<T>(
            make(detail::size_in_bytes(count, sizeof(T)), name, alignment_bytes, alignof(T)));
    }
    /// As `buffer`, and on the host in page-locked memory, so that copies to and from a GPU hold up no thread.
    /// Without a GPU it is an ordinary buffer.
    template <class T>
    [[nodiscard]] Buffer<T> pinned(std::size_t count, std::string_view name = {},
                                   std::size_t alignment_bytes = default_alignment_bytes) {
        return detail::Buffers::make<T>(
            pin(make(detail::size_in_bytes(count, sizeof(T)), name, alignment_bytes, alignof(T))));
    }
    /// A buffer whose size each `produce` decides.
    template <class T>
    [[nodiscard]] Buffer<T> unsized(std::string_view name = {}, std::size_t alignment_bytes = default_alignment_bytes) {
        return detail::Buffers::make<T>(make(detail::unknown_size, name, alignment_bytes, alignof(T)));
    }
    /// A buffer on host memory of yours, which counts as written and is outside the budget. The memory must
    /// outlive the buffer's operations; `owner` is kept that long. Wraps that overlap are the same data.
    /// Once you have dropped the wrap and `owner`, the memory counts against `max_pending_bytes`.
    template <class T>
    [[nodiscard]] Buffer<T> wrap(std::span<T> memory, std::string_view name = {},
                                 const std::shared_ptr<void>& owner = {}) {
        return detail::Buffers::make<T>(adopt(std::as_writable_bytes(memory), name, owner, alignof(T)));
    }

    /// As `Engine::push`. The body takes a `Context&` if it likes, and then one view for each access to a buffer.
    /// For a `std::vector` of accesses it takes a `std::vector` of views; for an access to a `Var`, nothing.
    template <class Body, detail::PushArgument... Accesses>
    void push(const PushOptions& options, Body&& body, const Accesses&... accesses) {
        push_as<false>(&options, std::forward<Body>(body), accesses...);
    }
    template <class Body, detail::PushArgument... Accesses>
    void push(Body&& body, const Accesses&... accesses) {
        push_as<false>(nullptr, std::forward<Body>(body), accesses...);
    }
    /// The body takes a `Completion` before the views, which are valid until that is settled.
    template <class Body, detail::PushArgument... Accesses>
    void push_async(const PushOptions& options, Body&& body, const Accesses&... accesses) {
        push_as<true>(&options, std::forward<Body>(body), accesses...);
    }
    template <class Body, detail::PushArgument... Accesses>
    void push_async(Body&& body, const Accesses&... accesses) {
        push_as<true>(nullptr, std::forward<Body>(body), accesses...);
    }

    /// Pushes a reader that only brings the buffer to `device`, ahead of the operations that need it there.
    template <class T>
    void prefetch(const Buffer<T>& buffer, Device device, detail::Caller caller = detail::here()) {
        push(
            {.name = "prefetch", .lane = Lane::copy, .device = device}, [](View<const T>) {}, read(buffer, caller));
    }

    /// Waits for the buffer's writers, brings it to the host, and holds later writers off.
    /// @throws OpError  if it is poisoned or unwritten, or the host has no room for it.
    template <class T>
    [[nodiscard]] HostGuard<T> host_read(const Buffer<T>& buffer, detail::Caller caller = detail::here()) {
        return {*core_, read(buffer, caller)};
    }

    /// As those of `Engine`, for `read(buffer)` or `write(buffer)`. They move no data.
    void wait(const detail::BufferArgument& access);
    bool wait_for(const detail::BufferArgument& access, std::chrono::duration<double> timeout);
    template <class T>
    void wait(const Buffer<T>& buffer) {
        wait(read(buffer));
    }
    template <class T>
    bool wait_for(const Buffer<T>& buffer, std::chrono::duration<double> timeout) {
        return wait_for(read(buffer), timeout);
    }
    Task<> ready(const detail::BufferArgument& access);
    template <class T>
    Task<> ready(const Buffer<T>& buffer) {
        return ready(read(buffer));
    }
    [[nodiscard]] std::string explain(const detail::BufferArgument& access);
    template <class T>
    [[nodiscard]] std::string explain(const Buffer<T>& buffer) {
        return explain(read(buffer));
    }
    template <class T>
    void clear_error(const Buffer<T>& buffer) {
        heal(write(buffer));
    }

    /// For `PushOptions::device` in this storage. There can be 31.
    /// @throws std::invalid_argument  if the resource or a copy function is missing.
    [[nodiscard]] Device add_device(DeviceOptions options);

    [[nodiscard]] PoolStatistics statistics(Device device = {}) const;
    /// Gives what the pools have cached back to their resources.
    void trim();

private:
    explicit Storage(const detail::BufferRange& range);

    template <bool Async, class Body, class... Accesses>
    void push_as(const PushOptions* options, Body&& body, const Accesses&... accesses) {
        static_assert((!std::is_same_v<Accesses, Access> || ...), "without a buffer, use Engine::push");
        using Closure = detail::BufferBody<std::decay_t<Body>, Accesses...>;
        detail::PerAccess<Access, Accesses...> all;
        detail::PerAccess<detail::Slice, Accesses...> slices;
        if constexpr (!Closure::fixed) {
            all.resize((detail::Passing<Accesses>::count(accesses) + ...));
            slices.resize(all.size());
        }
        detail::PushList list{all, slices.data()};
        (detail::Passing<Accesses>::list(accesses, list), ...);
        submit(detail::refer_to<Async>(Closure{std::forward<Body>(body), accesses...}), list, options);
    }

    detail::BufferRange make(std::size_t size_bytes, std::string_view name, std::size_t alignment_bytes,
                             std::size_t least_alignment_bytes);
    static detail::BufferRange pin(detail::BufferRange range) noexcept;
    detail::BufferRange adopt(std::span<std::byte> memory, std::string_view name, std::shared_ptr<void> owner,
                              std::size_t alignment_bytes);
    void submit(detail::BodyRef body, detail::PushList& list, const PushOptions* options);
    void heal(const detail::BufferArgument& access);

    detail::StorageCore* core_ = nullptr;
    bool is_first_ = false;
};

}  // namespace rwflow
