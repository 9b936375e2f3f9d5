// What the errors of guards, results and pushes say.
#include "tests/storage/memory_spaces.hpp"

namespace rwflow::test {
namespace {

std::string place_at(int line) { return __FILE__ ":" + std::to_string(line); }

}  // namespace

TEST_CASE("a guard that is refused poisons nothing, and has the error of a wait") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> buffer = storage.zeros<int>(4, "b");
    storage.push([](View<int>) { throw std::runtime_error{"no data"}; }, write(buffer.slice(0, 1)));
    const std::string of_wait = message_of([&] { storage.wait(buffer); });
    REQUIRE(of_wait.starts_with("cannot read"));
    CHECK(message_of([&] { static_cast<void>(storage.host_read(buffer)); }) == of_wait);
    CHECK(message_of([&] { static_cast<void>(storage.host_write(buffer)); }) == "cannot write" + of_wait.substr(11));
    CHECK(contents(storage, buffer.slice(1, 3)) == std::vector{0, 0, 0});

    Storage tight{engine, {.budget_bytes = 8}};
    const Buffer<int> large = tight.buffer<int>(4, "large");
    const std::string refusal = message_of([&] { static_cast<void>(tight.host_write(large)); });
    CHECK(refusal.starts_with(R"(cannot write "large": operation "host_write")"));
    CHECK(refusal.find("clear_error") == std::string::npos);
    CHECK_NOTHROW(tight.wait(large));
    CHECK_NOTHROW(engine.wait_all());
}

TEST_CASE("an unnamed result goes by the line of its submit") {
    Engine engine{{.workers = 1}};
    Storage storage{engine};
    const std::string label = "the result of " + place_at(__LINE__ + 1);
    const Object<void> result = storage.submit(throws("no data"));
    const std::string message = message_of([&] { static_cast<void>(storage.host_read(result)); });
    CHECK(message.starts_with("cannot read " + label + ": "));
    CHECK(message.ends_with("overwrite " + label + " or call clear_error on it."));
}

TEST_CASE("a push with no access has the line of its call") {
    Engine engine{{.workers = 1}};
    Storage storage{engine};
    const auto failed_line = [&] { return caught([&] { engine.wait_all(); }).value().location().line; };
    const auto drop = [](Completion /*done*/) {};
    storage.push(throws("no data"));
    CHECK(failed_line() == __LINE__ - 1);
    storage.push({.name = "named"}, throws("no data"));
    CHECK(failed_line() == __LINE__ - 1);
    storage.push_async(drop);
    CHECK(failed_line() == __LINE__ - 1);
    storage.push_async({.name = "named"}, drop);
    CHECK(failed_line() == __LINE__ - 1);
    storage.submit({.name = "named"}, throws("no data"));
    CHECK(failed_line() == __LINE__ - 1);
}

TEST_CASE("an always body that has no data names the failure before it") {
    Engine engine{{.workers = 1}};
    Storage storage{engine, {.budget_bytes = GENERATE(0U, 100U)}};
    const Object<void> result = storage.submit(throws("no data"));
    const Buffer<int> buffer = storage.buffer<int>(1);
    storage.push([](View<int>) { throw std::runtime_error{"no data"}; }, overwrite(buffer));
    CHECK_THROWS_AS(engine.wait_all(), OpError);
    storage.push({.always = true}, ignore, read(result));
    CHECK(message_of([&] { engine.wait_all(); }).ends_with("failed: no data"));
    storage.push({.always = true}, ignore, read(buffer));
    CHECK(message_of([&] { engine.wait_all(); }).ends_with("failed: no data"));
}

TEST_CASE("a Deadlock that fails an operation keeps its lines") {
    Engine engine{{.workers = 1}};
    const Var var = engine.var("x");
    engine.push([&] { engine.wait(var); }, {write(var)});
    const std::string message = message_of([&] { engine.wait_all(); });
    CHECK(message.find("\n    waits for \"x\"") != std::string::npos);
    CHECK(message.find('\\') == std::string::npos);
}

TEST_CASE("a captured result that is read too soon asks for a launch") {
    Engine engine{{.workers = 1}};
    Storage storage{engine};
    Object<int> result;
    const Replay step = capture(engine, [&] { result = storage.submit([] { return 1; }); });
    CHECK(message_of([&] { static_cast<void>(storage.host_read(result)); }).ends_with("Launch the replay first."));
    step.launch();
    CHECK(*storage.host_read(result) == 1);
}

}  // namespace rwflow::test
