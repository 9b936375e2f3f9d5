#include "storage/checked/checked_access.hpp"

#include <unistd.h>

#include <cstring>
#include <optional>
#include <unordered_map>

#include "engine/base/lasting.hpp"
#include "engine/base/pages.hpp"
#include "storage/checked/fault_handler.hpp"
#include "storage/checked/windows.hpp"

namespace rwflow::detail {
namespace {

// More than there can be threads that fault together. An access that goes on faulting is no read or write.
constexpr unsigned max_faults = 2 * 4096;
constexpr std::size_t scarce_reserved_bytes = std::size_t{64} << 20;

/// Bytes of a buffer, where they really are.
struct BufferBytes {
    std::byte* begin = nullptr;
    std::byte* end = nullptr;
    const BufferState* buffer = nullptr;
    std::size_t offset_bytes = 0;
    bool writes = false;

    [[nodiscard]] std::size_t size() const noexcept { return static_cast<std::size_t>(end - begin); }
    [[nodiscard]] BufferBytes part(std::byte* from, std::byte* to) const noexcept {
        return {from, to, buffer, offset_bytes + static_cast<std::size_t>(from - begin), writes};
    }
};

/// The views of one operation that overlap, and so must share their bytes.
struct Overlap {
    struct Hashed {
        BufferBytes piece;
        std::size_t hash = 0;
    };

    BufferBytes whole;
    std::vector<BufferBytes> written{};  // In order of their starts.
    std::vector<Hashed> unwritten{};
    Window* window = nullptr;

    [[nodiscard]] std::byte* shown(std::byte* real) const noexcept {
        return window != nullptr ? window->bytes.data() + (real - whole.begin) : real;
    }
    // No write gets into a read-only window, but one can go past it.
    [[nodiscard]] std::size_t hash(const BufferBytes& piece) const noexcept {
        const std::byte* start = whole.writes ? shown(piece.begin) : piece.begin;
        return std::hash<std::string_view>{}({reinterpret_cast<const char*>(start), piece.size()});
    }
    void hash_unwritten() {
        std::byte* from = whole.begin;
        const auto add = [&](std::byte* to) {
            if (from < to) {
                unwritten.push_back({whole.part(from, to), hash(whole.part(from, to))});
            }
        };
        for (const BufferBytes& each : written) {
            add(each.begin);
            from = std::max(from, each.end);
        }
        add(whole.end);
    }
};

struct OpenViews {
    std::map<const std::byte*, Overlap> overlaps;  // By their first byte.
    std::string problem;                           // That `compare` has found.
};

/// What all storages share. It is never destroyed: a fault may come at any time.
class Registry final : os::ForkParticipant {
public:
    static Registry& instance() {
        static Lasting<Registry> registry;
        return registry.get();
    }

    // The handler must not wait for the lock on a thread that holds it, as one may whose stack overflows.
    void lock() noexcept {
        held_here = true;
        lock_.lock();
    }
    void unlock() noexcept {
        lock_.unlock();
        held_here = false;
    }
    [[gnu::tls_model("initial-exec")]] static inline constinit thread_local bool held_here = false;

    // Guarded by the lock, which is a leaf.
    int storages = 0;
    std::optional<Windows> windows;
    std::unordered_map<const Operation*, OpenViews> operations;

private:
    friend Lasting<Registry>;
    Registry() { join_forks(); }
    void lock_for_fork() noexcept override { lock(); }
    void unlock_after_fork() noexcept override { unlock(); }
    void recover_in_child() noexcept override {
        operations.clear();
        if (windows) {
            windows->forget_operations();
        }
    }

    SpinLock lock_;
};

std::ptrdiff_t byte_in_buffer(const Window& window, const void* address) noexcept {
    return static_cast<std::ptrdiff_t>(window.offset_bytes) +
           (static_cast<const std::byte*>(address) - window.bytes.data());
}

constexpr std::string_view advice_on_writes = "Declare write or overwrite for a buffer that changes.";
constexpr std::string_view advice_on_ends = "Keep the Buffer instead of a view or pointer, and declare it at each use.";

// In pieces, so that the signal handler can write it with no allocation.
std::array<std::string_view, 6> describe_breach(const Window& window, bool after_end) noexcept {
    if (after_end) {
        return {"used ", window.buffer, " through a view of ", window.holder, ", which had ended. ", advice_on_ends};
    }
    return {"wrote to ", window.buffer, " through a read view of ", window.holder, ". ", advice_on_writes};
}

void print_line(std::string_view start, std::span<const std::string_view> pieces = {}) noexcept {
    const auto print = [](std::string_view text) {
        [[maybe_unused]] const auto ignored = ::write(STDERR_FILENO, text.data(), text.size());
    };
    print("rwflow: checked access: ");
    print(start);
    std::ranges::for_each(pieces, print);
    print("\n");
}

// The operation that is to fail. Its engine must be one that asks for a verdict.
const Operation* find_culprit(const Window& window) noexcept {
    if (window.owner != nullptr) {
        return window.owner;
    }
    const Frame* frame = Frame::current;
    const bool can_fail = frame != nullptr && frame->core.inspector.load(std::memory_order_relaxed) != nullptr;
    return can_fail ? &frame->operation : nullptr;
}

bool on_fault(const void* address) noexcept {
    if (Registry::held_here) {
        return false;
    }
    Registry& registry = Registry::instance();
    std::unique_lock lock{registry};
    if (!registry.windows) {
        return false;
    }
    Window* window = registry.windows->find(address);
    if (window != nullptr && address < window->pages.data() + window->pages.size() && window->faults < max_faults) {
        const Operation* culprit = find_culprit(*window);
        if (culprit != nullptr && registry.windows->breach(*window, *culprit, address)) {
            return true;
        }
        print_line(culprit != nullptr ? "an operation " : "a thread outside any checked operation ",
                   describe_breach(*window, window->ended));
    } else if (window == nullptr && registry.windows->covers(address)) {
        print_line("a view was used so long after its end that its names are forgotten. ", std::array{advice_on_ends});
    } else {
        // The zeros that it has read may be why it crashes.
        const Frame* frame = Frame::current;
        if (const Window* earlier = frame != nullptr ? registry.windows->breached_by(frame->operation) : nullptr) {
            print_line("before it crashed, an operation ", describe_breach(*earlier, earlier->breached_after_end));
        }
        return false;
    }
    lock.unlock();
    std::abort();
}

void copy_back(const OpenViews& views) noexcept {
    for (const auto& [start, overlap] : views.overlaps) {
        if (overlap.window != nullptr) {
            for (const BufferBytes& piece : overlap.written) {
                std::memcpy(piece.begin, overlap.shown(piece.begin), piece.size());
            }
        }
    }
}

// A violation outranks what the body has thrown, which may only be its effect.
void inspect(const Operation& operation, std::exception_ptr& error) noexcept {
    Registry& registry = Registry::instance();
    std::unique_lock lock{registry};
    const auto entry = registry.operations.extract(&operation);
    std::string problem;
    if (!entry.empty()) {
        lock.unlock();
        copy_back(entry.mapped());
        problem = std::move(entry.mapped().problem);
        lock.lock();
        for (const auto& [start, overlap] : entry.mapped().overlaps) {
            if (overlap.window != nullptr) {
                registry.windows->end(*overlap.window);
            }
        }
    }
    for (bool first = true; Window* window = registry.windows ? registry.windows->breached_by(operation) : nullptr;) {
        if (std::exchange(first, false)) {
            problem = "at byte " + std::to_string(byte_in_buffer(*window, window->breached_at)) + " it ";
            for (const std::string_view piece : describe_breach(*window, window->breached_after_end)) {
                problem += piece;
            }
        }
        registry.windows->mend(*window);
    }
    lock.unlock();
    if (!problem.empty()) {
        error = std::make_exception_ptr(BadAccess{problem});
    }
}

// Null if there is no room.
Window* open_window(const BufferBytes& piece, std::string holder, const Operation* owner) {
    Registry& registry = Registry::instance();
    Window wanted{std::move(holder), piece.buffer->label(), owner, piece.offset_bytes};
    std::unique_lock lock{registry};
    Window* window = registry.windows->open(std::move(wanted), {piece.begin, piece.end}, piece.buffer->alignment_bytes);
    lock.unlock();
    if (window != nullptr) {
        std::memcpy(window->bytes.data(), piece.begin, piece.size());
        if (!piece.writes) {
            os::protect_pages(window->pages.data(), window->pages.size(), os::PageAccess::read);
        }
    }
    return window;
}

// By address, not by buffer: memory may have been wrapped twice.
std::vector<Overlap> find_overlaps(const Staging& staging, std::span<const BufferUse> uses) {
    std::vector<BufferBytes> pieces;
    for (const BufferUse& use : uses) {
        if (use.state->size_bytes == unknown_size) {  // An output is opened by `allocate`.
            continue;
        }
        const ByteRange range = range_of(use);
        std::byte* const block = use.residency().replica_on(staging.device)->block.load(std::memory_order_acquire);
        if (const std::span bytes{block + range.begin, range.end - range.begin}; !bytes.empty()) {
            pieces.push_back(
                {bytes.data(), bytes.data() + bytes.size(), use.state, use.offset_bytes, use.mode != AccessMode::read});
        }
    }
    std::ranges::sort(pieces, {}, &BufferBytes::begin);
    std::vector<Overlap> overlaps;
    for (const BufferBytes& piece : pieces) {
        if (overlaps.empty() || !std::less{}(piece.begin, overlaps.back().whole.end)) {
            overlaps.push_back({piece});
        }
        Overlap& overlap = overlaps.back();
        overlap.whole.end = std::max(overlap.whole.end, piece.end);
        if (piece.writes) {
            overlap.whole.writes = true;
            overlap.written.push_back(piece);
        }
    }
    return overlaps;
}

}  // namespace

CheckedAccess::CheckedAccess(Core& core, const Devices& devices, bool own_host_memory)
    : core_{core}, devices_{devices}, own_host_memory_{own_host_memory} {
    Windows::Limits limits;
    if (!os::address_space_is_free()) {
        limits.reserved_bytes = scarce_reserved_bytes;
    }
    Registry& registry = Registry::instance();
    const std::lock_guard guard{registry};
    if (registry.storages++ == 0) {
        registry.windows.emplace(limits);
        install_fault_handler(on_fault);
    }
    core.inspector.store(inspect, std::memory_order_relaxed);
}

CheckedAccess::~CheckedAccess() {
    Registry& registry = Registry::instance();
    const std::lock_guard guard{registry};
    if (--registry.storages == 0) {
        remove_fault_handler();
        registry.windows.reset();
        registry.operations = decltype(registry.operations){};
    }
}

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
    Registry& registry = Registry::instance();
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
        if (staging.device == 0 && !staging.has_box && may_move(buffer, overlap.whole.writes)) {
            overlap.window =
                open_window(overlap.whole, "operation " + staging.operation->describe(), staging.operation);
            if (overlap.window == nullptr) {
                warn_of_no_room();
            }
        }
        if (overlap.window == nullptr || overlap.whole.writes || wrapped) {
            overlap.hash_unwritten();
        }
    }
}

std::span<std::byte> CheckedAccess::view(const Staging& staging, std::span<std::byte> bytes) noexcept {
    Registry& registry = Registry::instance();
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
    Registry& registry = Registry::instance();
    std::unique_lock lock{registry};
    const auto entry = registry.operations.find(staging.operation);
    if (entry == registry.operations.end()) {
        return;
    }
    OpenViews& views = entry->second;
    lock.unlock();
    for (const auto& [start, overlap] : views.overlaps) {
        for (const auto& [piece, hash] : overlap.unwritten) {
            if (overlap.hash(piece) != hash) {
                views.problem = piece.buffer->label() + " changed while it was declared as read, within bytes " +
                                std::to_string(piece.offset_bytes) + " to " +
                                std::to_string(piece.offset_bytes + piece.size() - 1) +
                                ". This operation wrote to it, or other code that ran meanwhile. " +
                                std::string{advice_on_writes};
                return;
            }
        }
    }
}

std::span<std::byte> CheckedAccess::open_guard(const BufferArgument& argument, std::span<std::byte> bytes) {
    const BufferState& buffer = static_cast<const BufferState&>(*argument.buffer);
    if (bytes.empty() || !may_move(buffer, false)) {
        return bytes;
    }
    const Window* window = open_window(
        {bytes.data(), bytes.data() + bytes.size(), &buffer, argument.slice.offset_bytes},
        "the guard " + operation_label("host_read", argument.location.file, argument.location.line, 0), nullptr);
    if (window == nullptr) {
        warn_of_no_room();
    }
    return window != nullptr ? window->bytes : bytes;
}

// A guard may show wrapped memory that lies in the window of some operation.
void CheckedAccess::end_guard(std::span<std::byte> shown) noexcept {
    Registry& registry = Registry::instance();
    const std::lock_guard guard{registry};
    Window* window = shown.empty() ? nullptr : registry.windows->find(shown.data());
    if (window != nullptr && window->owner == nullptr && !window->ended) {
        registry.windows->end(*window);
    }
}

}  // namespace rwflow::detail
