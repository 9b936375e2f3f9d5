// What the tests of the GPU back end share. They run on the stand-in, and but for those tagged so, on a real GPU.
#pragma once

#include "tests/storage/memory_spaces.hpp"
#include "tests/support/cuda/stand_in.hpp"
#include "tests/support/cuda/test_kernels.hpp"

namespace rwflow::test {

using Word = std::uint64_t;
using test_kernels::Latch;
using test_kernels::Mix;

/// Starts CUDA afresh, and at its end checks that nothing has raced or leaked.
class FreshCuda {
public:
    explicit FreshCuda(const stand_in::Config& config = {}) { stand_in::reset(config); }
    FreshCuda(const FreshCuda&) = delete;
    FreshCuda& operator=(const FreshCuda&) = delete;
    ~FreshCuda() {
        CHECK(stand_in::take_violations().empty());
        CHECK_THAT(stand_in::leaks(), Catch::Matchers::Equals(""));
    }
};

/// Stops all devices until it is released. Declare it after the engine.
class Held {
public:
    Held() { stand_in::hold(); }
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held() { stand_in::release(); }
};

/// The second GPU, or on a machine with one, that again.
inline Device other_gpu(Engine& engine) { return engine.device(find_gpus().gpus.size() > 1 ? "cuda:1" : "cuda:0"); }

struct Rig {
    explicit Rig(const Options& options = {.workers = 2}, const StorageOptions& memory = {},
                 const stand_in::Config& config = {})
        : cuda{config}, engine{options}, storage{engine, memory} {}

    /// A body that fills its buffer, on a GPU.
    auto fill_with(Word value) {
        return [this, value](Context& context, View<Word> out) {
            test_kernels::fill(context.stream(), out.data(), out.size(), value);
            ++issued;
        };
    }
    /// One that overwrites its second buffer with a hash of its first: see `hashed`.
    auto hash() {
        return [this](Context& context, View<const Word> in, View<Word> out) {
            test_kernels::mix(context.stream(), Mix{}.input(in.data(), in.size()).output(out.data(), out.size()));
            ++issued;
        };
    }
    auto empty_kernel() {
        return [this](Context& context, auto... /*views*/) {
            test_kernels::empty(context.stream());
            ++issued;
        };
    }
    void await_issued(int count) const {
        spin_until([&] { return issued >= count; });
    }

    std::atomic<int> issued{0};
    FreshCuda cuda;
    Engine engine;
    Storage storage;
    Device gpu = engine.device("cuda:0");
};

inline std::vector<Word> hashed(const std::vector<Word>& in, std::size_t count) {
    std::vector<Word> out(count);
    test_kernels::mix_on_host(Mix{}.input(in.data(), in.size()).output(out.data(), out.size()));
    return out;
}

inline std::vector<Word> words(std::size_t count, Word value) { return std::vector<Word>(count, value); }

}  // namespace rwflow::test
