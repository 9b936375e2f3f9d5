// Objects, zeros and guards that write, with a GPU.
#include "tests/gpu/rig.hpp"

namespace rwflow::test {

TEST_CASE("a body on a GPU gets the host's objects, and stays out of CUDA graphs", "[gpu]") {
    Rig rig;
    const Buffer<Word> x = rig.storage.buffer<Word>(8);
    const Object<std::vector<Word>> seen = rig.storage.object(std::vector<Word>{});
    const auto fill_with_count = [](Context& context, std::vector<Word>& all, View<Word> out) {
        all.push_back(all.size());
        test_kernels::fill(context.stream(), out.data(), out.size(), all.back());
        return all.back();
    };
    Object<Word> last;
    const Replay step = capture(rig.engine, [&] {
        rig.storage.push({.device = rig.gpu}, fill_with_count, write(seen), overwrite(x));
        last = rig.storage.submit({.device = rig.gpu}, fill_with_count, write(seen), overwrite(x));
    });
    for (Word launch = 0; launch < 4; ++launch) {
        step.launch();
        CHECK(*rig.storage.host_read(last) == 2 * launch + 1);
        CHECK(contents(rig.storage, x) == words(8, 2 * launch + 1));
    }
    CHECK(step.statistics().cuda_graph_operations == 0);
}

TEST_CASE("a GPU sees zeros, and what a guard has written", "[gpu]") {
    ON_EVERY_EXECUTOR(options);
    Rig rig{options};
    const Buffer<Word> x = rig.storage.zeros<Word>(8);
    const Buffer<Word> y = rig.storage.buffer<Word>(8);
    rig.storage.push({.device = rig.gpu}, rig.fill_with(3), overwrite(x.slice(2, 2)));
    rig.storage.push({.device = rig.gpu}, rig.hash(), read(x), overwrite(y));
    CHECK(contents(rig.storage, y) == hashed({0, 0, 3, 3, 0, 0, 0, 0}, 8));
    {
        const HostWriteGuard<Word> guard = rig.storage.host_write(x.slice(3, 2));
        rig.storage.push({.device = rig.gpu}, rig.hash(), read(x), overwrite(y));
        guard[0] += 1;
        guard[1] += 1;
    }
    CHECK(contents(rig.storage, y) == hashed({0, 0, 3, 4, 1, 0, 0, 0}, 8));
    CHECK(contents(rig.storage, rig.storage.zeros<Word>(2)) == words(2, 0));
}

}  // namespace rwflow::test
