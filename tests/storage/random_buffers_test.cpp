// Seeded random programs on buffers, parts and two memory spaces, against plain vectors.
#include <random>

#include "tests/storage/memory_spaces.hpp"

namespace rwflow::test {
namespace {

using Cell = std::uint32_t;
constexpr std::size_t slot_count = 8;

struct Part {
    std::size_t slot = 0, first = 0, count = 0;
};

/// Reads one part, and then changes another, or makes a new buffer for its slot, which drops the old one.
struct Step {
    Part in, out;
    bool fresh = false;
    int device = 0;
    int priority = 0;
};

// On pointers, since tests are not optimised and iterators would take most of this test's time.
void compute(std::span<const Cell> in, std::span<Cell> out, bool fresh, Cell id) {
    Cell hash = id;
    for (const Cell *word = in.data(), *end = word + in.size(); word != end; ++word) {
        hash = hash * 31 + *word;
    }
    for (Cell *word = out.data(), *end = word + out.size(); word != end; ++word) {
        *word = (fresh ? 0 : *word * 7) + ++hash;
    }
}

struct Program {
    std::vector<Step> steps;
    std::array<std::vector<Cell>, slot_count> expected;
    std::array<std::size_t, 2> serial_peak_bytes{};

    Program(std::uint64_t seed, std::size_t length) {
        std::mt19937_64 random{seed};
        std::array<std::array<bool, 2>, slot_count> is_on{};
        std::array<std::size_t, 2> level_bytes{};
        const auto pick = [&](std::size_t slot) {
            const std::size_t size = expected[slot].size(), first = random() % 2 == 0 ? 0 : random() % size;
            return Part{slot, first, random() % 2 == 0 ? size - first : 1 + random() % (size - first)};
        };
        const auto take = [&](bool& taken, int device, std::size_t count) {
            level_bytes[device] += std::exchange(taken, true) ? 0 : count * sizeof(Cell);
            serial_peak_bytes[device] = std::max(serial_peak_bytes[device], level_bytes[device]);
        };
        for (std::size_t id = 0; id < length; ++id) {
            Step& step = steps.emplace_back();
            const std::size_t slot = id < slot_count ? id : random() % slot_count;
            step.fresh = id < slot_count || random() % 2 == 0;
            step.device = random() % 3 == 0 ? 1 : 0;
            step.priority = static_cast<int>(random() % 3) * static_cast<int>(id);  // Later ones push ahead.
            if (id >= slot_count && random() % 3 != 0) {
                step.in = pick(random() % slot_count);
                take(is_on[step.in.slot][step.device], step.device, expected[step.in.slot].size());
            }
            const auto in = std::span{expected[step.in.slot]}.subspan(step.in.first, step.in.count);
            if (!step.fresh) {
                step.out = pick(slot);
                take(is_on[slot][step.device], step.device, expected[slot].size());
                compute(in, std::span{expected[slot]}.subspan(step.out.first, step.out.count), false, id);
                continue;
            }
            std::vector<Cell> made(1 + random() % (random() % 8 == 0 ? 20'000 : 300));
            step.out = {slot, 0, made.size()};
            std::array<bool, 2> made_on{};
            take(made_on[step.device], step.device, made.size());
            compute(in, made, true, id);
            for (const int device : {0, 1}) {
                level_bytes[device] -= is_on[slot][device] ? expected[slot].size() * sizeof(Cell) : 0;
            }
            is_on[slot] = made_on;
            expected[slot] = std::move(made);
        }
        for (std::size_t slot = 0; slot < slot_count; ++slot) {  // Each is read on the host, and dropped.
            take(is_on[slot][0], 0, expected[slot].size());
            level_bytes[0] -= expected[slot].size() * sizeof(Cell);
        }
    }
};

struct Outcome {
    int wrong = 0;   // Buffers that have no error, but other contents than in the serial run.
    int failed = 0;  // Buffers that carry an error.
    bool out_of_memory = false;
};

struct Setup {
    Options options;
    bool pooled = false;
    std::array<std::size_t, 2> budget_bytes{};
    std::shared_ptr<WatchedMemory> host = std::make_shared<WatchedMemory>();
    std::shared_ptr<FarMemory> far = std::make_shared<FarMemory>();

    [[nodiscard]] bool is_clean() const {
        return host->live_bytes == 0 && far->live_bytes == 0 && host->bad_releases == 0 && far->bad_releases == 0;
    }
};

Outcome run(const Program& program, const Setup& setup) {
    Engine engine{setup.options};
    Storage storage{engine, {.budget_bytes = setup.budget_bytes[0], .resource = setup.host, .pooled = setup.pooled}};
    const std::array devices{Device{}, add_far_device(storage, setup.far, setup.budget_bytes[1])};
    std::array<Buffer<Cell>, slot_count> slots;
    const Buffer<Cell> none = storage.buffer<Cell>(0);
    for (Cell id = 0; const Step& step : program.steps) {
        const Buffer<Cell> in = step.in.count != 0 ? slots[step.in.slot].slice(step.in.first, step.in.count) : none;
        const Buffer<Cell> out = step.fresh ? storage.buffer<Cell>(step.out.count)
                                            : slots[step.out.slot].slice(step.out.first, step.out.count);
        storage.push(
            {.priority = step.priority, .device = devices[step.device]},
            [&step, id = id++](View<const Cell> from, View<Cell> to) {
                step.device == 0 ? compute(from, to, step.fresh, id)
                                 : compute(FarMemory::open(from), FarMemory::open(to), step.fresh, id);
            },
            read(in), step.fresh ? overwrite(out) : write(out));
        slots[step.out.slot] = step.fresh ? out : slots[step.out.slot];
    }
    Outcome outcome;
    outcome.out_of_memory = fails_with<OutOfMemory>([&] { engine.wait_all(); });
    for (std::size_t slot = 0; slot < slot_count; ++slot) {
        const Buffer<Cell> buffer = std::exchange(slots[slot], {});
        const auto check = [&] { outcome.wrong += contents(storage, buffer) == program.expected[slot] ? 0 : 1; };
        outcome.failed += caught(check) ? 1 : 0;
    }
    return outcome;
}

std::vector<Options> configurations() {
    std::vector<Options> all{{.schedule = Schedule::serial}, {.schedule = Schedule::seeded, .seed = 3}};
    for (const int workers : {1, 2, 3, 8, 16}) {
        all.push_back({.workers = workers});
    }
    return all;
}

}  // namespace

// Catch2's --rng-seed gives other programs.
TEST_CASE("a program whose serial run fits the budget fits it on any number of workers") {
    const std::size_t index = GENERATE(range(std::size_t{0}, configurations().size()));
    const std::uint64_t seed = 100 * std::uint64_t{random_seed()} + 10 * index + GENERATE(0, 1, 2);
    CAPTURE(index, seed);
    const Program program{seed, 1500};
    for (const bool limited : {false, true}) {
        const Setup setup{configurations()[index], !limited,
                          limited ? program.serial_peak_bytes : std::array<std::size_t, 2>{}};
        const Outcome outcome = run(program, setup);
        CHECK_FALSE(outcome.out_of_memory);
        CHECK(outcome.wrong + outcome.failed == 0);
        CHECK(setup.is_clean());
        CHECK((!limited || (setup.host->peak_bytes <= program.serial_peak_bytes[0] &&
                            setup.far->peak_bytes <= program.serial_peak_bytes[1])));
    }
    // With less, it may get through in another order, but it neither hangs nor goes wrong.
    const Setup tight{
        configurations()[index], false, {program.serial_peak_bytes[0] / 2, program.serial_peak_bytes[1] / 2}};
    const Outcome outcome = run(program, tight);
    CHECK(outcome.wrong == 0);
    CHECK(tight.is_clean());
    CHECK((outcome.out_of_memory || index != 0));
}

TEST_CASE("a failure at every allocation in turn corrupts, leaks and frees twice nothing") {
    const std::size_t index = GENERATE(0, 1, 5);
    const bool pooled = GENERATE(false, true);
    const bool on_host = GENERATE(false, true);
    const long failures = GENERATE(1, 1'000'000);
    const std::uint64_t seed = 100 * std::uint64_t{random_seed()} + index;
    CAPTURE(index, pooled, on_host, failures, seed);
    const Program program{seed, 60};
    int runs_that_failed = 0;
    for (long call = 0;; ++call) {
        const std::size_t budget_bytes = call % 2 == 0 ? 0 : 64 * mebi;
        const Setup setup{configurations()[index], pooled, {0, budget_bytes}};
        WatchedMemory& memory = on_host ? *setup.host : *setup.far;
        memory.fail_at = call;
        memory.failures = failures;
        const Outcome outcome = run(program, setup);
        CAPTURE(call);
        REQUIRE(outcome.wrong == 0);
        REQUIRE(setup.is_clean());
        runs_that_failed += outcome.out_of_memory ? 1 : 0;
        if (memory.calls <= call) {
            REQUIRE(outcome.failed == 0);
            break;
        }
    }
    CHECK((runs_that_failed > 0 || failures == 1));
}

}  // namespace rwflow::test
