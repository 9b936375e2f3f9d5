// The serial model of nested.hpp, and of the places at which faults are injected.
#pragma once

#include <optional>

#include "engine/base/fault_plan.hpp"
#include "tools/commands/stress/model.hpp"

namespace rwflow::stress {

// NOLINTBEGIN(misc-no-recursion): it is shallow.
class NestedModel {
public:
    using FaultSite = detail::FaultSite;

    NestedModel(const Faults& faults, Coverage& coverage) noexcept
        : faults_{faults}, coverage_{coverage}, injects_{detail::injects_any(faults)} {}

    FaultSite next_site(FaultSite& pusher) const noexcept { return injects_ ? pusher.next() : FaultSite{}; }
    [[nodiscard]] detail::FaultHits hits_at(FaultSite site, std::string_view name = {}) const noexcept {
        return injects_ ? detail::draw_faults(faults_, site.place, name) : detail::FaultHits{};
    }

    /// What the step's body makes of `hash` before it looks at its data.
    std::uint64_t run(const Step& step, FaultSite site, std::uint64_t hash) {
        if (step.has(awaits)) {
            hash = nest(site, hash, nested_depth(step));
        }
        if (step.has(forks)) {
            ++coverage_.forks;
            hash = fork_tree(site, hash, fork_depth(step));
        }
        if (step.has(nests)) {
            hash = nest(site, hash, nested_depth(step));
        }
        if (!step.has(loops)) {
            return hash;
        }
        std::uint64_t sum = 0;
        for (std::size_t index = 0; index < loop_length; ++index) {
            sum += fold(hash, index);
        }
        return sum;
    }

private:
    using Inputs = std::array<std::optional<std::uint64_t>, fork_inputs>;
    struct Branch {
        std::uint64_t key;
        bool fails;
    };

    std::uint64_t nest(FaultSite& site, std::uint64_t value, unsigned depth) {
        const unsigned count = nested_count(value);
        coverage_.nested += count;
        bool failed = false;
        for (unsigned index = 0; index < count; ++index) {
            FaultSite child = next_site(site);
            if (!failed && hits_at(child).throws) {
                ++coverage_.injected;
                failed = true;
            } else if (!failed) {
                value = index == 0 && depth > 0 ? nest(child, fold(value, index), depth - 1) : fold(value, index);
            }
        }
        return failed ? ~value : value;
    }

    static std::uint64_t see(std::uint64_t key, std::optional<std::uint64_t> input) noexcept {
        return input ? fold(key, *input) : ~key;
    }

    static Branch branch(const Inputs& inputs, std::uint64_t key, unsigned depth) {
        if (depth == 0) {
            key = input_of_leaf(key) < fork_inputs ? see(key, inputs[input_of_leaf(key)]) : key;
            return {key, leaf_fails(key)};
        }
        std::uint64_t sum = key;
        for (unsigned index = 0; index < branch_count(key); ++index) {
            const Branch child = branch(inputs, fold(key, index), depth - 1);
            if (child.fails) {
                return branch_catches(depth) ? Branch{fold(key, child.key), false} : child;
            }
            sum = fold(sum, child.key);
        }
        return {sum, false};
    }

    std::uint64_t fork_tree(FaultSite& site, std::uint64_t value, unsigned depth) {
        Inputs inputs;
        for (unsigned input = 0; input < fork_inputs; ++input) {
            inputs[input] = hits_at(next_site(site)).throws ? std::nullopt : std::optional{value + input};
        }
        value = branch(inputs, value, depth).key;
        for (const std::optional<std::uint64_t>& input : inputs) {
            value = see(value, input);
        }
        return value;
    }

    const Faults& faults_;
    Coverage& coverage_;
    const bool injects_;
};
// NOLINTEND(misc-no-recursion)

}  // namespace rwflow::stress
