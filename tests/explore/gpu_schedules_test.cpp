// The search over operations on a GPU, which these executors run one at a time.
#include <rwflow/explore.hpp>

#include "tests/support/cuda/test_kernels.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::test {

TEST_CASE("explore blames an operation on a GPU") {
    const bool declared = GENERATE(false, true);
    const auto program = [&] {
        std::uint64_t value = 0;
        Engine engine;
        Storage storage{engine};
        const Device gpu = engine.device("cuda");
        const Var setting = engine.var("setting"), other = engine.var("other");
        const Buffer<std::uint64_t> words = storage.buffer<std::uint64_t>(16, "words");
        const auto launch = [&](Context& context, View<std::uint64_t> out) {
            test_kernels::fill(context.stream(), out.data(), out.size(), value);
        };
        engine.push([&] { value = 7; }, {write(setting)}, {.name = "choose"});
        storage.push({.name = "launch", .device = gpu}, launch, overwrite(words), read(declared ? setting : other));
        std::string result = std::to_string(storage.host_read(words)[3]);
        engine.wait_all();
        return result;
    };
    const Exploration found = explore(program, {.runs = 8});
    INFO(found.report);
    CHECK(run_under("serial", program) == "7");
    CHECK(found.warnings.empty());
    CHECK(found.deterministic() == declared);
    REQUIRE(found.pair.size() == (declared ? 0 : 2));
    CHECK((declared || (found.pair[0].name == "choose" && found.pair[1].name == "launch")));
}

}  // namespace rwflow::test
