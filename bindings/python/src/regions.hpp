// Note [Regions]
// Each view that a pending operation names is a region, with two variables. Regions are found by address, so it does
// not matter how a view was made. For a region R, and each other region Q that overlaps it:
//   a reader of R reads R.data, R.readers and Q.data;
//   a writer of R writes R.data, and reads Q.data and Q.readers.
// So tiles of one matrix only read what they have in common, and run in parallel. An operation finds the regions of all
// earlier ones that are pending, so it follows their writers through Q.data. To follow Q's readers too, a writer first
// puts a step that writes Q.readers behind them.
//
// An operation keeps its arrays alive, so their memory is not reused while it is pending. A region outlives its
// operations only if it may be poisoned, and then only as long as the owner of its memory.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "bindings/python/src/gil.hpp"
#include "bindings/python/src/layout.hpp"

namespace rwflow::python {

/// Accesses that keep their variables alive.
using Uses = std::vector<std::pair<Var, AccessMode>>;

/// The GIL guards it, and no member runs Python code that could release the GIL.
class Regions {
public:
    struct Region {
        Var data;
        Var readers;
        std::size_t users = 0;
        bool has_new_readers = false;
        Kept owner{};  // While it may be poisoned: what `_support.watch_owner` gives.
    };
    using Handle = std::map<Layout, Region>::iterator;

    explicit Regions(Engine& engine) noexcept : engine_{engine} {}

    /// The layout must not be empty. Each call needs a `release`.
    Handle acquire(const Layout& layout, const char* name);
    void release(Handle region) noexcept;

    /// Appends what an access to the region needs. The GIL must be held until that is in the graph.
    void list(Handle region, AccessMode mode, Uses& uses);
    /// Appends what to wait for.
    void list_for_wait(const Layout& layout, bool writes, Uses& uses);
    [[nodiscard]] bool knows(const Layout& layout) { return !overlapping(layout).empty(); }
    /// Heals every region that overlaps it.
    void clear_error(const Layout& layout);

private:
    [[nodiscard]] std::vector<Handle> overlapping(const Layout& layout);
    void follow_readers(Region& region, Uses& uses);
    static bool is_stale(const Layout& layout, const Region& region);

    Engine& engine_;
    std::map<Layout, Region> regions_;
    std::size_t sweep_size_ = 0;
};

struct ReleaseBuffer {
    void operator()(Py_buffer* view) const noexcept;
};
/// While it lives, the object refuses to move or free its memory. Dropping it needs the GIL.
using Export = std::unique_ptr<Py_buffer, ReleaseBuffer>;

/// The memory of an object with the buffer protocol or DLPack.
struct ForeignMemory {
    Layout layout;
    bool read_only = false;
    Export pin{};
};
std::optional<ForeignMemory> memory_of(nb::handle object);

}  // namespace rwflow::python
