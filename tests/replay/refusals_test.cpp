// Functions whose replay would differ from calling them again are refused, and those that only look alike are not.
#include <deque>

#include "tests/support/executors.hpp"

namespace rwflow::test {
namespace {

struct Doubling {
    Buffer<int> ones(std::string_view name, std::size_t count = 1) {
        Buffer<int> made = storage.buffer<int>(count, name);
        storage.push([](View<int> out) { std::ranges::fill(out, 1); }, overwrite(made));
        return made;
    }
    void twice_into(const Buffer<int>& to, const Buffer<int>& from) {
        storage.push([](View<const int> in, View<int> out) { out[0] = 2 * in[0]; }, read(from), overwrite(to));
    }
    Buffer<int> twice(const Buffer<int>& from) {
        Buffer<int> made = storage.buffer<int>(1);
        twice_into(made, from);
        return made;
    }
    std::string refusal(const std::function<void()>& pushes) {
        return message_of<std::logic_error>([&] { static_cast<void>(capture(engine, pushes)); });
    }
    /// The first element of `result` after three launches.
    int replayed(const Buffer<int>& result, const std::function<void()>& pushes) {
        const Replay replay = capture(engine, pushes);
        for (int launch = 0; launch < 3; ++launch) {
            replay.launch();
        }
        return storage.host_read(result)[0];
    }

    Engine engine{{.workers = 2}};
    Storage storage{engine};
    Buffer<int> w = ones("w");
};

}  // namespace

TEST_CASE_METHOD(Doubling, "a capture refuses to rebind a handle that it has used", "[replay]") {
    std::function<void()> pushes = [&] { w = twice(w); };
    Buffer<int> other;
    std::optional<Gate> gate;
    const Var later = engine.var();
    std::vector<Buffer<int>> history;
    SECTION("as its last handle") {}
    SECTION("beside another handle") { other = w; }
    SECTION("behind a pending operation") {
        gate.emplace(engine, std::array{write(later)});
        storage.push([](View<int>) {}, write(w), read(later));
    }
    SECTION("through a part") {
        pushes = [&] { w = twice(w.slice(0, 1)); };
    }
    SECTION("through a move") {
        pushes = [&] { w = twice(std::exchange(w, {})); };
    }
    SECTION("by a swap") {
        other = ones("other");
        pushes = [&] { twice_into(other, w), std::swap(w, other); };
    }
    SECTION("by a swap of two parts of one buffer") {
        w = ones("w", 2);
        other = w.slice(1, 1);
        w = w.slice(0, 1);
        pushes = [&] { twice_into(other, w), std::swap(w, other); };
    }
    SECTION("to the next part") {
        w = ones("w", 2);
        pushes = [&] { twice(w), w = w.slice(1, 1); };
    }
    SECTION("after keeping its old value") {
        other = ones("other");
        pushes = [&] { history.push_back(w), w = twice(other); };
    }
    CHECK(contains(refusal(pushes), "cannot replace the handle on \"w\""));
}

TEST_CASE_METHOD(Doubling, "a capture refuses a container or a pointer that replaces its input", "[replay]") {
    std::vector<Buffer<int>> states{w};
    CHECK(contains(refusal([&] { states.push_back(twice(states.back())); }), "\"w\""));
    std::deque<Buffer<int>> window{w};
    CHECK(contains(refusal([&] { window.push_back(twice(window.front())), window.pop_front(); }), "\"w\""));
    auto owned = std::make_unique<Buffer<int>>(w);
    CHECK(contains(refusal([&] { owned = std::make_unique<Buffer<int>>(twice(*owned)); }), "\"w\""));
    std::optional<Buffer<int>> held{w};
    CHECK(contains(refusal([&] { held.emplace(twice(held.value_or(w))); }), "\"w\""));
}

TEST_CASE_METHOD(Doubling, "a capture refuses to extend a container from its last element", "[replay]") {
    std::vector<Buffer<int>> states{w};
    states.reserve(8);
    CHECK(contains(refusal([&] { states.push_back(twice(states.back())); }), "\"w\""));
    std::deque<Buffer<int>> history{w};
    CHECK(contains(refusal([&] { history.push_back(twice(history.back())); }), "\"w\""));
    std::vector<Var> steps{engine.var("first")};
    steps.reserve(8);
    const auto pushes = [&] {
        steps.push_back(engine.var());
        engine.push(nothing, {read(steps[steps.size() - 2]), write(steps.back())});
    };
    CHECK(contains(refusal(pushes), "\"first\""));

    states = {w, Buffer<int>{}};
    CHECK(replayed(states[1], [&] { states[1] = twice(states[0]); }) == 2);
}

TEST_CASE_METHOD(Doubling, "a capture refuses to extend a container of grids from its last element", "[replay]") {
    std::vector<Grid<int, 2>> states{{w, {1, 1}}};
    states.reserve(8);
    const auto next = [&](const Grid<int, 2>& from) {
        Grid<int, 2> made = storage.grid<int, 2>({1, 1});
        storage.push([](auto /*in*/, auto /*out*/) {}, read(from.halo(1)), overwrite(made));
        return made;
    };
    CHECK(contains(refusal([&] { states.push_back(next(states.back())); }), "\"w\""));
    CHECK(refusal([&] { states[1] = next(states[0]); }).empty());
}

TEST_CASE_METHOD(Doubling, "a capture refuses to swap bare variables", "[replay]") {
    Var front = engine.var("front"), back = engine.var("back");
    const auto step = [&] {
        engine.push(nothing, {read(front), overwrite(back)});
        std::swap(front, back);
    };
    CHECK(capture(engine, [&] { step(), step(); }).statistics().operations == 2);
    CHECK(contains(refusal(step), "cannot replace the handle on \"front\""));
}

TEST_CASE_METHOD(Doubling, "a capture may assign results, use local handles and drop its inputs", "[replay]") {
    Buffer<int> result;
    SECTION("a result that held the input") {
        result = w;
        CHECK(replayed(result, [&] { result = twice(w); }) == 2);
    }
    SECTION("a result that is swapped in") {
        result = ones("old");
        const auto pushes = [&] {
            Buffer<int> made = twice(w);
            std::swap(result, made);
        };
        CHECK(replayed(result, pushes) == 2);
    }
    SECTION("a handle that starts from the input each time") {
        result = twice(w);
        CHECK(replayed(result, [&] { result = w, result = twice(result), result = twice(result); }) == 4);
    }
    SECTION("an input that only the replay keeps") {
        std::vector<Buffer<int>> inputs{std::move(w)};
        CHECK(replayed(result, [&] { result = twice(inputs[0]), inputs.clear(); }) == 2);
    }
    SECTION("a result of another size, at the address of a dropped input") {
        std::optional<Buffer<int>> slot{std::move(w)};
        const auto pushes = [&] {
            const Buffer<int> made = storage.buffer<int>(2);
            storage.push([](auto in, auto out) { std::ranges::fill(out, 2 * in[0]); }, read(*slot), overwrite(made));
            slot.emplace(made);
            result = made;
        };
        CHECK(replayed(result, pushes) == 2);
    }
    SECTION("an input that is emptied") {
        CHECK(replayed(result, [&] { result = twice(w), w = {}; }) == 2);
    }
    SECTION("results in a container that has older ones") {
        std::vector<Buffer<int>> results{twice(w)};
        CHECK(replayed(result, [&] { results.push_back(twice(w)), result = results.back(); }) == 2);
    }
    SECTION("two steps that take turns") {
        Buffer<int> other = ones("other");
        const auto step = [&] { twice_into(other, w), std::swap(w, other); };
        CHECK(replayed(w, [&] { step(), step(); }) == 64);
    }
}

TEST_CASE_METHOD(Doubling, "a capture refuses work for another engine", "[replay]") {
    Doubling other;
    const Replay foreign = capture(other.engine, nothing);
    CHECK(contains(refusal([&] { other.engine.push(nothing); }), "another engine"));
    CHECK(contains(refusal([&] { other.twice(other.w); }), "another engine"));
    CHECK(contains(refusal([&] { foreign.launch(); }), "launch a replay"));
    CHECK(contains(refusal([&] { static_cast<void>(capture(other.engine, nothing)); }), "another capture"));
}

TEST_CASE_METHOD(Doubling, "a capture refuses a wrap whose memory may go with its function", "[replay]") {
    const auto on_stack = [&] {
        std::array inside{21};
        twice(storage.wrap(std::span<int>{inside}, "inside"));
    };
    CHECK(contains(refusal(on_stack), "cannot wrap \"inside\" without an owner"));
    Buffer<int> kept;
    const auto on_heap = [&] {
        std::vector inside{21};
        kept = storage.wrap(std::span{inside}), twice(kept);
    };
    CHECK(contains(refusal(on_heap), "cannot wrap memory without an owner"));
}

TEST_CASE_METHOD(Doubling, "a capture may wrap memory that is known to last", "[replay]") {
    Buffer<int> result;
    const auto doubled = [&](std::span<int> memory) {
        return replayed(result, [&] { result = twice(storage.wrap(memory)); });
    };
    static std::array global{20};
    CHECK(doubled(global) == 40);
    std::vector older{0, 21};
    const Buffer<int> all = storage.wrap(std::span{older});
    CHECK(doubled(std::span{older}.last(1)) == 42);
    const auto with_owner = [&] {
        const auto owner = std::make_shared<int>(22);
        result = twice(storage.wrap(std::span{owner.get(), 1}, "owned", owner));
    };
    CHECK(replayed(result, with_owner) == 44);
#ifndef __SANITIZE_ADDRESS__  // It may keep local variables off the stack.
    std::array outside{23};
    CHECK(doubled(outside) == 46);
#endif
}

}  // namespace rwflow::test
