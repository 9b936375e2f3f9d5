// With default settings, array operators keep every granted core at work.
//
// Nothing is timed. Results go to pages that nobody has touched, and the kernel counts for each thread how many
// pages it was the first to touch. That says which workers wrote a result.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <rwflow/ops.hpp>
#include <sstream>

#include "engine/topology/machine.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::ops {
namespace {

// Other processes may keep a worker from its core for a while.
constexpr int max_attempts = 200;

struct FreshPages final : MemoryResource {
    void* allocate(std::size_t size_bytes, std::size_t /*alignment_bytes*/) override {
        void* block = mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (block == MAP_FAILED) {
            return nullptr;
        }
        madvise(block, size_bytes, MADV_NOHUGEPAGE);
        return block;
    }
    void release(void* block, std::size_t size_bytes, std::size_t /*alignment_bytes*/) noexcept override {
        munmap(block, size_bytes);
    }
};

long pages_touched_by(pid_t thread) {
    std::string line;
    std::getline(std::ifstream{"/proc/self/task/" + std::to_string(thread) + "/stat"}, line);
    std::istringstream fields{line.substr(line.rfind(')') + 1)};
    std::string field;
    for (int number = 3; number <= 10; ++number) {  // The tenth is minflt.
        fields >> field;
    }
    return std::stol(field);
}

class Workers {
public:
    using Counts = std::vector<long>;

    // Independent operators that each wait for all the others to start: they end only if all run at once.
    Workers(Engine& engine, Storage& storage) : threads_(engine.workers()) {
        std::atomic<std::size_t> started{0};
        for (pid_t& thread : threads_) {
            const auto kernel = [&](Context&, const ArrayView<float>&) {
                thread = gettid();
                ++started;
                test::spin_until([&] { return started == threads_.size(); });
            };
            push({"meet", here()}, {}, kernel, output<float>(empty(storage, {0})));
        }
        test::spin_until([&] { return started == threads_.size(); });  // A wait might run one on this thread.
        engine.wait_all();
    }

    [[nodiscard]] Counts counts() const {
        Counts now(threads_.size());
        std::ranges::transform(threads_, now.begin(), pages_touched_by);
        return now;
    }

    /// Whether each has touched a quarter of a fair share of the pages.
    static bool all_shared(const Counts& before, const Counts& after, std::size_t size_bytes) {
        const auto least = static_cast<long>(size_bytes / sysconf(_SC_PAGESIZE) / before.size() / 4);
        return std::ranges::equal(before, after, [&](long from, long to) { return to - from >= least; });
    }

private:
    std::vector<pid_t> threads_;
};

TEST_CASE("reported failure 2: independent work and one chain of large operators use every granted core", "[cores]") {
    unsetenv("RWFLOW_WORKERS");
    unsetenv("RWFLOW_SCHEDULE");
    Engine engine;
    REQUIRE(engine.workers() == detail::default_workers(detail::this_machine()));
    Storage storage{engine, {.resource = std::make_shared<FreshPages>(), .pooled = false}};
    const Workers workers{engine, storage};
    const std::size_t count = static_cast<std::size_t>(engine.workers()) << 20;
    bool shared = false;

    SECTION("independent operators, each too small to be split") {
        constexpr std::size_t each = 8192;
        for (int attempt = 0; attempt < max_attempts && !shared; ++attempt) {
            const Workers::Counts before = workers.counts();
            std::vector<Array> results;
            results.reserve(count / each);
            for (std::uint64_t stream = 0; stream < count / each; ++stream) {
                results.push_back(normal(storage, {each}, {.stream = stream}));
            }
            engine.wait_all();
            shared = Workers::all_shared(before, workers.counts(), count * sizeof(float));
        }
    }
    SECTION("one chain, in which all share a single operator") {
        Array x = full(storage, {count}, 0);
        int links = 0;
        for (int attempt = 0; attempt < max_attempts && !shared; ++attempt) {
            std::vector<Workers::Counts> between(5);
            for (Workers::Counts& counts : between) {
                x = x + 1;
                ++links;
                const auto probe = [&](Context&, const ArrayView<float>&) { counts = workers.counts(); };
                push({"probe", here()}, {}, probe, update<float>(x));
            }
            x.wait();
            shared = std::ranges::adjacent_find(between, [&](const auto& before, const auto& after) {
                         return Workers::all_shared(before, after, count * sizeof(float));
                     }) != between.end();
        }
        CHECK(mean(cast(equal(x, links), DType::float64)).item<double>() == 1);
    }
    CHECK(shared);
}

}  // namespace
}  // namespace rwflow::ops
