// Buffers on the stand-in's two GPUs, with a stand-in for NCCL.
#include <future>

#include "tests/mpi/rig.hpp"
#include "tests/support/cuda/stand_in.hpp"
#include "tests/support/cuda/test_kernels.hpp"

namespace rwflow::test {
namespace {

using Number = std::uint64_t;
constexpr std::size_t gpu_count = 10'000;

auto fill_on_gpu(Number value) {
    return [value](Context& context, View<Number> out) {
        test_kernels::fill(context.stream(), out.data(), out.size(), value);
    };
}

Device own_gpu(Engine& engine) { return engine.device("cuda:" + std::to_string(world().gpus().at(0))); }

}  // namespace

TEST_CASE("each rank has its own GPU, and versions pass between them through pinned memory", "[gpu]") {
    CHECK(world().gpus() == std::vector{world().rank()});
    RankRig rig;
    const Device gpu = own_gpu(rig.engine);
    stand_in::reset_counts();
    const auto source = rig.ranks.buffer<Number>(gpu_count, 0);
    const auto target = rig.ranks.buffer<Number>(gpu_count, 1);
    rig.ranks.push({.device = gpu}, fill_on_gpu(7), overwrite(source));
    const auto hash = [](Context& context, View<const Number> in, View<Number> out) {
        test_kernels::mix(context.stream(),
                          test_kernels::Mix{}.input(in.data(), gpu_count).output(out.data(), gpu_count));
    };
    rig.ranks.push({.device = gpu}, hash, read(source), overwrite(target));
    const std::vector<Number> sevens(gpu_count, 7);
    std::vector<Number> expected(gpu_count);
    test_kernels::mix_on_host(test_kernels::Mix{}.input(sevens.data(), gpu_count).output(expected.data(), gpu_count));
    CHECK(std::ranges::equal(rig.ranks.host_read(target), expected));

    const Buffer<Number> plain = rig.storage.buffer<Number>(gpu_count);
    rig.storage.push({.device = gpu}, fill_on_gpu(3), overwrite(plain));
    rig.ranks.all_reduce(plain);
    CHECK(rig.values(plain).back() == 6);
    CHECK(stand_in::counts().bytes_to_host == 2 * gpu_count * sizeof(Number));
    CHECK(stand_in::counts().blocking_copies == 0);
}

TEST_CASE("NCCL gets the collectives in push order, and none that is poisoned", "[gpu]") {
    const bool shared_gpu = GENERATE(false, true);
    Engine engine{Options{.workers = 2}};
    Storage storage{engine};
    const Device gpu = shared_gpu ? engine.device("cuda:0") : own_gpu(engine);
    mpi::Communicator ranks{world(), engine, storage, {.gpu = gpu}};
    const Number rank = ranks.rank();
    std::array<Buffer<Number>, 4> buffers;
    for (Number index = 0; index < buffers.size(); ++index) {
        buffers[index] = storage.buffer<Number>(gpu_count);
        storage.push({.device = gpu}, fill_on_gpu(10 * index + rank), overwrite(buffers[index]));
    }
    std::promise<Completion> gate;
    storage.push_async(
        {.device = gpu}, [&](Completion done, View<Number>) { gate.set_value(std::move(done)); }, write(buffers[rank]));
    if (rank == 1) {
        storage.push(
            {.device = gpu}, [](View<Number>) { throw std::runtime_error{"no data"}; }, write(buffers[2]));
    }
    ranks.all_reduce(buffers[0]);
    ranks.all_reduce(buffers[1], mpi::Reduction::min);
    ranks.all_reduce(buffers[2]);
    ranks.broadcast(buffers[3], 1);
    gate.get_future().get().finish();

    CHECK(says(thrown_by<OpError>([&] { storage.wait(buffers[2]); }), "no data"));
    ranks.wait_all();
    CHECK(ranks.traffic().nccl_collectives == (shared_gpu ? 0 : 4));
    CHECK(buffers[0].is_on(Device{}) == shared_gpu);
    CHECK(storage.host_read(buffers[0])[gpu_count - 1] == 1);
    CHECK(storage.host_read(buffers[1])[gpu_count - 1] == 10);
    CHECK(storage.host_read(buffers[3])[gpu_count - 1] == 31);
}

}  // namespace rwflow::test
