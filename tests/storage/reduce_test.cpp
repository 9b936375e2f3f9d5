// Reductions: their order, their errors and their memory, with every tool.
#include <cfenv>
#include <rwflow/explore.hpp>

#include "engine/graph/internals.hpp"
#include "tests/storage/memory_spaces.hpp"

namespace rwflow::test {
namespace {

constexpr auto ignore_reduced = [](auto& /*partial*/) {};

// Neither commutative nor associative.
std::string bracket(const std::string& left, const std::string& right) { return '(' + left + right + ')'; }
unsigned mix_in(unsigned left, unsigned right) { return 31 * left + right; }

void push_word(Storage& storage, const Object<std::string>& text, std::string word, const PushOptions& options = {}) {
    storage.push(
        options,
        [word = std::move(word)](std::string& own) { word == "fail" ? throws("no word")() : void(own += word); },
        reduce(text, bracket, "."));
}

// Element `i` of the partial result becomes `7 + value + i`.
void push_elements(Storage& storage, const Buffer<unsigned>& target, unsigned value, Device device = {}) {
    storage.push(
        {.device = device},
        [value, far = device != Device{}](View<unsigned> own) {
            unsigned added = value;
            for (unsigned& element : far ? FarMemory::open(own) : std::span<unsigned>{own}) {
                element += added++;
            }
        },
        reduce(target, mix_in, 7));
}

void fold_by_hand(std::span<unsigned> target, unsigned value) {
    for (unsigned& element : target) {
        element = mix_in(element, 7 + value++);
    }
}

// Counts the values that bodies have been given and that still exist. It cannot be copied, and needs the heap.
struct Tracked {
    std::shared_ptr<int> token;
    std::unique_ptr<int> count = std::make_unique<int>(0);
    std::array<char, 200> padding{};
};

Tracked add_tracked(Tracked all, const Tracked& more) {
    *all.count += *more.count;
    return all;
}

void push_tracked(Storage& storage, const Object<Tracked>& total, const std::shared_ptr<int>& token,
                  std::atomic<long>& most, const Var& input) {
    storage.push(
        [&token, &most](Tracked& own) {
            own.token = token;
            *own.count = 1;
            const long now = token.use_count() - 1;
            for (long seen = most; now > seen && !most.compare_exchange_weak(seen, now);) {
            }
        },
        read(input), reduce(total, add_tracked, [] { return Tracked{}; }));
}

}  // namespace

TEST_CASE("partial results are folded in push order, on objects, buffers and slices") {
    ON_EVERY_EXECUTOR(options);
    options.checked_access = GENERATE(false, true);
    Engine engine{options};
    Storage storage{engine};
    const Object<std::string> text = storage.object(std::string{"start"});
    const Buffer<unsigned> numbers = storage.zeros<unsigned>(10);
    std::string expected = "start";
    std::vector<unsigned> expected_numbers(10);
    for (unsigned index = 0; index < 40; ++index) {
        push_word(storage, text, std::to_string(index));
        expected = bracket(expected, '.' + std::to_string(index));
        const std::size_t first = index % 3;
        const std::size_t count = index % 2 == 0 ? 10 - first : index % 5;
        push_elements(storage, numbers.slice(first, count), index);
        fold_by_hand(std::span{expected_numbers}.subspan(first, count), index);
    }
    CHECK(*storage.host_read(text) == expected);
    CHECK(contents(storage, numbers) == expected_numbers);
    CHECK_NOTHROW(engine.wait_all());
}

TEST_CASE("a reduction into a box changes just its elements, whatever their strides") {
    ON_EVERY_EXECUTOR(options);
    options.checked_access = GENERATE(false, true);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<unsigned> cells = storage.zeros<unsigned>(20);
    const Grid<unsigned, 2> rows{cells, {4, 5}};
    std::vector<unsigned> memory(20);
    const StridedGrid<unsigned, 2> mirrored = storage.wrap_strided<unsigned, 2>(&memory[19], {4, 5}, {-5, -1});
    const auto stamp = [](auto own) {
        for (const std::size_t i : own.indices(0)) {
            for (const std::size_t j : own.indices(1)) {
                own(i, j) += static_cast<unsigned>(5 * i + j);
            }
        }
    };
    std::vector<unsigned> expected(20);
    for (unsigned index = 0; index < 24; ++index) {
        const std::array<std::size_t, 2> first{index % 2, index % 3};
        const std::array<std::size_t, 2> extents{3, index % 4};
        storage.push(stamp, reduce(rows.box(first, extents), mix_in, 7));
        storage.push(stamp, reduce(mirrored.box(first, extents), mix_in, 7));
        for (std::size_t row = first[0]; row < first[0] + extents[0]; ++row) {
            const std::size_t start = 5 * row + first[1];
            fold_by_hand(std::span{expected}.subspan(start, extents[1]), static_cast<unsigned>(start));
        }
    }
    engine.wait_all();
    CHECK(contents(storage, cells) == expected);
    CHECK(std::vector(memory.rbegin(), memory.rend()) == expected);
}

TEST_CASE("the bodies of reductions run together, and beside an earlier writer of the target") {
    Engine engine{Options{.workers = 3}};
    Storage storage{engine};
    const Object<int> total = storage.object(0);
    std::atomic<int> arrived{0};
    const auto meet = [&](int& value) {
        ++arrived;
        spin_until([&] { return arrived == 3; });
        ++value;
    };
    storage.push(meet, write(total));
    storage.push(meet, reduce(total, std::plus<>{}));
    storage.push(meet, reduce(total, std::plus<>{}));
    CHECK(*storage.host_read(total) == 3);
}

TEST_CASE("a push may reduce several times, see its target, return a value, suspend, and push") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Object<std::string> text = storage.object(std::string{"a"});
    const auto append = reduce(text, std::plus<>{});

    const Object<std::size_t> size = storage.submit(
        [](std::string& first, const std::string& before, std::string& second, std::string& third, std::string& last) {
            first = "b";
            second = "c";
            third = "d";
            last = "e";
            return before.size();
        },
        append, read(text), append, append, append);
    CHECK(*storage.host_read(size) == 1);

    const Var var = engine.var();
    storage.push(
        [&](std::string& own) -> Task<> {
            engine.push(nothing, {write(var)});
            co_await engine.ready(var);
            own = "f";
        },
        append);
    storage.push_async(
        [&](Completion done, std::string& own) {
            engine.push([&own, done = std::move(done)]() mutable {
                own = "g";
                done.finish();
            });
        },
        append);
    engine.wait_all();
    storage.push(
        [&](std::string& own) {
            push_word(storage, text, "i");
            own = "h";
        },
        append);
    engine.wait_all();
    CHECK(*storage.host_read(text) == "(abcdefgh.i)");
}

TEST_CASE("a reduction moves its operands, and takes an identity that cannot be copied once") {
    using Pointers = std::vector<std::unique_ptr<int>>;
    Engine engine{Options{.workers = 2}};
    Storage storage{engine};
    const Object<Pointers> all = storage.object(Pointers{});
    const auto once = reduce(
        all,
        [](Pointers left, Pointers right) {
            std::ranges::move(right, std::back_inserter(left));
            return left;
        },
        Pointers{});
    const auto add_one = [](Pointers& own) { own.push_back(std::make_unique<int>(1)); };
    storage.push(add_one, once);
    CHECK(storage.host_read(all)->size() == 1);
    storage.push(add_one, once);
    CHECK(contains(message_of([&] { storage.wait(all); }), "a function that returns the identity"));
}

TEST_CASE("a slow first body bounds the partial results, and none outlives the reductions") {
    ON_EVERY_EXECUTOR(options);
    const bool replayed = GENERATE(false, true);
    const bool poisoned = GENERATE(false, true);
    Engine engine{options};
    Storage storage{engine};
    const Object<Tracked> total = storage.object(Tracked{});
    const Var late = engine.var();
    const Var early = engine.var();
    const auto token = std::make_shared<int>();
    std::atomic<long> most{0};
    const auto pushes = [&] {
        for (int index = 0; index < 50; ++index) {
            push_tracked(storage, total, token, most, index == 0 ? late : early);
        }
    };
    if (poisoned) {
        engine.push(throws("no input"), {write(late)});
    }
    {
        const Gate gate{engine, {overwrite(poisoned ? engine.var() : late)}};
        replayed ? capture(engine, pushes).launch() : pushes();
        pushes();
        if (options.schedule == Schedule::threaded) {
            spin_until([&] { return most >= 2 * engine.workers(); });
            std::this_thread::sleep_for(2ms);  // Bodies that should not start get their chance.
        }
    }
    CHECK(caught([&] { engine.wait_all(); }).has_value() == poisoned);
    // A replay has places of its own for the values that skipped folds leave behind.
    CHECK(most <= (replayed && poisoned ? 8 : 4) * engine.workers());
    CHECK(token.use_count() == 1);
    if (!poisoned) {
        CHECK(*storage.host_read(total)->count == 100);
    }
}

TEST_CASE("a body that fails, is skipped or is cancelled poisons its target in the user's name") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Object<std::string> text = storage.object(std::string{}, "text");
    const auto check_and_heal = [&](const std::string& cause) {
        for (int index = 0; index < 20; ++index) {
            push_word(storage, text, "lost");
        }
        const std::string message = message_of([&] { storage.wait(text); });
        CHECK(contains(message, cause));
        CHECK(contains(message, "reduce_test.cpp:"));
        CHECK(contains(message, "overwrite \"text\" or call clear_error on it"));
        storage.push([](std::string& value) { value = "new"; }, overwrite(text));
        push_word(storage, text, "x");
        CHECK(*storage.host_read(text) == "(new.x)");
        CHECK_NOTHROW(engine.wait_all());
    };

    push_word(storage, text, "fail", {.name = "parse"});
    check_and_heal("\"parse\" -> \"partial result\" -> \"fold of parse\" -> \"text\"");

    const Group group = engine.group();
    group.cancel();
    push_word(storage, text, "y", {.name = "late", .group = group});
    check_and_heal("operation \"late\"");

    {
        const Var input = engine.var();
        engine.push(throws("no input"), {write(input)}, {.name = "load"});
        storage.push(ignore_reduced, read(input), reduce(text, std::plus<>{}));
    }
    check_and_heal("operation \"load\"");

    const auto refuse = [](const std::string&, const std::string&) -> std::string { throw std::range_error{"full"}; };
    storage.push({.name = "add"}, ignore_reduced, reduce(text, refuse, {}));
    check_and_heal("operation \"fold of add\"");
}

TEST_CASE("a fold is in the group and the floating-point modes of its push") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Object<int> mode = storage.object(0);
    const Group group = engine.group();
    std::atomic<int> seen{-1};
    std::fesetround(FE_UPWARD);
    storage.push({.group = group}, ignore_reduced,
                 reduce(
                     mode, [&](int, int) { return seen = std::fegetround(); }, 0));
    std::fesetround(FE_TONEAREST);
    group.wait();
    CHECK(seen == FE_UPWARD);
}

TEST_CASE("rule 2: no other push comes between a body and its fold") {
    Engine engine{Options{.workers = 2, .max_pending_ops = 16}};
    Storage storage{engine};
    const Object<int> direct = storage.object(0);
    const Object<int> folded = storage.object(0);
    std::atomic<int> differences{0};
    const auto pushes = [&] {
        for (int index = 0; index < 500; ++index) {
            storage.push([](int& all, int& own) { all += own = 1; }, write(direct), reduce(folded, std::plus<>{}));
            storage.push([&](int a, int b) { differences += a != b ? 1 : 0; }, read(direct), read(folded));
        }
    };
    {
        const std::jthread first{pushes};
        const std::jthread second{pushes};
        pushes();
    }
    engine.wait_all();
    CHECK(*storage.host_read(folded) == 1500);
    CHECK(differences == 0);
}

TEST_CASE("reductions into buffers fit the budget of their serial run, also on a device and in a replay") {
    ON_EVERY_EXECUTOR(options);
    const bool on_device = GENERATE(false, true);
    const std::size_t budget_bytes = GENERATE(0U, 800U);
    Engine engine{options};
    Storage storage{engine, {.budget_bytes = budget_bytes}};
    const auto memory = std::make_shared<FarMemory>();
    const Device device = on_device ? add_far_device(storage, memory, budget_bytes / 2) : Device{};
    const Buffer<unsigned> numbers = storage.zeros<unsigned>(100);
    std::vector<unsigned> expected(100);
    const auto pushes = [&] {
        for (unsigned index = 0; index < 15; ++index) {
            push_elements(storage, numbers, index, device);
        }
    };
    {
        const Replay replay = capture(engine, pushes);
        for (int round = 0; round < 6; ++round) {
            round % 3 == 0 ? pushes() : replay.launch();
            for (unsigned index = 0; index < 15; ++index) {
                fold_by_hand(expected, index);
            }
            round == 2 ? engine.wait_all() : void();
        }
    }
    CHECK(contents(storage, numbers) == expected);
    engine.wait_all();
    spin_until([&] { return storage.statistics(device).live_bytes <= (on_device ? 0 : 512); });
}

TEST_CASE("replays and plain pushes of several threads share a target") {
    Engine engine{Options{.workers = 2}};
    Storage storage{engine};
    const Object<long> total = storage.object(0L);
    const bool compiled = GENERATE(false, true);
    const auto pushes = [&](long value) {
        for (int index = 0; index < 10; ++index) {
            storage.push(
                {.lane = compiled ? Lane::compute : Lane::blocking}, [value](long& own) { own += value; },
                reduce(total, std::plus<>{}));
        }
    };
    const auto launches = [&](long value) {
        const Replay replay = capture(engine, [&] { pushes(value); });
        for (int round = 0; round < 20; ++round) {
            replay.launch();
            round == 0 ? storage.wait(total) : void();
        }
    };
    {
        const std::jthread first{launches, 1'000};
        const std::jthread second{launches, 1'000'000};
        for (int round = 0; round < 20; ++round) {
            pushes(1);
        }
    }
    CHECK(*storage.host_read(total) == 200'200'200);
}

TEST_CASE("a loop repeats reductions until their target holds, and a scope covers their folds") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Object<long> total = storage.object(0L);
    std::atomic<int> folds{0};
    const auto add = [&](long all, long own) {
        ++folds;
        return all + own;
    };
    const auto pushes = [&] {
        for (int index = 0; index < 20; ++index) {
            storage.push([](long& own) { ++own; }, reduce(total, add, 0));
        }
    };
    {
        const Scope scope{engine};
        pushes();
    }
    CHECK(folds == 20);
    capture(engine, pushes).repeat_until(total, [](long all) { return all >= 200; });
    CHECK(*storage.host_read(total) == 200);
}

TEST_CASE("explore finds that no schedule changes a reduction") {
    const auto program = [] {
        Engine engine;
        Storage storage{engine};
        const Object<std::string> text = storage.object(std::string{});
        for (int index = 0; index < 8; ++index) {
            push_word(storage, text, std::to_string(index));
        }
        return *storage.host_read(text);
    };
    const Exploration found = explore(program, {.runs = 8});
    INFO(found.report);
    CHECK(found.deterministic());
}

TEST_CASE("a refused reduction pushes nothing") {
    Engine engine;
    Storage storage{engine};
    Storage other{engine};
    const auto gpu = detail::Internals::handle<Device>(detail::first_gpu);
    const Object<std::string> text = storage.object(std::string{"a"});
    const auto refusal = [&](const Buffer<unsigned>& target) {
        return message_of<std::invalid_argument>([&] {
            storage.push([](std::string& own, View<unsigned>) { own = "b"; }, reduce(text, std::plus<>{}),
                         reduce(target, std::plus<>{}));
        });
    };
    CHECK(contains(refusal({}), "empty or moved from"));
    CHECK(contains(refusal(other.zeros<unsigned>(1)), "another Storage"));
    CHECK(contains(refusal(storage.unsized<unsigned>("list")), "cannot reduce into \"list\""));
    CHECK(contains(message_of<std::invalid_argument>([&] { push_word(storage, text, "b", {.device = gpu}); }),
                   "Reduce into a buffer"));
    CHECK(*storage.host_read(text) == "a");

    const Buffer<unsigned> unwritten = storage.buffer<unsigned>(1);
    push_elements(storage, unwritten, 1);
    CHECK(fails_with<Unwritten>([&] { storage.wait(unwritten); }));
}

}  // namespace rwflow::test
