// Rule 5: a body runs in the floating-point modes of its push.
#include <array>
#include <cfenv>
#include <limits>

#include "tests/conformance/spread_engine.hpp"

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

namespace rwflow::test {
namespace {

class Rounding {
public:
    explicit Rounding(int direction) { std::fesetround(direction); }
    Rounding(const Rounding&) = delete;
    Rounding& operator=(const Rounding&) = delete;
    ~Rounding() { std::fesetround(before_); }

private:
    int before_ = std::fegetround();
};

template <class Real>
Real a_third() {
    const volatile Real one = 1, three = 3;
    return one / three;
}

// On x86, `long double` has a unit and modes of its own.
std::pair<float, long double> thirds() { return {a_third<float>(), a_third<long double>()}; }

std::pair<float, long double> thirds_rounded(int direction) {
    const Rounding rounding{direction};
    return thirds();
}

constexpr std::array directions{FE_DOWNWARD, FE_TONEAREST, FE_UPWARD, FE_TOWARDZERO};

}  // namespace

TEST_CASE("rule 5: a body rounds as its push did, whatever ran before it", "[modes]") {
    ON_EVERY_EXECUTOR(options);
    const Lane lane = GENERATE(Lane::compute, Lane::blocking);
    REQUIRE(thirds_rounded(FE_DOWNWARD).first < thirds_rounded(FE_UPWARD).first);
    const Rounding of_the_engine{GENERATE(FE_TONEAREST, FE_UPWARD)};
    const int own = std::fegetround();
    Engine engine{options};
    std::array<std::pair<float, long double>, 40> seen{};
    for (std::size_t index = 0; index < seen.size(); ++index) {
        const Rounding rounding{directions[index % 4]};
        engine.push([&, index] { seen[index] = thirds(), std::fesetround(directions[index / 4 % 4]); }, {},
                    {.lane = lane});
        CHECK(std::fegetround() == directions[index % 4]);
    }
    engine.wait_all();
    CHECK(std::fegetround() == own);
    for (std::size_t index = 0; index < seen.size(); ++index) {
        CHECK(seen[index] == thirds_rounded(directions[index % 4]));
    }
}

TEST_CASE("rule 5: a body keeps its modes through a wait and a loop", "[modes][cpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    std::atomic<int> wrong{0};
    engine.push([&] {
        std::fesetround(FE_DOWNWARD);
        const auto look_and_change = [&](auto...) {
            wrong += std::fegetround() != FE_DOWNWARD ? 1 : 0;
            std::fesetround(FE_UPWARD);
            std::this_thread::yield();
        };
        const Var inner = engine.var();
        engine.push([&] { look_and_change(); }, {write(inner)});
        engine.wait(inner);
        for (int round = 0; round < 3; ++round) {
            parallel_for(0, 200, [&](std::size_t, std::size_t) { look_and_change(); });
        }
        look_and_change();
    });
    engine.wait_all();
    CHECK(wrong == 0);
}

TEST_CASE("rule 5: the closure of a skipped body is destroyed in the modes of its push", "[modes][cpu]") {
    Engine engine{Options{.workers = 1}};
    const Var poisoned = engine.var();
    int seen = -1;
    Gate gate{engine, {write(poisoned)}};
    engine.push([] { std::fesetround(FE_UPWARD), throw std::runtime_error{"no data"}; }, {write(poisoned)});
    engine.push([guard = on_destruction([&] { seen = std::fegetround(); })] {}, {read(poisoned)});
    gate.open();
    CHECK(caught([&] { engine.wait_all(); }));
    CHECK(seen == FE_TONEAREST);
}

TEST_CASE("rule 5: a captured body runs in the modes of its captured push", "[modes][cpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    std::array<int, 4> seen{};
    const Replay replay = capture(engine, [&] {
        for (std::size_t index = 0; index < seen.size(); ++index) {
            const Rounding rounding{directions[index]};
            engine.push([&, index] { seen[index] = std::fegetround(), std::fesetround(FE_UPWARD); });
        }
    });
    for (int launch = 0; launch < 4; ++launch) {
        seen.fill(-1);
        replay.launch();
        engine.wait_all();
        CHECK(seen == directions);
    }
}

#ifdef __x86_64__
TEST_CASE("rule 5: a body flushes subnormal numbers if its push did", "[modes]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const auto halve_the_least = [] {
        const volatile float least = std::numeric_limits<float>::min();
        return least / 2;
    };
    float flushed = 1, kept = 0;
    const Var order = engine.var();
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    engine.push([&] { flushed = halve_the_least(); }, {write(order)});
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_OFF);
    engine.push([&] { kept = halve_the_least(); }, {write(order)});
    engine.wait_all();
    CHECK(flushed == 0);
    CHECK(kept > 0);
}
#endif

}  // namespace rwflow::test
