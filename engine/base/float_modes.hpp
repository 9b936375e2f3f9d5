// A thread's floating-point modes: rounding, flushing of subnormal numbers, precision, and which exceptions trap.
//
// Every push and every body reads them, and `fegetmode` is a call into libm. So the registers are read directly.
#pragma once

#include <bit>
#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace rwflow::detail {

class FloatModes {
public:
    /// Those of the calling thread.
    [[nodiscard]] static FloatModes current() noexcept {
        FloatModes modes;
#if defined(__x86_64__)
        std::uint16_t x87 = 0;
        asm volatile("fnstcw %0" : "=m"(x87));
        modes.bits_ = std::uint32_t{x87} << 16 | (_mm_getcsr() & sse_modes);
#elif defined(__aarch64__)
        std::uint64_t control = 0;
        asm volatile("mrs %0, fpcr" : "=r"(control));
        modes.bits_ = static_cast<std::uint32_t>(control);
#else
        modes.bits_ = static_cast<std::uint32_t>(std::fegetround());
#endif
        return modes;
    }

    /// For a public header, which cannot name this class.
    [[nodiscard]] std::uint32_t bits() const noexcept { return bits_; }
    [[nodiscard]] static FloatModes of(std::uint32_t bits) noexcept { return std::bit_cast<FloatModes>(bits); }

    /// Gives them to the calling thread.
    void adopt() const noexcept {
        if (current() != *this) [[unlikely]] {
            set();
        }
    }

    friend bool operator==(FloatModes, FloatModes) = default;

private:
    static constexpr std::uint32_t sse_modes =
        0xffc0;  // The lower bits are the flags of exceptions that have happened.

    [[gnu::noinline]] void set() const noexcept {
#if defined(__x86_64__)
        // The x87 unit would trap at once if a flag were still set for an exception that is now unmasked.
        const auto x87 = static_cast<std::uint16_t>(bits_ >> 16);
        std::uint16_t flags = 0;
        asm volatile("fnstsw %0" : "=m"(flags));
        if ((flags & ~x87 & 0x3f) != 0) {
            asm volatile("fnclex");
        }
        asm volatile("fldcw %0" : : "m"(x87));
        _mm_setcsr((_mm_getcsr() & ~sse_modes) | (bits_ & sse_modes));
#elif defined(__aarch64__)
        asm volatile("msr fpcr, %0" : : "r"(std::uint64_t{bits_}));
#else
        std::fesetround(static_cast<int>(bits_));
#endif
    }

    std::uint32_t bits_ = 0;
};

/// Gives the calling thread back the modes that it had.
class KeptFloatModes {
public:
    KeptFloatModes() noexcept = default;
    KeptFloatModes(const KeptFloatModes&) = delete;
    KeptFloatModes& operator=(const KeptFloatModes&) = delete;
    ~KeptFloatModes() { kept_.adopt(); }

private:
    const FloatModes kept_ = FloatModes::current();
};

}  // namespace rwflow::detail
