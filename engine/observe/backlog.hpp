// The pending operations at one moment, and what each of them waits for, in words.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "engine/extension.hpp"

namespace rwflow::detail {

/// Valid only inside `with_backlog`. Operations go on starting and ending meanwhile, so what it says of an
/// engine that is not stuck may be a moment old.
class Backlog {
public:
    struct Account {
        /// Follows the subject of a sentence: "waits for ...". Empty if nothing is pending.
        std::string text;
        /// Changes when one of the operations concerned ends.
        std::uint64_t fingerprint = 0;
    };

    Backlog(const Shards& shards, const std::vector<Blocked>& blocked, bool has_workers);

    [[nodiscard]] Account of_records(std::span<const Ref> records) const;
    [[nodiscard]] Account of_everything() const;
    [[nodiscard]] Account of_wait(const Operation& step) const;
    /// The `wait` steps, also those that nobody waits for just now, oldest first.
    [[nodiscard]] const std::vector<const Operation*>& waits() const noexcept { return waits_; }

private:
    enum class State : std::uint8_t {
        follows,  // Its predecessors.
        guard,
        unsettled,
        running,
        replaying,
        on_device,
        waits_in_body,
        starved,
        parked,
        queued,
    };
    struct Node {
        const Operation* operation = nullptr;
        std::vector<std::size_t> awaited{};  // Its predecessors, or the step that its body waits for.
        State state = State::follows;
        StartStamp stamp{};
        const Units* lacked = nullptr;
    };
    class Walk;

    void classify(Node& node);
    [[nodiscard]] std::string condition_of(const Node& node, const Node* next) const;
    [[nodiscard]] Account account_for(const std::vector<std::size_t>& roots) const;

    std::vector<Node> nodes_;  // In push order.
    std::unordered_map<const Operation*, std::size_t> index_;
    std::unordered_map<const Units*, std::vector<std::size_t>> holders_;
    std::vector<const Operation*> waits_;
    const bool has_workers_;
};

}  // namespace rwflow::detail
