#include "storage/checked/registry.hpp"

#include <unistd.h>

#include "engine/base/pages.hpp"
#include "storage/checked/end_watch.hpp"
#include "storage/checked/fault_handler.hpp"
#include "storage/checked/stepping.hpp"

namespace rwflow::detail {
namespace {

// More than there can be threads that fault together. An access that goes on faulting is no read or write.
constexpr unsigned max_faults = 2 * 4096;
constexpr std::size_t scarce_reserved_bytes = std::size_t{64} << 20;

constexpr std::string_view advice_on_ends = "Keep the Buffer instead of a view or pointer, and declare it at each use.";
constexpr std::string_view advice_on_bounds = "Stay within size(), or declare a part that has every element in use.";
constexpr std::string_view advice_on_boxes = "Stay within indices(), or declare a larger box, such as its halo.";

[[gnu::tls_model("initial-exec")]] constinit thread_local bool holds_registry = false;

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

bool on_fault(const siginfo_t& info, void* context) noexcept {
    if (holds_registry) {
        return false;
    }
    const void* const address = info.si_addr;
    WindowRegistry& registry = WindowRegistry::instance();
    std::unique_lock lock{registry};
    if (!registry.windows) {
        return false;
    }
    Window* window = registry.windows->find(address);
    if (window != nullptr && window->faults < max_faults) {
        if (!window->ended && end_watch::lets_through(*window, address, context)) {
            return true;
        }
        const Operation* culprit = find_culprit(*window);
        if (culprit != nullptr && registry.windows->breach(*window, *culprit, address)) {
            return true;
        }
        print_line(culprit != nullptr ? "an operation " : "a thread outside any checked operation ",
                   describe_breach(*window, window->breach_at(address)));
    } else if (window == nullptr && registry.windows->covers(address)) {
        print_line("a view was used so long after its end that its names are forgotten. ", std::array{advice_on_ends});
    } else {
        // The zeros that it has read may be why it crashes.
        const Frame* frame = Frame::current;
        if (const Window* earlier = frame != nullptr ? registry.windows->breached_by(frame->operation) : nullptr) {
            print_line("before it crashed, an operation ", describe_breach(*earlier, earlier->breach));
        }
        return false;
    }
    lock.unlock();
    std::abort();
}

bool on_step(const siginfo_t& /*info*/, void* context) noexcept {
    if (!end_watch::is_stepping()) {
        return false;
    }
    const std::lock_guard guard{WindowRegistry::instance()};
    end_watch::finish_step(context);
    return true;
}

bool on_system_call(const siginfo_t& info, void* context) noexcept {
    if (!stepping::is_stopped_call(info)) {
        return false;
    }
    if (!stepping::make_harmless_call(info, context)) {
        end_watches();
        stepping::repeat_call(info, context);
    }
    return true;
}

constexpr std::array<std::pair<int, FaultFilter>, 3> fault_filters{
    {{SIGSEGV, on_fault}, {SIGTRAP, on_step}, {SIGSYS, on_system_call}}};

}  // namespace

WindowRegistry& WindowRegistry::instance() {
    static Lasting<WindowRegistry> registry;
    return registry.get();
}

void WindowRegistry::add_storage() {
    Windows::Limits limits;
    if (!os::address_space_is_free()) {
        limits.reserved_bytes = scarce_reserved_bytes;
    }
    const std::lock_guard guard{*this};
    if (storages_++ == 0) {
        windows.emplace(limits);
        for (const auto& [signal, filter] : fault_filters) {
            install_fault_handler(signal, filter);
        }
    }
}

void WindowRegistry::remove_storage() noexcept {
    const std::lock_guard guard{*this};
    if (--storages_ == 0) {
        for (const auto& [signal, filter] : fault_filters) {
            remove_fault_handler(signal);
        }
        margins = {};
        windows.reset();
        operations = decltype(operations){};
    }
}

// Waiting for the lock may yield, and its holder must not get a SIGSYS, whose handler takes it too.
void WindowRegistry::lock() noexcept {
    stepping::begin_own_calls();
    holds_registry = true;
    lock_.lock();
}

void WindowRegistry::unlock() noexcept {
    lock_.unlock();
    holds_registry = false;
    stepping::end_own_calls();
}

void WindowRegistry::recover_in_child() noexcept {
    end_watch::end_all();
    operations.clear();
    if (windows) {
        windows->forget_operations();
    }
}

void end_watches() noexcept {
    if (end_watch::is_active()) {
        const std::lock_guard guard{WindowRegistry::instance()};
        end_watch::end_all();
    }
}

std::array<std::string_view, 6> describe_breach(const Window& window, Breach breach) noexcept {
    switch (breach) {
        case Breach::late_use:
            return {"used ",       window.buffer,         " through a view of ",
                    window.holder, ", which had ended. ", advice_on_ends};
        case Breach::before_start:
            return {
                "went before the start of a view of ", window.buffer, " in ", window.holder, ". ", advice_on_bounds};
        case Breach::past_end:
            return {"went past the end of a view of ", window.buffer, " in ", window.holder, ". ", advice_on_bounds};
        case Breach::outside_box:
            return {"went outside a box of ", window.buffer, " in ", window.holder, ". ", advice_on_boxes};
        case Breach::write:
            break;
    }
    return {"wrote to ", window.buffer, " through a read view of ", window.holder, ". ", advice_on_writes};
}

}  // namespace rwflow::detail
