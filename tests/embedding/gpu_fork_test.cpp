#include "tests/embedding/process.hpp"
#include "tests/gpu/rig.hpp"

namespace rwflow::test {

TEST_CASE("a forked child works on the CPU, and is told that the GPU is not its own", "[fork with GPU work]") {
    Rig rig{Options{.workers = 1}};
    const auto there = rig.storage.buffer<Word>(8), here = rig.storage.pinned<Word>(8);
    const Var in_flight = rig.engine.var();
    rig.storage.push({.device = rig.gpu}, rig.fill_with(1), overwrite(there));
    rig.storage.push(fill(Word{2}), overwrite(here));
    rig.engine.wait_all();
    {
        const Held held;
        rig.storage.push({.device = rig.gpu}, rig.empty_kernel(), read(here), write(in_flight));
        rig.await_issued(2);
        CHECK(holds_in_child([&] {
            rig.storage.push([](View<Word> all) { ++all[0]; }, write(here));
            const auto push = [&] { rig.engine.push(nothing, {}, {.device = rig.gpu}); };
            return contents(rig.storage, here)[0] == 3 && contains(message_of<GpuError>(push), "forked") &&
                   contains(message_of([&] { rig.engine.wait(in_flight); }), "forked") &&
                   contains(message_of([&] { contents(rig.storage, there); }), "forked");
        }));
    }
    CHECK_NOTHROW(rig.engine.wait(in_flight));
    CHECK(contents(rig.storage, there) == words(8, 1));
}

}  // namespace rwflow::test
