// Double-buffers images of 32 x 32 x 3 onto a device, and goes on past a corrupt one. Give cuda:0 as the argument
// to run it on a GPU: one that is missing or too old is an error before the first batch.
//
//     g++ -std=c++20 loader.cpp $(pkg-config --cflags --libs rwflow-ops)
#include <algorithm>
#include <iostream>
#include <rwflow/ops.hpp>

namespace ops = rwflow::ops;

void read_image(const ops::Sample& sample) {
    if (sample.key().index == 13) {
        throw std::runtime_error{"13.bin is truncated"};
    }
    std::ranges::fill(sample.field<float>(0), 0.5F);
}

int main(int count, char** arguments) try {
    rwflow::Engine engine;
    rwflow::Storage storage{engine};
    const rwflow::Device device = engine.device(count > 1 ? arguments[1] : "cpu");
    // As if the reader called a library that bears only three callers, however many workers there are.
    const rwflow::Resource library = engine.resource(3, "library");

    ops::Loader loader{storage,
                       {"images", 100, {{"pixels", ops::DType::float32, {32, 32, 3}}}, read_image},
                       {.batch_size = 32, .prefetch = 1, .device = device, .resources = {library}}};
    ops::Array total = ops::from_host(storage, std::array{0.0F}, {}, device);
    while (true) {
        try {
            const std::optional<ops::Batch> batch = loader.next();
            if (!batch) {
                break;
            }
            total = total + sum(batch->arrays[0]);
        } catch (const ops::SampleError& error) {
            std::cout << error.what() << '\n';  // The next call gives the rest of this batch.
        }
    }
    const float images = total.item<float>() / (32 * 32 * 3 * 0.5F);
    std::cout << images << " images\n";
    return images == 99 ? 0 : 1;
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
