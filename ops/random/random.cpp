#include <cmath>
#include <rwflow/ops/kernel.hpp>
#include <rwflow/ops/random.hpp>

#include "ops/array/execute.hpp"

namespace rwflow::ops {
namespace {

using detail::arrays::Draw;

/// Between two launches of a replay: 2^64 over the golden ratio, which keeps them far from the seeds that people
/// choose.
constexpr std::uint64_t seed_step = 0x9E37'79B9'7F4A'7C15;

/// As the type holds it.
double rounded(double value, DType dtype, const Call& call) {
    if (dtype != DType::float32 && dtype != DType::float64) {
        call.refuse("random arrays are float32 or float64, not " + std::string{to_string(dtype)} + ". Cast one.");
    }
    return dtype == DType::float32 ? static_cast<float>(value) : value;
}

Array drawn(const Call& call, Storage& storage, const Shape& shape, Device device, const Draw& recipe) {
    Array made = detail::Arrays::make_known(storage, shape, recipe.dtype, device, call);
    const auto kernel = [recipe](Context& context, const ArrayView<std::byte>& out) {
        Draw draw = recipe;
        draw.seed += context.launch() * seed_step;
        draw.out = out.data();
        draw.count = out.shape().size();
        execute(context, draw);
    };
    push(call, device, kernel, output<std::byte>(made));
    return made;
}

}  // namespace

Array uniform(Storage& storage, const Shape& shape, RandomKey key, double low, double high, DType dtype, Device device,
              Caller caller) {
    const Call call{"uniform", caller};
    low = rounded(low, dtype, call);
    high = rounded(high, dtype, call);
    if (!(low < high) || !std::isfinite(rounded(high - low, dtype, call))) {
        call.refuse("the range from " + std::to_string(low) + " to " + std::to_string(high) +
                    " is empty, or too wide for " + std::string{to_string(dtype)});
    }
    const double largest = dtype == DType::float32 ? std::nextafter(static_cast<float>(high), static_cast<float>(low))
                                                   : std::nextafter(high, low);
    return drawn(call, storage, shape, device, {false, dtype, key.seed, key.stream, low, high - low, largest});
}

Array normal(Storage& storage, const Shape& shape, RandomKey key, double mean, double deviation, DType dtype,
             Device device, Caller caller) {
    const Call call{"normal", caller};
    if (!std::isfinite(rounded(mean, dtype, call)) || !std::isfinite(rounded(deviation, dtype, call)) ||
        deviation < 0) {
        call.refuse("the mean is " + std::to_string(mean) + " and the deviation " + std::to_string(deviation) +
                    ". Both must be finite, and the deviation must not be negative.");
    }
    return drawn(call, storage, shape, device, {true, dtype, key.seed, key.stream, mean, deviation});
}

}  // namespace rwflow::ops
