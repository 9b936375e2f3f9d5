// Tells AddressSanitizer which memory is free. The symbols are weak, so it is enough that the program has it.
#pragma once

#include <cstddef>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void __asan_poison_memory_region(const volatile void*, std::size_t);
[[gnu::weak, gnu::visibility("default")]] void __asan_unpoison_memory_region(const volatile void*, std::size_t);
}
// NOLINTEND(readability-identifier-naming)

namespace rwflow::detail {

class Poisoner {
public:
    explicit Poisoner(bool host_accessible) noexcept
        : active_{host_accessible && &__asan_poison_memory_region != nullptr} {}

    [[nodiscard]] bool active() const noexcept { return active_; }
    void forbid(const void* start, std::size_t size_bytes) const noexcept {
        if (active_) {
            __asan_poison_memory_region(start, size_bytes);
        }
    }
    void allow(const void* start, std::size_t size_bytes) const noexcept {
        if (active_) {
            __asan_unpoison_memory_region(start, size_bytes);
        }
    }

private:
    bool active_;
};

}  // namespace rwflow::detail
