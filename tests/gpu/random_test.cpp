// Seeded random programs on buffers and their parts, spread over the CPU and two GPUs, against plain vectors.
#include <random>

#include "tests/gpu/rig.hpp"

namespace rwflow::test {
namespace {

constexpr std::size_t slot_count = 10;
constexpr std::size_t most_words = 96;

struct Slot {
    Buffer<Word> buffer;
    std::vector<Word> words;
    std::vector<bool> poisoned;
};

struct Part {
    Slot* slot;
    std::size_t first, count;

    [[nodiscard]] Buffer<Word> buffer() const {
        return slot->buffer.size() ? slot->buffer.slice(first, count) : slot->buffer;
    }
    [[nodiscard]] bool poisoned() const {
        const auto start = slot->poisoned.begin() + static_cast<std::ptrdiff_t>(first);
        return std::any_of(start, start + static_cast<std::ptrdiff_t>(count), std::identity{});
    }
};

struct Setup {
    Options options;
    StorageOptions memory;
    bool with_failures = true;  // Without, a failure can only be CUDA's, and any buffer may carry one.
    bool with_holds = false;
};

struct Outcome {
    int wrong = 0, checked = 0, failed = 0, skipped = 0;
};

// Generates each step, applies it to the vectors, and pushes it.
class Program {
public:
    Program(const Setup& setup, std::uint64_t seed)
        : setup_{setup}, random_{seed}, engine_{setup.options}, storage_{engine_, setup.memory} {}

    Outcome run(int steps) {
        for (int step = 0; step < steps; ++step) {
            if (step < static_cast<int>(slot_count) || one_in(6)) {
                renew(slots_[step < static_cast<int>(slot_count) ? step : random_() % slot_count]);
            } else if (one_in(25)) {
                check(pick());
            } else if (one_in(25)) {
                storage_.prefetch(pick().buffer(), pick_device());
            } else if (setup_.with_failures && one_in(12)) {
                Slot& slot = slots_[random_() % slot_count];
                storage_.clear_error(slot.buffer);
                slot.poisoned.assign(slot.words.size(), false);
            } else {
                change();
            }
            if (setup_.with_holds && one_in(20)) {
                std::this_thread::yield();
                held_ ? held_.reset() : static_cast<void>(held_.emplace());
            }
        }
        for (Slot& slot : slots_) {
            check({&slot, 0, slot.words.size()});
        }
        static_cast<void>(caught([&] { engine_.wait_all(); }));
        return outcome_;
    }

private:
    struct Kernel {
        Word salt;
        Mix::Mode mode;
        bool fails;

        void operator()(Context& context, const std::vector<View<const Word>>& inputs, View<Word> out) const {
            if (fails) {
                return salt % 2 == 0 && context.device().is_gpu() ? test_kernels::bad_launch(context.stream())
                                                                  : throw std::runtime_error{"planned"};
            }
            Mix mix{.salt = salt};
            for (const View<const Word> in : inputs) {
                mix.input(in.data(), in.size());
            }
            mix.output(out.data(), out.size(), mode);
            if (context.device().is_gpu()) {
                test_kernels::mix(context.stream(), mix);
                return;
            }
            for (const View<const Word> in : inputs) {
                stand_in::host_access(in.data(), in.size() * sizeof(Word), false);
            }
            stand_in::host_access(out.data(), out.size() * sizeof(Word), true);
            test_kernels::mix_on_host(mix);
        }
    };

    bool one_in(unsigned count) { return random_() % count == 0; }
    Device pick_device() {
        // Long runs on one GPU, in which nothing waits for the host.
        device_ = one_in(3) ? devices_[random_() % devices_.size()] : device_;
        return one_in(10) ? Device{} : device_;
    }
    Part pick() {
        Slot& slot = slots_[random_() % slot_count];
        const std::size_t size = slot.words.size();
        if (!slot.buffer.size() || one_in(2)) {
            return {&slot, 0, size};
        }
        const std::size_t first = size * (random_() % 4) / 4;
        return {&slot, first,
                one_in(2) ? size - first : std::max<std::size_t>(size * (first * 4 / size + 1) / 4, first + 1) - first};
    }

    static void compute(const Kernel& kernel, const std::vector<Part>& inputs, Word* out, std::size_t count) {
        Mix mix{.salt = kernel.salt};
        for (const Part& in : inputs) {
            mix.input(&in.slot->words[in.first], in.count);
        }
        test_kernels::mix_on_host(mix.output(out, count, kernel.mode));
    }
    static auto reads(const std::vector<Part>& inputs) {
        std::vector<detail::ViewAccess<const Word>> accesses;
        accesses.reserve(inputs.size());
        for (const Part& in : inputs) {
            accesses.push_back(read(in.buffer()));
        }
        return accesses;
    }
    PushOptions pick_options() {
        return {.priority = one_in(10) ? static_cast<int>(random_() % 5) - 2 : 0,
                .resources = {one_in(20) ? pair_ : Resource{}},
                .lane = one_in(30) ? Lane::copy : Lane::compute,
                .device = pick_device()};
    }

    // Drops a buffer for a new one, or gives an unsized one a new size.
    void renew(Slot& slot) {
        std::vector<Part> inputs;
        if (slots_.back().buffer) {
            const Part in = pick();
            inputs.assign(in.slot != &slot && !in.poisoned() ? 1 : 0, in);
        }
        const Kernel kernel{random_(), Mix::Mode::overwrite, false};
        std::vector<Word> made(most_words / 3 * (1 + random_() % 3));
        compute(kernel, inputs, made.data(), made.size());
        if (one_in(4)) {
            slot.buffer = slot.buffer && !slot.buffer.size() ? slot.buffer : storage_.unsized<Word>();
            storage_.push(
                pick_options(),
                [kernel, count = made.size()](Context& context, const std::vector<View<const Word>>& in,
                                              Output<Word> out) { kernel(context, in, out.allocate(count)); },
                reads(inputs), produce(slot.buffer));
        } else {
            slot.buffer = one_in(2) ? storage_.buffer<Word>(made.size()) : storage_.pinned<Word>(made.size());
            storage_.push(pick_options(), kernel, reads(inputs), overwrite(slot.buffer));
        }
        slot.poisoned.assign(made.size(), false);
        slot.words = std::move(made);
    }

    void change() {
        const Part out = pick();
        const bool commutes = !out.poisoned() && one_in(4);
        // With CUDA's failures, the size of an unsized buffer may be an old one.
        const bool replaces = !commutes && one_in(2) && (setup_.with_failures || out.slot->buffer.size());
        std::vector<Part> inputs(commutes ? 0 : random_() % 3, out);
        std::ranges::generate(inputs, [&] { return pick(); });
        const Kernel kernel{random_(),
                            commutes   ? Mix::Mode::add
                            : replaces ? Mix::Mode::overwrite
                                       : Mix::Mode::update,
                            setup_.with_failures && !commutes && one_in(40)};
        const Buffer<Word> buffer = out.buffer();
        const auto access = commutes ? commute(buffer) : replaces ? overwrite(buffer) : write(buffer);
        if (one_in(15)) {
            storage_.push_async(
                pick_options(),
                [kernel](Context& context, Completion done, const std::vector<View<const Word>>& in, View<Word> to) {
                    kernel(context, in, to);
                    done.finish();
                },
                reads(inputs), access);
        } else {
            storage_.push(pick_options(), kernel, reads(inputs), access);
        }
        const bool skipped = (!replaces && out.poisoned()) || std::ranges::any_of(inputs, &Part::poisoned);
        outcome_.skipped += skipped ? 1 : 0;
        if (!skipped && !kernel.fails) {
            compute(kernel, inputs, &out.slot->words[out.first], out.count);
        }
        std::fill_n(out.slot->poisoned.begin() + static_cast<std::ptrdiff_t>(out.first), out.count,
                    skipped || kernel.fails);
    }

    void check(const Part& part) {
        held_.reset();
        std::vector<Word> found;
        const auto error = caught([&] { found = contents(storage_, part.buffer()); });
        const bool right = error ? !setup_.with_failures || part.poisoned()
                                 : !part.poisoned() && std::ranges::equal(found, std::span{part.slot->words}.subspan(
                                                                                     part.first, part.count));
        if (!right) {
            UNSCOPED_INFO((error ? error->what() : "wrong contents"));
        }
        outcome_.wrong += right ? 0 : 1;
        ++(error ? outcome_.failed : outcome_.checked);
    }

    const Setup setup_;
    std::mt19937_64 random_;
    Engine engine_;
    Storage storage_;
    std::array<Device, 3> devices_{Device{}, engine_.device("cuda:0"), other_gpu(engine_)};
    Device device_;
    Resource pair_ = engine_.resource(2);
    std::array<Slot, slot_count> slots_;
    Outcome outcome_;
    std::optional<Held> held_;
};

// Any one operation fits, and little more.
constexpr std::size_t tight_bytes = 3 * most_words * sizeof(Word);

}  // namespace

// Catch2's --rng-seed gives other programs.
TEST_CASE("random programs on the CPU and two GPUs equal the serial model", "[random]") {
    const std::vector<Options> executors{{.workers = 1},
                                         {.workers = 2, .gpu_streams = 1},
                                         {.workers = 2, .gpu_streams = 8},
                                         {.workers = 8},
                                         {.workers = 2, .gpu_sync = true},
                                         {.schedule = Schedule::serial},
                                         {.schedule = Schedule::seeded, .seed = 5}};
    const std::size_t index = GENERATE(range(std::size_t{0}, std::size_t{7}));
    const std::size_t memory = GENERATE(range(std::size_t{0}, std::size_t{3}));
    const std::uint64_t seed = 100 * std::uint64_t{random_seed()} + 10 * index + memory;
    CAPTURE(index, memory, seed);
    const FreshCuda cuda{{.seed = seed, .peer_access = seed % 2 == 0}};
    const Setup setup{.options = executors[index],
                      .memory = {.pooled = memory != 2, .gpu_budget_bytes = memory == 0 ? 0 : tight_bytes},
                      .with_holds = stand_in::active() && index < 4};
    const Outcome outcome = Program{setup, seed}.run(2000);
    CHECK(outcome.wrong == 0);
    CHECK((outcome.checked > 20 && outcome.skipped > 0));
}

TEST_CASE("a fault at every CUDA call in turn gives an error or the right result", "[every call][stand-in]") {
    const auto [code, sticky] = GENERATE(table<int, bool>({{999, false}, {2, false}, {700, true}}));
    const Schedule schedule = GENERATE(Schedule::threaded, Schedule::serial);
    const std::uint64_t seed = random_seed() + code;
    const Setup setup{
        .options = {.workers = 2, .schedule = schedule, .log = [](LogLevel, std::string_view) {}, .gpu_streams = 2},
        .memory = {.gpu_budget_bytes = tight_bytes},
        .with_failures = false};
    int with_errors = 0, without = 0;
    // The calls of a threaded run vary, so it goes on until several runs have ended before their fault.
    for (std::uint64_t nth = 1, missed = 0; missed < 3; ++nth) {
        CAPTURE(code, sticky, schedule, seed, nth);
        const FreshCuda cuda{{.seed = seed, .max_not_ready = 1}};
        stand_in::fail({.nth = nth, .code = code, .sticky = sticky});
        Outcome outcome{.failed = 1};
        static_cast<void>(caught<GpuError>([&] { outcome = Program{setup, seed}.run(30); }));
        REQUIRE(outcome.wrong == 0);
        const bool struck = stand_in::counts().faults_injected != 0;
        REQUIRE((struck || outcome.failed == 0));
        missed += struck ? 0 : 1;
        ++(outcome.failed != 0 ? with_errors : without);
    }
    CHECK((with_errors > 20 && without > 3));
}

}  // namespace rwflow::test
