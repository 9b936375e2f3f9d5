// Rules 6 to 10.
#include <latch>

#include "tests/conformance/spread_engine.hpp"

namespace rwflow::test {

TEST_CASE("rule 6: the ways to fail, of which throwing outranks the rest", "[errors]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var();
    const auto wait = [&] { engine.wait(a); };

    engine.push([] { throw 42; }, {overwrite(a)});
    CHECK(fails_with<int>(wait));
    engine.push_async([](Completion done) { done.fail(std::make_exception_ptr(std::range_error{""})); },
                      {overwrite(a)});
    CHECK(fails_with<std::range_error>(wait));
    engine.push_async([](Completion) {}, {overwrite(a)});
    CHECK(fails_with<Abandoned>(wait));
    engine.push_async([](Completion done) { done.fail(nullptr); }, {overwrite(a)});
    CHECK(fails_with<Abandoned>(wait));
    engine.push_async([](Completion done) { done = Completion{}; }, {overwrite(a)});
    CHECK(fails_with<Abandoned>(wait));
    engine.push_async(
        [](Completion done) {
            done.fail(std::make_exception_ptr(std::range_error{""}));
            throw std::domain_error{""};
        },
        {overwrite(a)});
    CHECK(fails_with<std::domain_error>(wait));
    CHECK_NOTHROW(engine.wait_all());
}

TEST_CASE("rule 6: poison skips dependents and nothing else", "[errors]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var input = engine.var(), a = engine.var(), b = engine.var(), other = engine.var();
    int runs = 0, unrelated = 0;
    bool destroyed = false;
    engine.push(throws("bad"), {read(input), write(a)});
    engine.push([&, guard = on_destruction([&] { destroyed = true; })] { ++runs; }, {read(a), overwrite(b)});
    engine.push_async([&](Completion) { ++runs; }, {write(b)});
    engine.push([&] { ++unrelated; }, {read(input), write(other)});

    CHECK_THROWS_AS(engine.wait(b), OpError);
    CHECK_NOTHROW(engine.wait(input));
    CHECK_NOTHROW(engine.wait(other));
    CHECK(runs == 0);
    CHECK(destroyed);
    CHECK(unrelated == 1);
}

TEST_CASE("rule 6: clear_error is ordered like a push, and does not block", "[errors]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var(), before = engine.var(), after = engine.var();
    Gate gate{engine, {write(a)}};
    engine.push(throws("bad"), {write(a)});
    engine.push(nothing, {read(a), write(before)});
    engine.clear_error(a);
    engine.push(nothing, {read(a), write(after)});
    gate.open();
    CHECK_NOTHROW(engine.wait(after));
    CHECK_NOTHROW(engine.wait(a));
    CHECK_THROWS_AS(engine.wait(before), OpError);
    CHECK(a.version() == 2);
}

TEST_CASE("rule 6: a push marked always runs, sees the error, and neither heals nor spreads it", "[errors]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var(), b = engine.var();
    std::vector<std::exception_ptr> seen;
    const auto look = [&](Context& context) { seen.push_back(context.error()); };
    engine.push(look, {write(a), write(b)}, {.always = true});
    engine.push(throws("no data"), {write(a)});
    engine.push(look, {write(a), write(b)}, {.always = true});
    CHECK_NOTHROW(engine.wait(b));
    CHECK_THROWS_AS(engine.wait(a), OpError);
    REQUIRE(seen.size() == 2);
    CHECK(seen[0] == nullptr);
    CHECK(contains(message_of([&] { std::rethrow_exception(seen[1]); }), "no data"));
}

TEST_CASE("rule 6: a failed commute poisons when its group ends", "[errors]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var sum = engine.var(), failed = engine.var();
    int total = 0;
    engine.push(throws("first"), {commute(sum), write(failed)});
    CHECK_THROWS_AS(engine.wait(failed), OpError);
    for (int i = 0; i < 10; ++i) {
        engine.push([&] { ++total; }, {commute(sum)});
    }
    engine.push(throws("second"), {commute(sum)});
    CHECK(contains(message_of([&] { engine.wait(sum); }), "first"));
    engine.push([&] { ++total; }, {commute(sum)});
    CHECK(contains(message_of([&] { engine.wait_all(); }), "second"));
    CHECK(total == 10);
}

TEST_CASE("rule 6: a wait that times out ends a run of commutes too", "[errors]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var sum = engine.var();
    bool ran = false;
    Gate gate{engine, {write(sum)}};
    engine.push(throws("first"), {commute(sum)});
    CHECK_FALSE(engine.wait_for(sum, 0s));
    engine.push([&] { ran = true; }, {commute(sum)});
    gate.open();
    CHECK_THROWS_AS(engine.wait(sum), OpError);
    CHECK_FALSE(ran);
}

TEST_CASE("rule 7: every wait throws until the variable is healed", "[errors]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var("a");
    Gate gate{engine, {write(a)}};
    engine.push(throws("no data"), {write(a)});
    std::atomic<int> thrown{0};
    {
        const auto wait = [&] { thrown += caught([&] { engine.wait(a); }) ? 1 : 0; };
        const std::jthread one{wait}, two{wait}, three{wait};
        gate.open();
    }
    CHECK(thrown == 3);
    CHECK_THROWS_AS(engine.wait(write(a)), OpError);
    CHECK_THROWS_AS(engine.wait_for(a, 0s), OpError);
    engine.push(nothing, {overwrite(a)});
    CHECK_NOTHROW(engine.wait(a));
}

TEST_CASE("rule 7: the error names the operation, its place, its device and the path", "[errors][cpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var batch = engine.var("batch"), loss = engine.var("loss");
    const int line = __LINE__ + 1;
    engine.push(throws("no data"), {write(batch)}, {.name = std::string{"lo"} + "ad"});
    engine.push(nothing, {read(batch), write(loss)}, {.name = "forward"});

    const auto error = caught([&] { engine.wait(loss); });
    REQUIRE(error);
    CHECK(error->what() == R"(cannot read "loss": operation "load" ()" __FILE__ ":" + std::to_string(line) +
                               R"(, cpu) failed: no data
  path: "load" -> "batch" -> "forward" -> "loss"
  Fix the cause, then overwrite or call clear_error on all that it has poisoned: "batch", "loss".)");
    CHECK(error->operation() == "load");
    CHECK(error->location().line == line);
    CHECK(message_of<std::runtime_error>([&] { std::rethrow_exception(error->cause()); }) == "no data");
}

TEST_CASE("rule 7: healing what the advice names makes a training loop work again", "[errors]") {
    ON_EVERY_EXECUTOR(options);
    const int steps_until_noticed = GENERATE(1, 2, 5);
    Engine engine{options};
    const Var weights = engine.var("weights"), momentum = engine.var("momentum"), other = engine.var("other");
    engine.push(throws("unrelated"), {write(other)});
    CHECK_THROWS_AS(engine.wait(other), OpError);
    const auto step = [&](bool bad) {
        const Var batch = engine.var("batch"), gradient = engine.var("gradient");
        Var loss = engine.var("loss");
        engine.push([bad] { bad ? throws("no data")() : void(); }, {overwrite(batch)});
        engine.push(nothing, {read(batch), read(weights), overwrite(loss)});
        engine.push(nothing, {read(loss), overwrite(gradient)});
        engine.push(nothing, {read(gradient), write(momentum)});
        engine.push(nothing, {read(momentum), write(weights)});
        return loss;
    };
    Var loss;
    for (int index = 0; index < steps_until_noticed; ++index) {
        loss = step(index == 0);
    }
    const std::string message = message_of([&] { engine.wait(loss); });
    const std::string advice = message.substr(message.rfind('\n'));
    for (const Var& each : {weights, momentum, other, loss}) {
        const bool named = contains(advice, '"' + std::string{each.name()} + '"');
        CHECK(named == (each.name() != "other"));
        named ? engine.clear_error(each) : void();
    }
    CHECK_NOTHROW(engine.wait(step(false)));
    CHECK_NOTHROW(engine.wait(step(false)));
}

TEST_CASE("rule 7: the advice counts the poisoned variables that share a name", "[errors]") {
    Engine engine;
    const Var first = engine.var("layer"), second = engine.var("layer"), loss = engine.var("loss");
    engine.push(throws("no data"), {write(first), write(second), write(loss)});
    CHECK(message_of([&] { engine.wait(loss); }).ends_with(R"(poisoned: "layer" (2 of that name), "loss".)"));
    CHECK(message_of([&] { engine.wait(first); }).ends_with(R"(poisoned: "loss", "layer" (2 of that name).)"));
}

TEST_CASE("rule 7: the advice names a buffer of which only slices are poisoned", "[errors][cpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const auto ignore = [](auto...) {};
    const auto weights = storage.buffer<int>(8, "weights");
    storage.push(ignore, overwrite(weights));
    storage.push([](auto...) { throw std::runtime_error{"no data"}; }, write(weights.slice(0, 2)),
                 write(weights.slice(6, 2)));
    storage.push(ignore, overwrite(weights.slice(0, 2)));
    const auto step = [&] {
        const auto loss = storage.buffer<int>(1, "loss");
        storage.push(ignore, read(weights.slice(4, 4)), overwrite(loss));
        return message_of([&] { storage.wait(loss); });
    };
    CHECK(step().ends_with(R"(all that it has poisoned: "weights", "loss".)"));
    storage.clear_error(weights);
    CHECK(step().empty());
}

TEST_CASE("rule 7: the advice leaves out what is healed or dropped", "[errors]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var healed = engine.var("healed"), loss = engine.var("loss");
    engine.push(throws("no data"), {write(healed), write(engine.var("dropped")), write(loss)});
    engine.clear_error(healed);
    CHECK_THROWS_AS(engine.wait_all(), OpError);
    CHECK(message_of([&] { engine.wait(loss); }).ends_with("then overwrite \"loss\" or call clear_error on it."));
}

TEST_CASE("rule 7: a long path is abridged, and users' text stays text", "[errors][cpu]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Var last = engine.var("start");
    const std::string name = "a name that is too long for the record\n\x1b[2J\xff\"é";
    engine.push(throws("one\ntwo"), {write(last)}, {.name = name, .location = {std::string(40, 'f').c_str(), 7}});
    for (int i = 1; i < 1000; ++i) {
        Var next = engine.var("v" + std::to_string(i));
        engine.push(nothing, {read(last), write(next)}, {.name = "step"});
        last = std::move(next);
    }
    const auto error = caught([&] { engine.wait(last); });
    REQUIRE(error);
    CHECK(error->operation() == name);
    CHECK(contains(error->what(),
                   R"(record\n\x1b[2J\xff\"é" ()" + std::string(40, 'f') + R"(:7, cpu) failed: one\ntwo)"));
    CHECK(contains(error->what(), R"("v3" -> (995 more operations) -> "step" -> "v999")"));
}

TEST_CASE("rule 8: the earliest cause is reported, though it fails last", "[errors]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var(), b = engine.var(), c = engine.var(), done = engine.var();
    Gate gate{engine, {write(a)}};
    engine.push(throws("early"), {write(a)});
    engine.push(throws("late"), {write(b), read(done)});
    engine.push(nothing, {read(b), read(a), write(c)});
    engine.wait(write(done));
    gate.open();
    CHECK(contains(message_of([&] { engine.wait(c); }), "early"));
}

TEST_CASE("rule 9: wait_all throws the earliest unseen cause and lists the rest", "[errors]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Var a = engine.var(), b = engine.var();
    engine.push(throws("seen"), {write(a)}, {.name = "zero"});
    engine.push(throws("writes nothing"), {}, {.name = "one"});
    engine.push(throws("healed"), {write(b)}, {.name = "two"});
    engine.push(nothing, {write(b)}, {.name = "skipped"});
    engine.push(nothing, {overwrite(b)});
    CHECK_THROWS_AS(engine.wait(a), OpError);

    const auto error = caught([&] { engine.wait_all(); });
    REQUIRE(error);
    CHECK(error->operation() == "one");
    CHECK(error->others() == 1);
    CHECK(contains(error->what(), "healed"));
    CHECK_NOTHROW(engine.wait_all());
    CHECK_THROWS_AS(engine.wait(a), OpError);
}

TEST_CASE("rule 9: past eight more, causes are counted", "[errors]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Group group = engine.group();
    const Var a = engine.var();
    for (int i = 0; i < 6000; ++i) {
        engine.push(throws("bad"), {}, {.name = std::to_string(i), .group = i % 3 == 2 ? group : Group{}});
        if (i == 3000) {
            engine.push(throws("seen later"), {write(a)});
        }
    }
    const auto of_group = caught([&] { group.wait(); });
    CHECK_THROWS_AS(engine.wait(a), OpError);
    const auto rest = caught([&] { engine.wait_all(); });
    REQUIRE((of_group && rest));
    CHECK(of_group->operation() == "2");
    CHECK(of_group->others() == 1999);
    CHECK(rest->operation() == "0");
    CHECK(contains(rest->what(), "also: operation \"12\""));
    CHECK(contains(rest->what(), "\n  and 3991 more"));
}

TEST_CASE("rule 9: the destructor logs what nobody has seen", "[errors]") {
    ON_EVERY_EXECUTOR(options);
    LogBook log{options};
    {
        Engine engine{options};
        const Var a = engine.var();
        engine.push(throws("was seen"), {write(a)});
        engine.push(throws("was missed"));
        CHECK_THROWS_AS(engine.wait(a), OpError);
    }
    CHECK(contains(log.text(), "was missed"));
    CHECK_FALSE(contains(log.text(), "was seen"));
}

TEST_CASE("rule 10: a group waits for its own operations and what they push, and has its own errors", "[errors]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Group outer = engine.group("outer"), inner = engine.group("inner"), empty = engine.group();
    Gate unrelated{engine, {}};
    engine.push(throws("of no group"));
    engine.push([&] { engine.push([&] { engine.push(throws("of both")); }, {}, {.group = inner}); }, {},
                {.group = outer});

    CHECK_NOTHROW(empty.wait());
    const std::string message = message_of([&] { outer.wait(); });
    CHECK(contains(message, "of both"));
    CHECK_FALSE(contains(message, "of no group"));
    CHECK_NOTHROW(inner.wait());
    unrelated.open();
    CHECK(contains(message_of([&] { engine.wait_all(); }), "of no group"));
}

TEST_CASE("rule 10: a group's wait returns while a body outside the group keeps pushing to it", "[errors]") {
    Engine engine{Options{.workers = 2}};
    const Group group = engine.group();
    std::atomic<bool> stop{false};
    std::atomic<int> rounds{0};
    engine.push([&] {
        for (std::unique_ptr<Gate> last; !stop; ++rounds) {  // One is always pending.
            last = std::make_unique<Gate>(engine, detail::AccessList{}, PushOptions{.group = group});
            std::this_thread::sleep_for(100us);
        }
    });
    spin_until([&] { return rounds > 0; });
    CHECK_NOTHROW(group.wait());
    stop = true;
    engine.wait_all();
}

TEST_CASE("rule 9: errors of groups that nobody can wait for are counted, not kept", "[errors]") {
    Engine engine{Options{.schedule = Schedule::serial}};
    const auto alive = std::make_shared<int>();
    for (int i = 0; i < 5000; ++i) {
        engine.push([&] { throw std::shared_ptr<int>{alive}; }, {}, {.group = engine.group()});
    }
    CHECK(alive.use_count() < 2000);
    CHECK(caught([&] { engine.wait_all(); }).value().others() == 4999);
}

TEST_CASE("rule 10: cancelling skips what has not started", "[errors]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Group group = engine.group("request");
    const Var a = engine.var(), b = engine.var(), c = engine.var();
    std::atomic<int> runs{0};
    Gate gate{engine, {write(a)}};
    engine.push([&] { ++runs; }, {read(a), write(b)}, {.group = group});
    engine.push([&] { runs += 10; }, {read(a), write(c)});
    CHECK_FALSE(group.wait_for(1ms));
    CHECK_FALSE(group.cancelled());
    group.cancel();
    gate.open();

    CHECK(fails_with<Cancelled>([&] { group.wait(); }));
    CHECK(fails_with<Cancelled>([&] { engine.wait(b); }));
    engine.push([&] { ++runs; }, {}, {.group = group});
    CHECK(contains(message_of([&] { engine.wait_all(); }), "group \"request\" was cancelled"));
    CHECK(runs == 10);
}

TEST_CASE("rule 10: a running body can poll for cancellation, and what it pushes is skipped", "[errors]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    const Group group = engine.group();
    const Var a = engine.var();
    std::latch started{1};
    const std::jthread canceller{[&] { started.wait(), group.cancel(); }};
    engine.push(
        [&](Context& context) {
            started.count_down();
            spin_until([&] { return context.cancelled(); });
            engine.push(nothing, {}, {.name = "child", .group = engine.group()});
        },
        {write(a)}, {.group = group});
    CHECK_NOTHROW(engine.wait(a));
    CHECK(contains(message_of([&] { group.wait(); }), "child"));
}

}  // namespace rwflow::test
