#include "tools/commands/stress/nested.hpp"

#include "tools/commands/stress/program.hpp"

// NOLINTBEGIN(misc-no-recursion): it is shallow.
namespace rwflow::stress {
namespace {

struct Inputs {
    Engine& engine;
    std::array<Var, fork_inputs> variables{};
    std::array<std::uint64_t, fork_inputs> values{};
};

struct FailedLeaf : std::exception {
    explicit FailedLeaf(std::uint64_t hash) noexcept : key{hash} {}
    std::uint64_t key;
};

Task<std::uint64_t> see_input(const Inputs& inputs, std::uint64_t key, unsigned input) {
    try {
        co_await inputs.engine.ready(inputs.variables[input]);
        co_return fold(key, inputs.values[input]);
    } catch (const OpError&) {
        co_return ~key;
    }
}

Task<std::uint64_t> branch(const Inputs& inputs, std::uint64_t key, unsigned depth) {
    if (depth == 0) {
        if (const unsigned input = input_of_leaf(key); input < fork_inputs) {
            key = co_await see_input(inputs, key, input);
        }
        if (leaf_fails(key)) {
            throw FailedLeaf{key};
        }
        co_return key;
    }
    const auto child = [&](unsigned index) { return branch(inputs, fold(key, index), depth - 1); };
    std::vector<std::uint64_t> results;
    try {
        if (const unsigned count = branch_count(key); count == 2) {
            const auto [first, second] = co_await all(child(0), child(1));
            results = {first, second};
        } else {
            std::vector<Task<std::uint64_t>> children(count);
            std::ranges::generate(children, [&, index = 0U]() mutable { return child(index++); });
            results = co_await all(std::move(children));
        }
    } catch (const FailedLeaf& leaf) {
        if (!branch_catches(depth)) {
            throw;
        }
        results = {leaf.key};
    }
    for (const std::uint64_t result : results) {
        key = fold(key, result);
    }
    co_return key;
}

Task<> write_nested(Engine& engine, Storage* storage, std::uint64_t& value, unsigned index, unsigned depth) {
    value = fold(value, index);
    if (index == 0 && depth > 0) {
        value = co_await await_nested(engine, storage, value, depth - 1);
    }
}

}  // namespace

std::uint64_t nest(Engine& engine, std::uint64_t value, unsigned depth) {
    const Var own = engine.var();
    for (unsigned index = 0, count = nested_count(value); index < count; ++index) {
        engine.push(
            [&engine, &value, index, depth] {
                value = index == 0 && depth > 0 ? nest(engine, fold(value, index), depth - 1) : fold(value, index);
            },
            {write(own)});
    }
    try {
        engine.wait(own);
        return value;
    } catch (const OpError&) {
        return ~value;
    }
}

Task<std::uint64_t> await_nested(Engine& engine, Storage* storage, std::uint64_t value, unsigned depth) {
    const std::uint64_t way = (value >> 8U) % 3;
    const Var own = engine.var();
    const Group group = way == 1 ? engine.group() : Group{};
    const auto cell = way == 2 && storage != nullptr ? storage->wrap(std::span{&value, 1}) : Buffer<std::uint64_t>{};
    for (unsigned index = 0, count = nested_count(value); index < count; ++index) {
        const auto write_to = [&engine, storage, index, depth](std::uint64_t& target) {
            return write_nested(engine, storage, target, index, depth);
        };
        if (cell) {
            storage->push([write_to](View<std::uint64_t> view) { return write_to(view[0]); }, write(cell));
        } else {
            engine.push([write_to, &value] { return write_to(value); }, {write(own)}, {.group = group});
        }
    }
    Task<> ended = cell ? storage->ready(cell) : way == 1 ? group.ready() : engine.ready(own);
    try {
        co_await ended;
        co_return value;
    } catch (const OpError&) {
        co_return ~value;
    }
}

// Only the parent pushes, since the places of injected faults depend on the order of a body's pushes.
Task<std::uint64_t> fork_tree(Engine& engine, std::uint64_t value, unsigned depth) {
    Inputs inputs{engine};
    for (unsigned input = 0; input < fork_inputs; ++input) {
        inputs.variables[input] = engine.var();
        engine.push([&inputs, value, input] { inputs.values[input] = value + input; },
                    {write(inputs.variables[input])});
    }
    try {
        value = co_await branch(inputs, value, depth);
    } catch (const FailedLeaf& leaf) {
        value = leaf.key;
    }
    for (unsigned input = 0; input < fork_inputs; ++input) {
        value = co_await see_input(inputs, value, input);
    }
    co_return value;
}

}  // namespace rwflow::stress
// NOLINTEND(misc-no-recursion)
