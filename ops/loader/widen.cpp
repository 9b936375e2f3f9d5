#include "ops/loader/widen.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/loader/widen.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rwflow::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

void widen_bytes(const std::uint8_t* bytes, float scale, float offset, float* out, std::size_t count) {
    const hn::ScalableTag<float> floats;
    const hn::Rebind<std::int32_t, decltype(floats)> words;
    const hn::Rebind<std::uint8_t, decltype(floats)> narrow;
    std::size_t at = 0;
    for (; at + hn::Lanes(floats) <= count; at += hn::Lanes(floats)) {
        const auto values = hn::ConvertTo(floats, hn::PromoteTo(words, hn::LoadU(narrow, bytes + at)));
        hn::StoreU(hn::Add(hn::Mul(values, hn::Set(floats, scale)), hn::Set(floats, offset)), floats, out + at);
    }
    for (; at < count; ++at) {
        out[at] = static_cast<float>(bytes[at]) * scale + offset;
    }
}

}  // namespace rwflow::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rwflow::detail {

HWY_EXPORT(widen_bytes);

void widen(const std::uint8_t* bytes, float scale, float offset, std::span<float> out) {
    HWY_DYNAMIC_DISPATCH(widen_bytes)(bytes, scale, offset, out.data(), out.size());
}

}  // namespace rwflow::detail
#endif
