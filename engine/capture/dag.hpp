// The edges among captured operations, without those that others imply.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/extension.hpp"

namespace rwflow::detail {

/// A list of lists, in two blocks of memory.
template <class T>
class Lists {
public:
    void add(std::span<const T> list) {
        items_.insert(items_.end(), list.begin(), list.end());
        ends_.push_back(items_.size());
    }
    [[nodiscard]] std::span<const T> operator[](std::size_t index) const noexcept {
        return std::span{items_}.subspan(ends_[index], ends_[index + 1] - ends_[index]);
    }
    [[nodiscard]] std::size_t size() const noexcept { return ends_.size() - 1; }
    [[nodiscard]] std::span<const T> all() const noexcept { return items_; }

private:
    std::vector<T> items_;
    std::vector<std::size_t> ends_{0};
};

/// Nodes are numbered in an order in which they can run.
class Dag {
public:
    using Node = std::uint32_t;
    static constexpr std::size_t max_size = 1U << 30;
    /// Every redundant edge between nodes that are at most so far apart is removed. It keeps the time linear.
    static constexpr std::size_t reach = 960;

    Dag() = default;
    /// From the predecessors of each node, in any order and with repeats.
    explicit Dag(const Lists<Node>& edges);
    /// The order that rule 1 asks of operations with these uses.
    static Dag of(const Lists<Use>& uses);

    /// The latest first.
    [[nodiscard]] std::span<const Node> predecessors(std::size_t node) const noexcept { return predecessors_[node]; }
    [[nodiscard]] std::size_t size() const noexcept { return predecessors_.size(); }
    [[nodiscard]] std::size_t edges() const noexcept { return predecessors_.all().size(); }
    [[nodiscard]] std::size_t redundant_edges() const noexcept { return redundant_edges_; }

private:
    Lists<Node> predecessors_;
    std::size_t redundant_edges_ = 0;
};

}  // namespace rwflow::detail
