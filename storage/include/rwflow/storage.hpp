// Buffers from a pool, and operations that get views of exactly what they declare.
//
//     rwflow::Storage storage{engine, {.budget_bytes = 256 << 20}};
//     rwflow::Buffer<float> x = storage.buffer<float>(1000, "x");
//     storage.push([](rwflow::View<float> out) { std::ranges::fill(out, 1); }, rwflow::overwrite(x));
//     std::cout << storage.host_read(x)[0];
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <rwflow/detail/object_body.hpp>
#include <rwflow/disk_error.hpp>
#include <rwflow/grid_guard.hpp>
#include <rwflow/host_guard.hpp>
#include <rwflow/pool.hpp>
#include <rwflow/reduce.hpp>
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
    /// Where buffers go when `budget_bytes` is full, in a file that has no name. Empty: operations wait or fail
    /// instead.
    std::string spill_directory{};
};

/// Which part of a file a buffer stands for.
struct FileOptions {
    /// A push that would write the buffer is then refused.
    bool read_only = false;
    /// Where the first element is.
    std::size_t offset_bytes = 0;
    /// The number of elements. A file that is not read-only is created, or lengthened with zeros, to hold them.
    /// Without it, the buffer reaches to the end of the file.
    std::optional<std::size_t> count{};
};

/// The bytes that have been copied into a device, and out of it. For the host: read from the disk, and written to it.
struct Traffic {
    std::uint64_t loaded_bytes = 0;
    std::uint64_t stored_bytes = 0;
};

/// A memory space besides the host's. The bodies of its operations run on the CPU workers, and drive it.
struct DeviceOptions {
    std::string name{};
    std::shared_ptr<MemoryResource> resource{};
    /// Both return when the copy is complete, and fail the operation by throwing. They are called on a thread of
    /// the engine, or by one that settles the `Completion` of a writer of wrapped memory, or drops a buffer on a file.
    std::function<void(void* device, const void* host, std::size_t size_bytes)> copy_in{};
    std::function<void(void* host, const void* device, std::size_t size_bytes)> copy_out{};
    /// The most that the buffers hold there at once; others move to the host beyond it. 0: no limit.
    std::size_t budget_bytes = 0;
};

/// Makes buffers and objects, and pushes the operations on them to an engine.
///
/// Any thread may call any member. Buffers, objects and pending operations may outlive it. A handle of another
/// `Storage`, and so of another engine, is refused with `std::invalid_argument`.
class RWFLOW_API Storage {
public:
    static constexpr std::size_t default_alignment_bytes = 64;

    /// @throws DiskError  if no file can be made in the `spill_directory`.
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
    template <class T>
    [[nodiscard]] static Storage of(const Object<T>& object) {
        return Storage{detail::Objects::range(object)};
    }
    template <class T, std::size_t Rank, GridLayout Layout>
    [[nodiscard]] static Storage of(const Grid<T, Rank, Layout>& grid) {
        return Storage{detail::Grids::range(grid)};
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
    /// As `buffer`, but the elements count as written, with every byte 0. It takes no memory before its first use.
    template <class T>
    [[nodiscard]] Buffer<T> zeros(std::size_t count, std::string_view name = {},
                                  std::size_t alignment_bytes = default_alignment_bytes,
                                  detail::Caller caller = detail::here()) {
        return detail::Buffers::make<T>(
            start_as_zeros(make(detail::size_in_bytes(count, sizeof(T)), name, alignment_bytes, alignof(T)), caller));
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

    /// A buffer on a file, named by its path. It counts as written, and its parts come and go under the budget.
    /// A wait for it, or dropping it, writes changes back.
    /// @throws DiskError              if the file cannot be opened, or does not hold the elements.
    /// @throws std::invalid_argument  if another buffer of this storage is on the same bytes, and either may write
    /// them.
    template <class T>
    [[nodiscard]] Buffer<T> file(const std::string& path, const FileOptions& options = {}) {
        return detail::Buffers::make<T>(open(path, options, sizeof(T), alignof(T)));
    }
    /// The same for a row-major grid. The extents stand for `options.count`.
    template <class T, std::size_t Rank>
    [[nodiscard]] Grid<T, Rank> file(const std::string& path, const std::array<std::size_t, Rank>& extents,
                                     FileOptions options = {}) {
        options.count = detail::Grids::count<T>(extents);
        return {file<T>(path, options), extents};
    }

    /// As `buffer`, `zeros` and `wrap`, for a row-major grid of these extents.
    /// @throws std::length_error  if its size overflows.
    template <class T, std::size_t Rank>
    [[nodiscard]] Grid<T, Rank> grid(const std::array<std::size_t, Rank>& extents, std::string_view name = {}) {
        return {buffer<T>(detail::Grids::count<T>(extents), name), extents};
    }
    template <class T, std::size_t Rank>
    [[nodiscard]] Grid<T, Rank> zeros(const std::array<std::size_t, Rank>& extents, std::string_view name = {},
                                      detail::Caller caller = detail::here()) {
        return {zeros<T>(detail::Grids::count<T>(extents), name, default_alignment_bytes, caller), extents};
    }
    template <class T, std::size_t Rank>
    [[nodiscard]] Grid<T, Rank> wrap(T* first, const std::array<std::size_t, Rank>& extents, std::string_view name = {},
                                     const std::shared_ptr<void>& owner = {}) {
        return {wrap(std::span{first, detail::Grids::count<T>(extents)}, name, owner), extents};
    }
    /// A grid on memory of yours whose neighbours lie `strides` elements apart, which may be negative. `first` is the
    /// element whose coordinates are all 0. The memory between the elements is no part of the grid.
    template <class T, std::size_t Rank>
    [[nodiscard]] StridedGrid<T, Rank> wrap_strided(T* first, const std::array<std::size_t, Rank>& extents,
                                                    const std::array<std::ptrdiff_t, Rank>& strides,
                                                    std::string_view name = {},
                                                    const std::shared_ptr<void>& owner = {}) {
        return detail::Grids::strided(first, extents, strides,
                                      [&](std::span<std::byte> all) { return adopt(all, name, owner, alignof(T)); });
    }
    /// A braced list with too few numbers does not compile.
    template <class T, std::size_t Rank, std::size_t Given>
    requires detail::TooFewNumbers<Given, Rank>
    void grid(const detail::Braced<Given>&, std::string_view = {}) = delete;
    template <class T, std::size_t Rank, std::size_t Given>
    requires detail::TooFewNumbers<Given, Rank>
    void zeros(const detail::Braced<Given>&, std::string_view = {}) = delete;
    template <class T, std::size_t Rank, std::size_t Given>
    requires detail::TooFewNumbers<Given, Rank>
    void wrap(T*, const detail::Braced<Given>&, std::string_view = {}, const std::shared_ptr<void>& = {}) = delete;
    template <class T, std::size_t Rank, std::size_t Given>
    requires detail::TooFewNumbers<Given, Rank>
    void wrap_strided(T*, const detail::Braced<Given>&, const std::array<std::ptrdiff_t, Rank>&, std::string_view = {},
                      const std::shared_ptr<void>& = {}) = delete;
    template <class T, std::size_t Rank, std::size_t Given>
    requires detail::TooFewNumbers<Given, Rank>
    void wrap_strided(T*, const std::array<std::size_t, Rank>&, const detail::Braced<Given, std::ptrdiff_t>&,
                      std::string_view = {}, const std::shared_ptr<void>& = {}) = delete;

    /// An object that starts as `value`. As a push does, this waits while too much memory is pending (rule 13).
    template <class T>
    [[nodiscard]] Object<T> object(T value, std::string_view name = {}, detail::Caller caller = detail::here()) {
        detail::BufferRange range = make_object(detail::object_type<T>, name);
        ::new (static_cast<void*>(detail::host_block(range).data())) T(std::move(value));
        start_with_value(range, caller);
        return detail::Objects::make<T>(std::move(range));
    }

    /// As `Engine::push`. The body takes a `Context&` if it likes, and then a view for each access to a buffer and a
    /// reference for each access to an object. For a `std::vector` of accesses it takes a `std::vector` of views, or of
    /// `std::reference_wrapper`s. For an access to a `Var` it takes nothing.
    template <class Body, detail::PushArgument... Accesses>
    void push(const PushOptions& options, Body&& body, const Accesses&... accesses) requires(sizeof...(Accesses) != 0) {
        push_as<false>(&options, std::forward<Body>(body), accesses...);
    }
    template <class Body, detail::PushArgument... Accesses>
    void push(Body&& body, const Accesses&... accesses) requires(sizeof...(Accesses) != 0) {
        push_as<false>(nullptr, std::forward<Body>(body), accesses...);
    }
    template <class Body>
    void push(const PushOptions& options, Body&& body, detail::Caller caller = detail::here()) {
        push_alone<false>(&options, std::forward<Body>(body), caller);
    }
    template <class Body>
    void push(Body&& body, detail::Caller caller = detail::here()) {
        push_alone<false>(nullptr, std::forward<Body>(body), caller);
    }
    /// A `push` whose return value becomes an object, named as the operation is. A body that returns a `Task<T>` gives
    /// an `Object<T>`, and one that returns nothing gives an `Object<void>`. If the body fails, the object is poisoned.
    template <class Body, detail::PushArgument... Accesses>
    auto submit(const PushOptions& options, Body&& body,
                const Accesses&... accesses) requires(sizeof...(Accesses) != 0) {
        return submit_as(&options, {"unknown", 0}, std::forward<Body>(body), accesses...);
    }
    template <class Body, detail::PushArgument First, detail::PushArgument... Rest>
    auto submit(Body&& body, const First& first, const Rest&... rest) {
        return submit_as(nullptr, {"unknown", 0}, std::forward<Body>(body), first, rest...);
    }
    template <class Body>
    auto submit(const PushOptions& options, Body&& body, detail::Caller caller = detail::here()) {
        return submit_as(&options, caller.location, std::forward<Body>(body));
    }
    template <class Body>
    auto submit(Body&& body, detail::Caller caller = detail::here()) {
        return submit_as(nullptr, caller.location, std::forward<Body>(body));
    }
    /// The body takes a `Completion` before the views, which are valid until that is settled.
    template <class Body, detail::PushArgument... Accesses>
    void push_async(const PushOptions& options, Body&& body,
                    const Accesses&... accesses) requires(sizeof...(Accesses) != 0) {
        push_as<true>(&options, std::forward<Body>(body), accesses...);
    }
    template <class Body, detail::PushArgument... Accesses>
    void push_async(Body&& body, const Accesses&... accesses) requires(sizeof...(Accesses) != 0) {
        push_as<true>(nullptr, std::forward<Body>(body), accesses...);
    }
    template <class Body>
    void push_async(const PushOptions& options, Body&& body, detail::Caller caller = detail::here()) {
        push_alone<true>(&options, std::forward<Body>(body), caller);
    }
    template <class Body>
    void push_async(Body&& body, detail::Caller caller = detail::here()) {
        push_alone<true>(nullptr, std::forward<Body>(body), caller);
    }

    /// Pushes a reader that only brings the buffer to `device`, ahead of the operations that need it there.
    template <class T>
    void prefetch(const Buffer<T>& buffer, Device device, detail::Caller caller = detail::here()) {
        push(
            {.name = "prefetch", .lane = Lane::copy, .device = device}, [](View<const T>) {}, read(buffer, caller));
    }
    template <class T, std::size_t Rank, GridLayout Layout>
    void prefetch(const Grid<T, Rank, Layout>& box, Device device, detail::Caller caller = detail::here()) {
        push(
            {.name = "prefetch", .lane = Lane::copy, .device = device}, [](auto /*view*/) {}, read(box, caller));
    }

    /// Waits for the writers of a buffer or an object, brings it to the host, and returns a guard that holds later
    /// writers off: a `HostGuard<T>`, or an `ObjectGuard<const T>`.
    /// @throws OpError  if it is poisoned or unwritten, or the host has no room for it.
    template <detail::Guarded Handle>
    [[nodiscard]] typename detail::Guards<Handle>::Reader host_read(const Handle& handle,
                                                                    detail::Caller caller = detail::here()) {
        return {*core_, read(handle, caller)};
    }
    /// As `host_read`, but ordered and counted as a `write`, which ends with its guard: a `HostWriteGuard<T>`, or an
    /// `ObjectGuard<T>`. Elements that nothing has written start as zeros.
    template <detail::Guarded Handle>
    [[nodiscard]] typename detail::Guards<Handle>::Writer host_write(const Handle& handle,
                                                                     detail::Caller caller = detail::here()) {
        return {*core_, write(handle, caller)};
    }

    /// As those of `Engine`, for a buffer or an object, or for its `read` or `write`. They move no data, but
    /// write the changes to a buffer on a file back.
    void wait(const detail::BufferArgument& access);
    bool wait_for(const detail::BufferArgument& access, std::chrono::duration<double> timeout);
    template <detail::Guarded Handle>
    void wait(const Handle& handle) {
        wait(read(handle));
    }
    template <detail::Guarded Handle>
    bool wait_for(const Handle& handle, std::chrono::duration<double> timeout) {
        return wait_for(read(handle), timeout);
    }
    Task<> ready(const detail::BufferArgument& access);
    template <detail::Guarded Handle>
    Task<> ready(const Handle& handle) {
        return ready(read(handle));
    }
    [[nodiscard]] std::string explain(const detail::BufferArgument& access);
    template <detail::Guarded Handle>
    [[nodiscard]] std::string explain(const Handle& handle) {
        return explain(read(handle));
    }
    template <detail::Guarded Handle>
    void clear_error(const Handle& handle) {
        heal(write(handle));
    }

    /// For `PushOptions::device` in this storage. There can be 31.
    /// @throws std::invalid_argument  if the resource or a copy function is missing.
    [[nodiscard]] Device add_device(DeviceOptions options);

    [[nodiscard]] PoolStatistics statistics(Device device = {}) const;
    /// What has been moved since the storage was made.
    [[nodiscard]] Traffic traffic(Device device = {}) const;
    /// Gives what the pools have cached back to their resources.
    void trim();

private:
    explicit Storage(const detail::BufferRange& range);

    template <bool Async, class Body, class... Accesses>
    void push_as(const PushOptions* options, Body&& body, const Accesses&... accesses) {
        if constexpr ((detail::IsReduction<Accesses> || ...)) {
            detail::ReducingPush reducing{*core_, options};
            push_through<Async>(reducing, options, std::forward<Body>(body), detail::bind_to(reducing, accesses)...);
        } else {
            push_through<Async>(*this, options, std::forward<Body>(body), accesses...);
        }
    }
    template <bool Async, class Pusher, class Body, class... Accesses>
    static void push_through(Pusher& pusher, const PushOptions* options, Body&& body, const Accesses&... accesses) {
        using Closure = detail::BufferBody<std::decay_t<Body>, Accesses...>;
        detail::PerAccess<Access, Accesses...> all;
        detail::PerAccess<detail::Slice, Accesses...> slices;
        if constexpr (!Closure::fixed) {
            all.resize((detail::Passing<Accesses>::count(accesses) + ...));
            slices.resize(all.size());
        }
        detail::PushList list{all, slices.data()};
        (detail::Passing<Accesses>::list(accesses, list), ...);
        pusher.push_listed(detail::refer_to<Async>(Closure{std::forward<Body>(body), accesses...}), list, options);
    }
    template <bool Async, class Body>
    void push_alone(const PushOptions* options, Body&& body, detail::Caller caller) {
        detail::PushList list{{}, nullptr};
        list.location = caller.location;
        push_listed(detail::refer_to<Async>(detail::BufferBody<std::decay_t<Body>>{std::forward<Body>(body)}), list,
                    options);
    }
    // `location` serves if no access has one.
    template <class Body, class... Accesses>
    auto submit_as(const PushOptions* options, SourceLocation location, Body&& body, const Accesses&... accesses) {
        using Producer = detail::ResultBody<std::decay_t<Body>, Accesses...>;
        using Result = typename Producer::Result;
        detail::BufferRange range = make_result(detail::object_type<detail::Slot<Result>>, options);
        push_as<false>(options, Producer{std::in_place, std::forward<Body>(body)},
                       detail::ResultAccess{detail::Buffers::argument(range, AccessMode::overwrite, location)},
                       accesses...);
        return detail::Objects::make<Result>(std::move(range));
    }

    detail::BufferRange make(std::size_t size_bytes, std::string_view name, std::size_t alignment_bytes,
                             std::size_t least_alignment_bytes);
    detail::BufferRange open(const std::string& path, const FileOptions& options, std::size_t element_bytes,
                             std::size_t alignment_bytes);
    static detail::BufferRange pin(detail::BufferRange range) noexcept;
    detail::BufferRange adopt(std::span<std::byte> memory, std::string_view name, std::shared_ptr<void> owner,
                              std::size_t alignment_bytes);
    detail::BufferRange start_as_zeros(detail::BufferRange range, detail::Caller caller);
    detail::BufferRange make_object(const detail::ObjectType& type, std::string_view name);
    void start_with_value(const detail::BufferRange& range, detail::Caller caller);
    detail::BufferRange make_result(const detail::ObjectType& type, const PushOptions* options);
    void push_listed(detail::BodyRef body, detail::PushList& list, const PushOptions* options);
    void heal(const detail::BufferArgument& access);

    detail::StorageCore* core_ = nullptr;
    bool is_first_ = false;
};

}  // namespace rwflow
