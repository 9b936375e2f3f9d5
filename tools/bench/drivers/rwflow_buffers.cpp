// rwflow on buffers from its pool, through `Storage::push` and with default options.
#include "tools/bench/drivers/on_engine.hpp"
#include "tools/bench/harness/reply.hpp"

namespace rwflow::bench {
namespace {

using Word = std::uint64_t;

/// A small tensor.
constexpr std::size_t buffer_words = 32;

Buffer<Word> zeros(Storage& storage) {
    Buffer<Word> made = storage.buffer<Word>(buffer_words);
    storage.push([](View<Word> out) { std::ranges::fill(out, 0); }, overwrite(made));
    return made;
}

/// A buffer for each slot. The bodies are handed their views, and then run the same code as in every other runtime.
class OnReusedBuffers final : public OnEngine {
public:
    OnReusedBuffers(Workload& program, int workers) : OnEngine{program, workers}, buffers_(program.slots.size()) {
        std::ranges::generate(buffers_, [this] { return zeros(storage_); });
        engine().wait_all();
    }

private:
    void push_steps() override {
        static_assert(Step::max_inputs == 3);
        for (const Step& step : workload().steps) {
            const auto body = [&program = workload(), &step](View<Word>, auto...) { program.execute(step); };
            const Buffer<Word>& output = buffers_[step.output];
            const auto input = [&](std::size_t index) { return read(buffers_[step.input[index]]); };
            switch (step.input_count) {
                case 0:
                    storage_.push(body, write(output));
                    break;
                case 1:
                    storage_.push(body, write(output), input(0));
                    break;
                case 2:
                    storage_.push(body, write(output), input(0), input(1));
                    break;
                default:
                    storage_.push(body, write(output), input(0), input(1), input(2));
            }
            if (workload().one_at_a_time) {
                storage_.wait(output);
            }
        }
    }

    Storage storage_{engine()};
    std::vector<Buffer<Word>> buffers_;
};

/// As an eager framework does: each step reads the last buffer and overwrites a new one, and the last is dropped.
class OnNewBuffers final : public OnEngine {
public:
    using OnEngine::OnEngine;

private:
    void push_steps() override {
        Buffer<Word> last = zeros(storage_);
        for (const Step& step : workload().steps) {
            Buffer<Word> next = storage_.buffer<Word>(buffer_words);
            const auto body = [&program = workload(), &step](View<const Word> in, View<Word> out) {
                program.execute(step);
                out[0] = in[0] + 1;
            };
            storage_.push(body, read(last), overwrite(next));
            last = std::move(next);
        }
        require_serial_result(storage_.host_read(last)[0] == workload().steps.size());
    }

    Storage storage_{engine()};
};

}  // namespace

std::unique_ptr<Runtime> start_runtime(Workload& workload, int workers) {
    if (workload.new_buffers) {
        return std::make_unique<OnNewBuffers>(workload, workers);
    }
    return std::make_unique<OnReusedBuffers>(workload, workers);
}

std::string runtime_version() { return "rwflow " RWFLOW_VERSION; }

}  // namespace rwflow::bench
