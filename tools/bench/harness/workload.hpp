// The programs that `rwflow bench` times, in a form that every runtime can take.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

namespace rwflow::bench {

/// An operation. It writes one variable, and reads up to three others that all differ.
struct Step {
    static constexpr int max_inputs = 3;

    int output = 0;
    int input_count = 0;
    std::array<int, max_inputs> input{};
    int priority = 0;  ///< From 0 to 1,000.

    [[nodiscard]] std::span<const int> inputs() const noexcept {
        return {input.data(), static_cast<std::size_t>(input_count)};
    }
};

/// The data of one variable. Two cache lines, since processors fetch lines in pairs.
struct alignas(128) Slot {
    std::uint64_t state = 0;
};

struct Workload {
    std::vector<Step> steps;
    std::vector<Slot> slots;
    /// The length of each body, in rounds of a serial computation of a nanosecond or two.
    int spins = 0;
    /// Whether the pusher waits for each operation before it pushes the next.
    bool one_at_a_time = false;
    /// Whether the graph is built once, off the clock, and each pass only runs it.
    bool captured = false;
    /// Whether a runtime with buffers gives each step a new one, which the next step reads. Only for a chain.
    bool new_buffers = false;
    /// If set, the body of the step with that index. The slots then only name the variables.
    std::function<void(std::size_t index)> kernel{};

    /// Adds a step. Inputs that repeat, or equal the output, are dropped.
    Step& append(int output, std::initializer_list<int> inputs = {});

    /// The body of `step`, which is an element of `steps`. Every runtime calls this same machine code.
    void execute(const Step& step) noexcept;
    /// The data of every variable, which then starts afresh. It differs if conflicting steps were reordered.
    std::vector<std::uint64_t> take_results();
};

/// About `ops` operations, of one of the patterns in docs/internals/benchmarks.md.
/// @throws std::invalid_argument  for an unknown pattern.
Workload make_workload(std::string_view pattern, int ops);

/// Rows of `width` operations, each of which reads its three neighbours in the row before.
Workload make_stencil(int width, int ops);

/// For each step, the earlier steps that it must follow. For runtimes that do not derive them.
std::vector<std::vector<std::size_t>> predecessors(const Workload& workload);

}  // namespace rwflow::bench
