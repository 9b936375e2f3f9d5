// The core API on bare variables, from a push to an error and back.
#include <chrono>
#include <cstdint>
#include <exception>
#include <iostream>
#include <memory>
#include <rwflow/rwflow.hpp>
#include <vector>

int main() {
    rwflow::Engine engine{rwflow::Options{.workers = 2}};  // Engine{}: as many as the machine grants
    rwflow::Var a = engine.var("a"), b = engine.var();     // cheap, copyable handles
    int x = 0, y = 0;

    engine.push([&] { x = 1; }, {rwflow::overwrite(a)});
    engine.push([&] { y += x; }, {rwflow::read(a), rwflow::write(b)}, {.name = "add"});

    std::vector<rwflow::Access> accesses{rwflow::read(a)};             // any std::span<const Access>
    engine.push([p = std::make_unique<int>()] {}, accesses);           // move-only bodies
    engine.push_async([](rwflow::Completion done) { done.finish(); },  // or done.fail(std::exception_ptr);
                      {rwflow::write(b)});                             // movable, usable from any thread
    bool ready = false;
    try {
        engine.wait(b);
        engine.wait(rwflow::write(a));
        ready = engine.wait_for(b, std::chrono::seconds{1});
        engine.wait_all();
    } catch (const rwflow::OpError& error) {  // a std::exception, as is rwflow::Deadlock
        std::cerr << error.what() << '\n';
        std::exception_ptr original = error.cause();
        engine.clear_error(b);
    }
    std::uint64_t version = b.version();  // 2
    return ready && y == 1 && version == 2 ? 0 : 1;
}
