// Arrays as handles, and operators written as docs/arrays.md says.
#include <algorithm>
#include <rwflow/ops.hpp>

#include "tests/support/catch.hpp"

namespace rwflow::ops {
namespace {

using Floats = std::vector<float>;

Array positives(const Array& x, Caller caller = here()) {
    Array y = empty_beside(x, {unknown}, x.dtype());
    const auto kernel = [](Context&, ArrayView<const float> in, Result<float> out) {
        const auto positive = [](float value) { return value > 0; };
        std::ranges::copy_if(in, out.allocate({std::ranges::count_if(in, positive)}).begin(), positive);
    };
    push({"positives", caller}, x.device(), kernel, input<float>(x), result<float>(y));
    return y;
}

TEST_CASE("an array outlives its storage, and views share its elements", "[arrays]") {
    Engine engine;
    Array x;
    {
        Storage storage{engine};
        x = from_host(storage, Floats{1, -2, 3, 4, -5, 6}, {3, 2});
    }
    CHECK(x.rows(1, 2).to_vector<float>() == Floats{3, 4, -5, 6});
    CHECK(x.reshape({unknown, 3}).shape() == Shape{2, 3});
    CHECK(x.rows(0, 2).overlaps(x.rows(1, 2)));
    CHECK_FALSE(x.rows(0, 1).overlaps(x.rows(1, 2)));
    const Array kept = positives(x);
    CHECK(kept.shape() == Shape{unknown});
    CHECK(kept.reshape({2, unknown}).wait_shape() == Shape{2, 2});
    CHECK(positives(kept).to_vector<float>() == Floats{1, 3, 4, 6});
}

}  // namespace
}  // namespace rwflow::ops
