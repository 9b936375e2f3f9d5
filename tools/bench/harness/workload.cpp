#include "tools/bench/harness/workload.hpp"

#include <algorithm>
#include <bit>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>

#include "engine/graph/precedence.hpp"

namespace rwflow::bench {
namespace {

constexpr int wide_variables = 1024;
constexpr int fanout_readers = 63;
constexpr int stencil_width = 16;
constexpr int random_variables = 256;

/// A bijection, so that a wrong input is never forgotten.
constexpr std::uint64_t scramble(std::uint64_t bits) noexcept { return std::rotl(bits, 23) * 6364136223846793005U + 1; }

Workload with_variables(int count) {
    Workload workload;
    workload.slots.resize(count);
    return workload;
}

Workload make_chains(int chains, int ops) {
    Workload workload = with_variables(chains);
    for (int i = 0; i < ops; ++i) {
        workload.append(i % chains);
    }
    return workload;
}

Workload make_fanout(int ops) {
    constexpr int source = 0;
    Workload workload = with_variables(1 + fanout_readers);
    while (std::ssize(workload.steps) < ops) {
        workload.append(source);
        for (int reader = 1; reader <= fanout_readers; ++reader) {
            workload.append(reader, {source});
        }
    }
    return workload;
}

Workload make_random(int ops) {
    Workload workload = with_variables(random_variables);
    std::mt19937_64 generator;  // The standard fixes its sequence, so every driver gets the same program.
    for (int i = 0; i < ops; ++i) {
        const std::uint64_t bits = generator();
        const auto variable = [bits](int shift) { return static_cast<int>((bits >> shift) % random_variables); };
        workload.append(variable(0), {variable(16), variable(32)});
    }
    return workload;
}

Workload make_cholesky(int ops) {
    // A matrix of one more tile a side takes one more operation for each tile of its lower triangle.
    int side = 0;
    int tiles = 0;
    for (int total = 0; total < ops; total += tiles) {
        tiles += ++side;
    }
    const auto tile = [](int row, int column) { return row * (row + 1) / 2 + column; };
    Workload workload = with_variables(tiles);
    for (int pivot = 0; pivot < side; ++pivot) {
        workload.append(tile(pivot, pivot));  // potrf
        for (int row = pivot + 1; row < side; ++row) {
            workload.append(tile(row, pivot), {tile(pivot, pivot)});  // trsm
        }
        for (int row = pivot + 1; row < side; ++row) {
            for (int column = pivot + 1; column <= row; ++column) {
                workload.append(tile(row, column), {tile(row, pivot), tile(column, pivot)});  // gemm or syrk
            }
        }
    }
    return workload;
}

}  // namespace

Step& Workload::append(int output, std::initializer_list<int> inputs) {
    Step step{.output = output};
    for (const int input : inputs) {
        if (input != output && std::count(step.inputs().begin(), step.inputs().end(), input) == 0) {
            step.input.at(step.input_count++) = input;
        }
    }
    return steps.emplace_back(step);
}

void Workload::execute(const Step& step) noexcept {
    if (kernel) {
        kernel(&step - steps.data());
        return;
    }
    // Mixing in the position makes two writers of one variable give another result when they swap.
    std::uint64_t state = scramble(slots[step.output].state ^ static_cast<std::uint64_t>(&step - steps.data()));
    for (const int input : step.inputs()) {
        state = scramble(state + slots[input].state);
    }
    for (int left = spins; left > 0; --left) {
        state = scramble(state);
    }
    slots[step.output].state = state;
}

std::vector<std::uint64_t> Workload::take_results() {
    std::vector<std::uint64_t> results;
    results.reserve(slots.size());
    for (Slot& slot : slots) {
        results.push_back(std::exchange(slot.state, 0));
    }
    return results;
}

Workload make_stencil(int width, int ops) {
    Workload workload = with_variables(2 * width);
    int old_row = 0;
    int new_row = width;
    while (std::ssize(workload.steps) < ops) {
        const auto above = [&](int column) { return old_row + std::clamp(column, 0, width - 1); };
        for (int column = 0; column < width; ++column) {
            workload.append(new_row + column, {above(column - 1), above(column), above(column + 1)});
        }
        std::swap(old_row, new_row);
    }
    return workload;
}

Workload make_workload(std::string_view pattern, int ops) {
    if (constexpr std::string_view prefix = "captured-"; pattern.starts_with(prefix)) {
        Workload workload = make_workload(pattern.substr(prefix.size()), ops);
        workload.captured = true;
        return workload;
    }
    if (pattern == "chain") {
        return make_chains(1, ops);
    }
    if (pattern == "wide") {
        return make_chains(wide_variables, ops);
    }
    if (pattern == "fanout") {
        return make_fanout(ops);
    }
    if (pattern == "stencil") {
        return make_stencil(stencil_width, ops);
    }
    if (pattern == "random") {
        return make_random(ops);
    }
    if (pattern == "cholesky") {
        return make_cholesky(ops);
    }
    if (pattern == "eager") {
        Workload workload = make_chains(1, ops);
        workload.new_buffers = true;
        return workload;
    }
    if (pattern == "roundtrip") {
        Workload workload = make_chains(1, ops);
        workload.one_at_a_time = true;
        return workload;
    }
    throw std::invalid_argument{"there is no pattern \"" + std::string{pattern} + '"'};
}

std::vector<std::vector<std::size_t>> predecessors(const Workload& workload) {
    std::vector<detail::Runs<std::size_t>> users(workload.slots.size());
    std::vector<std::vector<std::size_t>> result;
    result.reserve(workload.steps.size());
    for (const Step& step : workload.steps) {
        std::set<std::size_t> earlier;
        const auto follow = [&](std::span<const std::size_t> steps) { earlier.insert(steps.begin(), steps.end()); };
        const auto add = [&](int slot, AccessMode mode) {
            users[slot].before(mode).visit(follow);
            users[slot].add(result.size(), mode);
        };
        add(step.output, AccessMode::write);
        for (const int input : step.inputs()) {
            add(input, AccessMode::read);
        }
        result.emplace_back(earlier.begin(), earlier.end());
    }
    return result;
}

}  // namespace rwflow::bench
