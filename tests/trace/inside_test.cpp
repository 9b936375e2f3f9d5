// Looking inside a running engine: explain, the watchdog, counters and hooks.
#include <cstdlib>
#include <latch>
#include <map>
#include <random>

#include "engine/base/clocks.hpp"
#include "engine/observe/packets.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::test {
namespace {

bool has_part(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

/// Whether the parts stand in the text, in this order.
bool reads(const std::string& text, std::initializer_list<std::string_view> parts) {
    UNSCOPED_INFO(text);
    std::size_t at = 0;
    return std::ranges::all_of(parts, [&](std::string_view part) { return (at = text.find(part, at)) != text.npos; });
}

template <class Ask>
std::string once_it_says(std::string_view part, Ask&& ask) {
    std::string text;
    for (const auto limit = std::chrono::steady_clock::now() + 60s;
         !has_part(text = ask(), part) && std::chrono::steady_clock::now() < limit;) {
        std::this_thread::sleep_for(1ms);
    }
    return text;
}

/// A body that runs until this goes. Declare it after the engine.
class Stuck {
public:
    Stuck(Engine& engine, detail::AccessList accesses, const PushOptions& options) {
        engine.push([started = started_, go = go_.get_future()] { started->count_down(), go.wait(); }, accesses,
                    options);
        started_->wait();
    }
    Stuck(const Stuck&) = delete;
    Stuck& operator=(const Stuck&) = delete;
    ~Stuck() { go_.set_value(); }

private:
    std::shared_ptr<std::latch> started_ = std::make_shared<std::latch>(1);
    std::promise<void> go_;
};

TEST_CASE("explain goes down to the unsettled Completion", "[explain]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var batch = engine.var("batch");
    const Var loss = engine.var("loss");
    CHECK(engine.explain(loss) == "\"loss\" waits for nothing");
    Gate load{engine, {overwrite(batch)}, {.name = "load"}};
    const Gate unrelated{engine, {}, {.name = "unrelated"}};
    engine.push(nothing, {read(batch), write(loss)}, {.name = "forward\n", .location = {"train.py", 41}});

    const std::string text =
        once_it_says("Completion", [&] { return engine.wait_for(loss, 1ms), engine.explain(loss); });
    CHECK(reads(text, {"\"loss\" waits for 2 operations:",
                       "\"forward\\n\" (train.py:41, cpu), which waits through \"batch\" for", "\"load\"",
                       "whose Completion has not been settled for"}));
    CHECK_FALSE(has_part(text, "unrelated"));
    CHECK(reads(engine.explain(), {"the engine waits for 3 operations"}));
    CHECK(reads(engine.explain(batch), {"1 operation:"}));
    CHECK(reads(engine.explain(write(batch)), {"2 operations:"}));

    load.open();
    engine.wait(loss);
    CHECK(engine.explain(loss) == "\"loss\" waits for nothing");
    CHECK_THROWS_AS(engine.explain(Var{}), std::invalid_argument);
    CHECK_THROWS_AS(engine.explain(Engine{options}.var()), std::invalid_argument);
}

TEST_CASE("explain gives the age of a running body, and abridges a long path", "[explain]") {
    Engine engine{Options{.workers = 1}};
    const Var x = engine.var("x");
    for (int index = 0; index < 1000; ++index) {  // So that stamps are inherited, and records used again.
        engine.push(nothing, {write(x)});
    }
    engine.wait(x);
    // Ages come from the coarse clock, which stands still while the CPU that keeps it is descheduled.
    const auto let_pass = [](std::uint64_t milliseconds) {
        for (const auto until = detail::os::coarse_milliseconds() + milliseconds;
             detail::os::coarse_milliseconds() < until;) {
            std::this_thread::sleep_for(1ms);
        }
    };
    let_pass(50);
    const std::uint64_t before_ms = detail::os::coarse_milliseconds();
    const Stuck stuck{engine, {write(x)}, {.name = "stuck"}};
    for (int index = 0; index < 500; ++index) {
        engine.push(nothing, {index < 250 ? commute(x) : write(x)}, {.name = "later"});
    }
    let_pass(60);
    const std::string text = engine.explain(x);
    const auto most_ms = static_cast<double>(detail::os::coarse_milliseconds() - before_ms);

    REQUIRE(reads(text, {"501 operations", "\"later\"", "... 244 more", "\"stuck\"", "running for ", " on worker 0"}));
    const std::string age = text.substr(text.find_first_of("0123456789", text.find("running for")));
    const double age_ms = std::stod(age) * (has_part(age, " ms") ? 1 : 1000);
    CHECK(age_ms >= 60);
    CHECK((age_ms <= most_ms + 1 || has_part(text, "up to")));
}

TEST_CASE("explain sees through resources, commutes, busy workers and waits in bodies", "[explain]") {
    Engine engine{Options{.workers = 1}};
    const Var x = engine.var("x");
    const Var y = engine.var("y");
    const auto explained = [&](std::string_view part) { return once_it_says(part, [&] { return engine.explain(x); }); };
    SECTION("a resource") {
        const Resource disk = engine.resource(1, "disk");
        const Stuck holder{engine, {}, {.name = "holder", .resources = {disk}, .lane = Lane::blocking}};
        engine.push(nothing, {write(x)}, {.name = "wants", .resources = {disk}});
        CHECK(reads(explained("held by"), {"\"wants\"", "needs resource \"disk\" (1 unit), held by", "\"holder\""}));
    }
    SECTION("a commute") {
        const Stuck holder{engine, {commute(y)}, {.name = "holder", .lane = Lane::blocking}};
        engine.push(nothing, {write(x), commute(y)});
        CHECK(reads(explained("held by"), {"turn to commute on \"y\", held by", "\"holder\"", "running"}));
    }
    SECTION("no free worker") {
        const Stuck hog{engine, {}, {.name = "hog"}};
        engine.push(nothing, {write(x)}, {.name = "queued"});
        CHECK(reads(engine.explain(x), {"\"queued\"", "is ready, and waits for a thread", "\"hog\"", "running"}));
    }
    SECTION("a wait in a body") {
        const Gate gate{engine, {write(y)}, {.name = "gate"}};
        engine.push([&] { engine.wait(y); }, {write(x)}, {.name = "outer"});
        CHECK(reads(explained("Completion"), {"\"outer\"", "waits in its body for \"y\"", "\"gate\"", "Completion"}));
    }
    SECTION("many causes") {
        std::vector<std::unique_ptr<Gate>> gates(12);
        std::ranges::generate(gates, [&] { return std::make_unique<Gate>(engine, detail::AccessList{read(x)}); });
        const std::string text = once_it_says("and 3 more", [&] { return engine.explain(write(x)); });
        CHECK(reads(text, {"12 operations", "also held up by", "and 3 more"}));
    }
    engine.wait_all();
}

TEST_CASE("explain names host guards and the byte budget", "[explain]") {
    Engine engine{Options{.workers = 2, .stall_interval = 60s}};
    Storage storage{engine, {.budget_bytes = 1500}};
    Buffer<char> first = storage.buffer<char>(1000, "first");
    const Buffer<char> second = storage.buffer<char>(1000, "second");
    // A guard on `first` would keep it alive, and then no serial run would have room for `second`.
    const Buffer<char> shown = storage.buffer<char>(1, "shown");
    storage.push([](View<char>, View<char>) {}, overwrite(first), overwrite(shown));
    {
        const auto guard = storage.host_read(shown);
        storage.push(
            {.name = "change"}, [](View<char>, View<char>) {}, write(first), write(shown));
        CHECK(reads(storage.explain(first),
                    {"\"first\" waits", "\"change\"", "\"host guard\"", "inside_test.cpp", "held for"}));
        first = {};
        storage.push(
            {.name = "hungry"}, [](View<char>) {}, overwrite(second));
        const std::string text = once_it_says("budget", [&] { return storage.explain(second); });
        CHECK(reads(text, {"\"hungry\"", "memory within the byte budget", "\"host guard\""}));
    }
    engine.wait_all();
}

// For the sanitizers: operations end, and their variables are freed, under its eyes.
TEST_CASE("explain and counters are safe beside a busy engine", "[explain]") {
    Engine engine{Options{.workers = 2, .max_pending_ops = 64}};
    const Resource one = engine.resource(1);
    std::atomic<int> looks{0};
    std::atomic<int> wrong{0};
    {
        const std::jthread looker{[&](const std::stop_token& stop) {
            for (; !stop.stop_requested(); ++looks) {
                const Counters counters = engine.counters();
                wrong +=
                    engine.explain().starts_with("the engine waits for ") && counters.ended <= counters.pushed ? 0 : 1;
                std::this_thread::yield();
            }
        }};
        Var last = engine.var();
        for (int index = 0; index < 3000 || looks < 50; ++index) {
            const Var next = engine.var("a name that is too long to lie inside its string");
            engine.push_async([](Completion done) { done.finish(); }, {commute(last), write(next)},
                              {.resources = {one}});
            engine.push(nothing, {read(last), write(next)});
            last = next;
        }
    }
    CHECK(wrong == 0);
}

TEST_CASE("the watchdog logs a wait that makes no progress", "[watchdog]") {
    ON_EVERY_EXECUTOR(options);
    options.watchdog = 20ms;
    LogBook log{options};
    Engine engine{options};
    const Var x = engine.var("x");
    const Var other = engine.var();
    Gate gate{engine, {write(x)}, {.name = "receive"}};
    engine.wait_for(x, 1ms);
    const bool polls = GENERATE(false, true);
    std::jthread waiter{[&] {
        while (!engine.wait_for(x, polls ? 3ms : 100s)) {
        }
    }};
    const std::string text = once_it_says("Completion", [&] {
        engine.push(nothing, {write(other)});  // Progress elsewhere does not hide it.
        return log.text();
    });
    gate.open();
    CHECK(reads(text, {"a wait for \"x\" has made no progress for", "\"receive\"", "Completion"}));
}

TEST_CASE("waits that have timed out do not hide a later one from the watchdog", "[watchdog]") {
    Options options{.workers = 1, .watchdog = 1ms};
    LogBook log{options};
    Engine engine{options};
    const Var source = engine.var();
    const Gate gate{engine, {write(source)}};
    for (int each = 0; each < 17; ++each) {  // One more than it watches at a time.
        const Var x = engine.var(std::to_string(each));
        engine.push(nothing, {read(source), write(x)});
        const std::string part = "a wait for \"" + std::to_string(each) + '"';
        REQUIRE(has_part(once_it_says(part, [&] { return engine.wait_for(x, 10ms), log.text(); }), part));
    }
}

TEST_CASE("the watchdog is quiet unless somebody waits, and its callback may end the hang", "[watchdog]") {
    Engine* running = nullptr;
    std::atomic<int> messages{0};
    const auto give_up = [&](LogLevel, std::string_view message) {
        if (message.starts_with("a wait") && messages++ == 0) {
            running->shutdown(0s);
        }
    };
    Engine engine{Options{.workers = 1, .log = give_up, .watchdog = 2ms}};
    running = &engine;
    const Var x = engine.var();
    const Gate gate{engine, {write(x)}};
    std::this_thread::sleep_for(30ms);
    CHECK(messages == 0);
    CHECK(fails_with<Abandoned>([&] { engine.wait(x); }));
}

TEST_CASE("a bad watchdog is refused by name", "[watchdog]") {
    const auto refusal = [](const Options& options) {
        return message_of<std::invalid_argument>([&] { const Engine engine{options}; });
    };
    CHECK(has_part(refusal({.watchdog = -1s}), "Options::watchdog"));
    for (const char* value : {"soon", "-1", "nan", "5s"}) {
        setenv("RWFLOW_WATCHDOG", value, 1);  // NOLINT(concurrency-mt-unsafe)
        CHECK(has_part(refusal({}), "RWFLOW_WATCHDOG"));
        CHECK(refusal({.watchdog = 1s}).empty());
    }
    unsetenv("RWFLOW_WATCHDOG");  // NOLINT(concurrency-mt-unsafe)
}

TEST_CASE("counters tell how operations have ended", "[counters]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var x = engine.var();
    const Var y = engine.var();
    Gate gate{engine, {write(y)}};
    engine.push(throws("no"), {write(x)});
    engine.push(nothing, {write(x)});
    engine.push(nothing, {write(x)});
    CHECK_THROWS_AS(engine.wait(x), OpError);
    const Counters counters = engine.counters();
    CHECK(std::array{counters.pushed, counters.ended, counters.pending, counters.failed, counters.skipped} ==
          std::array<std::uint64_t, 5>{4, 3, 1, 1, 2});
    CHECK(counters.throttled_seconds == 0);
}

TEST_CASE("counters have the failures of a replay", "[counters]") {
    Engine engine{Options{.workers = 1}};
    const Var x = engine.var();
    const Replay replay = capture(engine, [&] {
        engine.push([](Context& context) { context.launch() != 0 ? throws("no")() : void(); }, {write(x)});
        engine.push(nothing, {write(x)});
    });
    replay.launch();
    engine.wait_all();
    replay.launch();
    CHECK_THROWS_AS(engine.wait_all(), OpError);
    CHECK((engine.counters().failed == 1 && engine.counters().skipped == 1));
}

TEST_CASE("counters have the time for which a pusher was held back", "[counters]") {
    Engine engine{Options{.workers = 1, .max_pending_ops = 1, .stall_interval = 30ms}};
    const Gate gate{engine, {}};
    engine.push(nothing);
    CHECK(engine.counters().throttled_seconds > 0);
}

TEST_CASE("the hooks stand around each body, on its thread", "[hooks]") {
    ON_EVERY_EXECUTOR(options);
    std::mutex mutex;
    std::map<std::thread::id, std::vector<std::uint64_t>> open;
    std::vector<std::string> names;
    std::atomic<int> wrong{0};
    LogBook log{options};
    options.on_operation_start = [&](const OperationInfo& each) {
        const std::lock_guard guard{mutex};
        open[std::this_thread::get_id()].push_back(each.id);
        names.push_back(std::string{each.name} + (each.location.line == 7 ? each.location.file : ""));
    };
    options.on_operation_stop = [&](const OperationInfo& each) {
        const std::lock_guard guard{mutex};
        std::vector<std::uint64_t>& stack = open[std::this_thread::get_id()];
        wrong += !stack.empty() && stack.back() == each.id ? 0 : 1;
        stack.resize(stack.empty() ? 0 : stack.size() - 1);
        if (each.name == "inner") {
            throw std::runtime_error{"the profiler is full"};
        }
    };
    Engine engine{options};
    const Var x = engine.var();
    const auto outer = [&] {
        const Var inner = engine.var();
        engine.push(nothing, {write(inner)}, {.name = "inner"});
        engine.wait(inner);
        const std::lock_guard guard{mutex};
        wrong += open[std::this_thread::get_id()].size() == 1 ? 0 : 1;
    };
    engine.push(outer, {write(x)}, {.name = "outer ", .location = {"a.py", 7}});
    engine.push_async([](Completion done) { done.fail(nullptr); }, {write(x)}, {.name = "async"});
    engine.push(nothing, {write(x)}, {.name = "skipped"});
    CHECK(fails_with<Abandoned>([&] { engine.wait_all(); }));

    CHECK(names == std::vector<std::string>{"outer a.py", "inner", "async", "skipped"});
    CHECK(wrong == 0);
    CHECK(std::ranges::all_of(open, [](const auto& each) { return each.second.empty(); }));
    CHECK(reads(log.text(), {"on_operation_stop failed for operation \"inner\"", "the profiler is full"}));
}

// A test's trace has no time beyond a few seconds, and no id beyond a few bytes.
TEST_CASE("numbers of every length are encoded as protobuf has them", "[format]") {
    std::mt19937_64 random{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    detail::trace::NearbyNumbers nearby;
    std::string expected;
    std::string bytes(100'000, '\0');
    detail::trace::Encoder out{bytes.data()};
    for (int bits = 0; bits < 64; ++bits) {
        const std::uint64_t least = std::uint64_t{1} << bits;
        for (const std::uint64_t value : {least - 1, least, least + 1, least + 200, least | random() % least}) {
            out.number(1, value);
            nearby.put(out, 1, value);
            std::string field = "\x08";
            for (std::uint64_t rest = value; rest != 0 || field.size() == 1; rest >>= 7) {
                field += static_cast<char>(rest % 128 + (rest >= 128 ? 128 : 0));
            }
            expected += field + field;
        }
    }
    CHECK(std::string{bytes.data(), out.position()} == expected);
}

}  // namespace
}  // namespace rwflow::test
