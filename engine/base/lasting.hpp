// A static object that is never destroyed, since threads and other destructors may need it while the process exits.
// It is not on the heap, so `dlclose` frees it. What it owns, it must give up when that is no longer in use.
//
//     static Lasting<Registry> registry;
#pragma once

#include <array>
#include <cstddef>
#include <new>

namespace rwflow::detail {

template <class T>
class Lasting {
public:
    Lasting() { ::new (bytes_.data()) T{}; }
    Lasting(const Lasting&) = delete;
    Lasting& operator=(const Lasting&) = delete;

    T& get() noexcept { return *std::launder(reinterpret_cast<T*>(bytes_.data())); }

private:
    alignas(T) std::array<std::byte, sizeof(T)> bytes_;
};

}  // namespace rwflow::detail
