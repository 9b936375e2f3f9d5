#include "storage/checked/checked_access.hpp"

#include <cstring>

#include "engine/base/scope_exit.hpp"
#include "storage/checked/end_watch.hpp"
#include "storage/checked/fault_handler.hpp"
#include "storage/checked/registry.hpp"
#include "storage/checked/stepping.hpp"

namespace rwflow::detail {
namespace {

// Sealed on each side of a part: the rest of its buffer, up to this or the part's own size.
constexpr std::size_t usual_guard_bytes = std::size_t{64} << 10;
constexpr std::size_t grid_guard_bytes = std::size_t{256} << 20;
// Code may count on more alignment in the user's memory than its type has: up to that of the widest vectors.
constexpr std::size_t wrap_alignment_bytes = 64;

std::string problem_text(const Window& window, Breach breach, const void* address) {
    const std::ptrdiff_t byte = static_cast<std::ptrdiff_t>(window.offset_bytes) +
                                (static_cast<const std::byte*>(address) - window.bytes.data());
    if (window.is_of_grid && (breach == Breach::before_start || breach == Breach::past_end)) {
        breach = Breach::outside_box;
    }
    std::string problem = "at byte " + std::to_string(byte) + " it ";
    for (const std::string_view piece : describe_breach(window, breach)) {
        problem += piece;
    }
    const bool outside = std::cmp_less(byte, window.offset_bytes) ||
                         std::cmp_greater_equal(byte, window.offset_bytes + window.bytes.size());
    if (outside && breach != Breach::late_use && breach != Breach::outside_box) {
        problem += " The view has bytes " + std::to_string(window.offset_bytes) + " to " +
                   std::to_string(window.offset_bytes + window.bytes.size() - 1) + '.';
    }
    return problem;
}

std::string change_text(const BufferBytes& piece) {
    return piece.buffer->label() + " changed while it was declared as read, within bytes " +
           std::to_string(piece.offset_bytes) + " to " + std::to_string(piece.offset_bytes + piece.size() - 1) +
           ". This operation wrote to it, or other code that ran meanwhile. " + std::string{advice_on_writes};
}

// Under the registry's lock, once the real bytes have what the operation has written.
void update_margins(const Overlap& overlap) noexcept {
    for (const BufferBytes& piece : overlap.written) {
        WindowRegistry::instance().margins.update({piece.begin, piece.end});
    }
}

// A violation outranks what the body has thrown, which may only be its effect.
void inspect(const Operation& operation, std::exception_ptr& error) noexcept {
    end_watches();
    WindowRegistry& registry = WindowRegistry::instance();
    std::unique_lock lock{registry};
    const auto entry = registry.operations.extract(&operation);
    std::string problem;
    if (!entry.empty()) {
        lock.unlock();
        copy_back(entry.mapped());
        problem = std::move(entry.mapped().problem);
        lock.lock();
        for (const auto& [start, overlap] : entry.mapped().overlaps) {
            if (overlap.window == nullptr) {
                continue;
            }
            if (const std::byte* changed = registry.margins.remove(*overlap.window)) {
                const Breach breach = overlap.window->breach_at(changed);  // Between two views, it is past the first.
                problem = problem_text(*overlap.window, breach == Breach::write ? Breach::past_end : breach, changed);
            }
            registry.windows->end(*overlap.window);
            update_margins(overlap);
        }
    }
    for (bool first = true; Window* window = registry.windows ? registry.windows->breached_by(operation) : nullptr;) {
        if (std::exchange(first, false)) {
            problem = problem_text(*window, window->breach, window->breached_at);
        }
        registry.windows->mend(*window);
    }
    lock.unlock();
    if (!problem.empty()) {
        error = std::make_exception_ptr(BadAccess{problem});
    }
}

// Null if there is no room.
Window* open_window(const Overlap& overlap, std::string holder, const Operation* owner, bool watched) {
    const BufferBytes& piece = overlap.whole;
    const BufferState& buffer = *piece.buffer;
    const std::size_t rest_bytes = buffer.known_bytes() - std::min(buffer.known_bytes(), piece.size());
    const bool is_of_grid = buffer.residency().has_grid.load(std::memory_order_relaxed);
    const bool guards_all = is_of_grid && rest_bytes > usual_guard_bytes && os::address_space_is_free();
    const Windows::Layout layout{
        .alignment_bytes = std::max<std::size_t>(buffer.alignment_bytes, buffer.wrapped ? wrap_alignment_bytes : 1),
        .guard_bytes = std::clamp<std::size_t>(
            rest_bytes, 1, std::max(guards_all ? grid_guard_bytes : usual_guard_bytes, piece.size())),
        .short_last_page = watched};
    WindowRegistry& registry = WindowRegistry::instance();
    Window wanted{std::move(holder), buffer.label(), owner, piece.offset_bytes, true};
    wanted.is_of_grid = is_of_grid;
    for (const BufferBytes& run : owner == nullptr ? std::span{overlap.written} : std::span<const BufferBytes>{}) {
        wanted.written.emplace_back(run.begin, run.end);
    }
    std::unique_lock lock{registry};
    Window* window = registry.windows->open(std::move(wanted), {piece.begin, piece.end}, layout);
    if (window == nullptr) {
        return nullptr;
    }
    ScopeExit undo{[&] {
        registry.margins.remove(*window);
        registry.windows->end(*window);
    }};
    const std::span block{piece.begin - piece.offset_bytes, buffer.known_bytes()};
    const auto shown = [&](std::byte* real) { return window->bytes.data() + (real - piece.begin); };
    std::byte* from = window->pages.data();
    for (const BufferBytes& run : overlap.runs) {
        registry.margins.add(*window, {from, shown(run.begin)}, block, buffer.wrapped);
        from = shown(run.end);
    }
    registry.margins.add(*window, {from, window->pages.data() + window->pages.size()}, block, buffer.wrapped);
    undo.dismiss();
    lock.unlock();
    for (const BufferBytes& run : overlap.runs) {
        std::memcpy(shown(run.begin), run.begin, run.size());
    }
    if (!piece.writes) {
        lock.lock();  // An update of a margin changes the protection too.
        window->writable = false;
        os::protect_pages(window->pages.data(), window->pages.size(), os::PageAccess::read);
    }
    return window;
}

}  // namespace

CheckedAccess::CheckedAccess(Core& core, const Devices& devices, bool own_host_memory)
    : core_{core}, devices_{devices}, own_host_memory_{own_host_memory} {
    WindowRegistry::instance().add_storage();
    ScopeExit undo{[] { WindowRegistry::instance().remove_storage(); }};
    can_watch_ = stepping::is_possible();
    undo.dismiss();
    core.inspector.store(inspect, std::memory_order_relaxed);
    if (!core.runs_on_callers) {
        core.before_shared_loop.store(end_watches, std::memory_order_relaxed);
    }
}

CheckedAccess::~CheckedAccess() { WindowRegistry::instance().remove_storage(); }

// Another process or a device may know the memory of a resource, or page-locked memory. A body may reach wrapped
// memory through the user's own pointer as well, and must then see its own writes.
bool CheckedAccess::may_move(const BufferState& buffer, bool writes) const noexcept {
    if (buffer.residency().host.borrowed) {
        return !writes;
    }
    return own_host_memory_ && (!buffer.wants_pinned || buffer.residency().host.pool == &devices_.space(0).pool);
}

void CheckedAccess::warn_of_no_room() noexcept {
    if (!warned_.exchange(true, std::memory_order_relaxed)) {
        core_.log.write(LogLevel::warning,
                        "checked access has no room for another view: 8192 are in use, or the address space is full. "
                        "The use of such a view after its end is not noticed.");
    }
}

void CheckedAccess::open_views(const Staging& staging, std::span<const BufferUse> uses) {
    if (is_gpu(staging.device)) {
        return;
    }
    const MemoryResource& resource = *devices_.space(staging.device).options.resource;
    stepping::begin_own_calls();
    const ScopeExit done{[] { stepping::end_own_calls(); }};
    // An asynchronous body hands its views to other threads.
    const bool watched = can_watch_ && !staging.operation->body->async && handles_every_fault();
    WindowRegistry& registry = WindowRegistry::instance();
    for (Overlap& found : find_overlaps(staging, uses)) {
        const BufferState& buffer = *found.whole.buffer;
        const bool wrapped = staging.device == 0 && buffer.residency().host.borrowed;
        if (!wrapped && !resource.host_accessible()) {
            continue;
        }
        // Listed first, so that its window is ended whatever fails.
        std::unique_lock lock{registry};
        Overlap& overlap =
            registry.operations[staging.operation].overlaps.emplace(found.whole.begin, std::move(found)).first->second;
        lock.unlock();
        if (staging.device == 0 && may_move(buffer, overlap.whole.writes)) {
            overlap.window =
                open_window(overlap, "operation " + staging.operation->describe(), staging.operation, watched);
            if (overlap.window == nullptr) {
                warn_of_no_room();
            }
        }
        if (overlap.window == nullptr || overlap.whole.writes || wrapped) {
            overlap.hash_unwritten();
        }
        if (watched && overlap.window != nullptr) {
            lock.lock();
            end_watch::start(*overlap.window);
        }
    }
}

void CheckedAccess::keep_until_end(const Staging& staging, std::shared_ptr<void> kept) {
    WindowRegistry& registry = WindowRegistry::instance();
    const std::lock_guard guard{registry};
    registry.operations[staging.operation].kept.swap(kept);
}

std::span<std::byte> CheckedAccess::view(const Staging& staging, std::span<std::byte> bytes) noexcept {
    WindowRegistry& registry = WindowRegistry::instance();
    const std::lock_guard guard{registry};
    const auto entry = registry.operations.find(staging.operation);
    if (bytes.empty() || entry == registry.operations.end()) {
        return bytes;
    }
    const auto& overlaps = entry->second.overlaps;
    const auto after = overlaps.upper_bound(bytes.data());
    const Overlap* overlap = after != overlaps.begin() ? &std::prev(after)->second : nullptr;
    const bool inside = overlap != nullptr && std::less{}(bytes.data(), overlap->whole.end);
    return inside ? std::span{overlap->shown(bytes.data()), bytes.size()} : bytes;
}

void CheckedAccess::compare(const Staging& staging) noexcept {
    end_watches();
    WindowRegistry& registry = WindowRegistry::instance();
    std::unique_lock lock{registry};
    const auto entry = registry.operations.find(staging.operation);
    if (entry == registry.operations.end()) {
        return;
    }
    OpenViews& views = entry->second;
    std::vector<const Overlap*> opened;
    for (const auto& [start, overlap] : views.overlaps) {
        if (overlap.window == nullptr) {
            update_margins(overlap);
        } else if (overlap.window->was_opened && !overlap.whole.writes) {
            opened.push_back(&overlap);
        }
    }
    lock.unlock();
    for (const Overlap* overlap : opened) {
        if (std::ranges::any_of(overlap->runs, [&](const BufferBytes& run) {
                return std::memcmp(overlap->shown(run.begin), run.begin, run.size()) != 0;
            })) {
            views.problem = change_text(overlap->whole);
        }
    }
    for (const auto& [start, overlap] : views.overlaps) {
        for (const auto& [piece, hash] : overlap.unwritten) {
            if (overlap.hash(piece) != hash) {
                views.problem = change_text(piece);
                return;
            }
        }
    }
}

std::span<std::byte> CheckedAccess::open_guard(const BufferArgument& argument, std::span<std::byte> bytes) {
    const BufferState& buffer = static_cast<const BufferState&>(*argument.buffer);
    const bool writes = argument.mode != AccessMode::read;
    if (bytes.empty() || !may_move(buffer, writes)) {
        return bytes;
    }
    const BufferBytes piece{bytes.data(), bytes.data() + bytes.size(), &buffer, argument.slice.offset_bytes, writes};
    Overlap overlap{.whole = piece};
    (argument.slice.box != nullptr ? argument.slice.box->moved_to(0) : Region::range(0, bytes.size()))
        .for_each_run(
            [&](ByteRange run) { overlap.runs.push_back(piece.part(piece.begin + run.begin, piece.begin + run.end)); });
    if (writes) {
        overlap.written = overlap.runs;
    }
    const Window* window =
        open_window(overlap,
                    "the guard " + operation_label(writes ? "host_write" : "host_read", argument.location.file,
                                                   argument.location.line, 0),
                    nullptr, false);
    if (window == nullptr) {
        warn_of_no_room();
    }
    return window != nullptr ? window->bytes : bytes;
}

// A guard may show wrapped memory that lies in the window of some operation.
void CheckedAccess::end_guard(std::span<std::byte> shown) noexcept {
    WindowRegistry& registry = WindowRegistry::instance();
    const std::lock_guard guard{registry};
    Window* window = shown.empty() ? nullptr : registry.windows->find(shown.data());
    if (window != nullptr && window->owner == nullptr && !window->ended) {
        registry.margins.remove(*window);
        for (const std::span<std::byte> real : std::exchange(window->written, {})) {
            const std::size_t offset_bytes = reinterpret_cast<std::uintptr_t>(real.data()) - window->original;
            std::memcpy(real.data(), window->bytes.data() + offset_bytes, real.size());
            registry.margins.update(real);
        }
        registry.windows->end(*window);
    }
}

}  // namespace rwflow::detail
