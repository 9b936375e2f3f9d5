// Data that is larger than a GPU's budget, and than the host's.
#include "tests/gpu/rig.hpp"
#include "tests/storage/paged_programs.hpp"

namespace rwflow::test {
namespace {

void mix_rows_anywhere(Context* context, Device device, std::span<const Word> in, std::span<Word> out) {
    const std::vector<Word> copy = device.is_gpu() ? std::vector<Word>{} : std::vector(in.begin(), in.end());
    const Mix mix = Mix{}.input(device.is_gpu() ? in.data() : copy.data(), in.size()).output(out.data(), out.size());
    device.is_gpu() ? test_kernels::mix(context->stream(), mix) : test_kernels::mix_on_host(mix);
}

}  // namespace

TEST_CASE("random programs on boxes match a serial model on two small GPUs", "[memory]") {
    ON_EVERY_EXECUTOR(options);
    const std::size_t least = PagedProgram::largest_operation_bytes;
    const auto [host_bytes, gpu_bytes] =
        GENERATE_COPY(std::pair{least, least}, std::pair{0 * least, 2 * least}, std::pair{2 * least, 0 * least});
    const std::uint64_t seed = GENERATE(take(1, random(0, 1 << 30)));
    CAPTURE(host_bytes, gpu_bytes, seed);
    const PagingDirectory directory;
    Rig rig{options, {.budget_bytes = host_bytes, .gpu_budget_bytes = gpu_bytes, .spill_directory = directory.path}};
    const std::vector devices{Device{}, rig.gpu, rig.gpu, other_gpu(rig.engine)};
    CHECK(PagedProgram{rig.storage, devices, mix_rows_anywhere, directory.path + "/grid"}.run(seed, 100));
    CHECK_NOTHROW(rig.engine.wait_all());
}

TEST_CASE("a GPU loads within a tenth of what Belady's rule does", "[memory]") {
    constexpr std::size_t words = 512;
    const auto [steps, count] = GENERATE(std::pair{sweep_steps(20, 6), 20U}, std::pair{cholesky_steps(8), 36U});
    const std::size_t room = count * GENERATE(90U, 50U, 25U) / 100;
    const bool sliced = GENERATE(false, true);
    CAPTURE(count, room, sliced);
    Rig rig{{.workers = 2, .stall_interval = 1h}, {.gpu_budget_bytes = room * words * sizeof(Word)}};
    std::vector<Buffer<Word>> parts(count);
    std::ranges::generate(parts, [&] { return rig.storage.buffer<Word>(words); });
    parts = sliced ? rig.storage.buffer<Word>(count * words).split(count) : parts;
    for (const Buffer<Word>& part : parts) {
        rig.storage.push(fill(Word{1}), overwrite(part));
    }
    rig.engine.wait_all();
    const std::uint64_t loads = bytes_loaded_for(rig.engine, rig.storage, rig.gpu, steps, parts) / words / sizeof(Word);
    CHECK(loads >= count);
    CHECK(loads <= loads_by_belady(steps, room) * 11 / 10);
}

}  // namespace rwflow::test
