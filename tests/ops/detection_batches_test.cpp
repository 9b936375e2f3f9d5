// In another engine, detection batches whose augmentation called BLAS crashed on more than three workers.
#include <latch>

#include "engine/base/scope_exit.hpp"
#include "ops/cpu/blas.hpp"
#include "tests/ops/files.hpp"
#include "tests/ops/pictures.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::ops {
namespace {

constexpr int batch_size = 20;
constexpr int limit = 3;
constexpr std::size_t area = 480 * 640;

/// Counts the calls of BLAS, and holds each back until the test has seen how many have come.
struct Calls {
    std::atomic<int> inside{0};
    std::atomic<int> most{0};
    std::latch open{1};

    /// Swaps red and blue, as a matrix product.
    void swap_channels(std::span<float> planes, std::span<const float> before) {
        const int now = ++inside;
        for (int seen = most; now > seen && !most.compare_exchange_weak(seen, now);) {
        }
        open.wait();
        constexpr std::array<float, 9> swap{0, 0, 1, 0, 1, 0, 1, 0, 0};
        cpu::blas_multiply(Product<float>{.rows = 3,
                                          .columns = area,
                                          .depth = 3,
                                          .a = {swap.data(), 3},
                                          .b = {before.data(), area},
                                          .c = planes.data(),
                                          .c_stride = area});
        --inside;
    }
};

class Detection {
public:
    Detection() {
        const std::string file = test::text_of(encode_jpeg(test::waves(250, 190)));
        for (int index = 0; index < batch_size; ++index) {
            folder_.save(std::to_string(index) + ".jpg", file);
            folder_.save(std::to_string(index) + ".txt", "1 0.4 0.5 0.3 0.6\n2 0.7 0.6 0.2 0.2\n");
        }
        plain_ = jpeg_folder(folder_.path(), test::every_step({640, 480}), 2);
        Engine engine{Options{.schedule = Schedule::serial}};
        Storage storage{engine};
        expected_ = probe(*Loader{storage, plain_, {.batch_size = batch_size}}.next(), false);
    }

    /// Returns the most calls at once. It lets none through before `crowd` have come.
    int run(int workers, bool limited, int crowd) {
        Engine engine{Options{.workers = workers}};
        Storage storage{engine};
        Calls calls;
        Dataset dataset = plain_;
        dataset.read = [&](const Sample& sample) {
            plain_.read(sample);
            const std::span<float> planes = sample.field<float>(0);
            calls.swap_channels(planes, std::vector(planes.begin(), planes.end()));
        };
        const Resource blas = limited ? engine.resource(limit, "blas") : Resource{};
        Loader loader{storage, dataset, {.batch_size = batch_size, .resources = {blas}}};
        {
            const detail::ScopeExit open{[&] { calls.open.count_down(); }};
            test::spin_until([&] { return calls.inside >= crowd; });
            CHECK_FALSE(engine.wait_all_for(30ms));  // Time for one more to come, if it can.
        }
        const Batch batch = *loader.next();
        CHECK(batch.arrays[0].shape() == Shape{batch_size, 3, 480, 640});
        CHECK(probe(batch, true) == expected_);
        return calls.most;
    }

private:
    /// All the boxes, and some of every plane.
    static std::vector<float> probe(const Batch& batch, bool swapped) {
        std::vector<float> values = batch.arrays[2].to_vector<float>();
        const HostGuard<float> images = batch.arrays[0].storage().host_read(batch.arrays[0].buffer<float>());
        for (std::size_t plane = 0; plane < 3 * batch_size; ++plane) {
            const std::size_t from = swapped ? plane + 2 - 2 * (plane % 3) : plane;
            for (std::size_t at = plane; at < area; at += 997) {
                values.push_back(images[from * area + at]);
            }
        }
        return values;
    }

    test::ScratchFolder folder_;
    Dataset plain_;
    std::vector<float> expected_;
};

TEST_CASE("failure 1: detection batches that call BLAS are the same on 1 to 64 workers, within its limit") {
    Detection detection;
    for (const int workers : {1, 2, 4, 16, 64}) {
        CAPTURE(workers);
        const int allowed = std::min(workers, limit);
        CHECK(detection.run(workers, true, allowed) == allowed);
    }
}

TEST_CASE("failure 1: without the resource, the calls exceed that limit") {
    Detection detection;
    CHECK(detection.run(4, false, 4) == 4);
    CHECK(detection.run(64, false, batch_size) == batch_size);
}

}  // namespace
}  // namespace rwflow::ops
