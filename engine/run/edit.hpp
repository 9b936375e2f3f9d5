// Holding the graph's locks. `core.hpp` includes this, after `Core`.
#pragma once

namespace rwflow::detail {

/// On letting go, it performs the steps that became ready meanwhile.
class Core::Edit {
public:
    /// Holds the whole graph. New records go to the first shard.
    explicit Edit(Core& core) noexcept : core_{core}, graph_{core.shards_.first()}, whole_{true} { lock(); }
    /// Holds one shard, to which new records go. See Note [Shards], and call `cover` before using a variable.
    Edit(Core& core, Graph& shard, bool pushing = false) noexcept : core_{core}, graph_{shard}, held_{true} {
        if (!graph_.lock.try_lock()) [[unlikely]] {
            if (pushing) {
                core_.shards_.note_collision();
            }
            graph_.lock.lock();
        }
    }
    Edit(const Edit&) = delete;
    Edit& operator=(const Edit&) = delete;
    ~Edit() { unlock(); }

    [[nodiscard]] Graph& graph() const noexcept { return graph_; }

    /// Both do nothing if it is so already.
    void lock() noexcept {
        if (std::exchange(held_, true)) {
            return;
        }
        (whole_ ? core_.shards_.first() : graph_).lock.lock();
        if (whole_) {
            core_.shards_.lock_rest(graph_);
        }
    }
    void unlock() noexcept {
        if (!std::exchange(held_, false)) {
            return;
        }
        Operation* steps = graph_.take_ready_steps();
        if (core_.shards_.split()) [[unlikely]] {
            unlock_split();
        } else {
            graph_.lock.unlock();
        }
        if (steps != nullptr) [[unlikely]] {
            core_.perform_steps(steps);
        }
    }

    /// Holds the whole graph from now on. May let go of it first.
    void widen() noexcept {
        if (whole_) {
            lock();
        } else if (held_ && graph_.index == 0) {
            whole_ = true;
            core_.shards_.lock_rest(graph_);
        } else {
            unlock();
            whole_ = true;
            lock();
        }
    }
    /// Widens, unless the one shard is home to all these.
    void cover(std::span<const Access> accesses) noexcept {
        if (core_.shards_.split() && !whole_ && !core_.shards_.enter_alone(graph_, accesses)) [[unlikely]] {
            widen();
        }
    }

private:
    [[gnu::noinline]] void unlock_split() noexcept {
        Shards::leave(graph_);
        if (whole_) {
            core_.shards_.unlock_rest(graph_);
        }
        (whole_ ? core_.shards_.first() : graph_).lock.unlock();
    }

    Core& core_;
    Graph& graph_;
    bool whole_ = false;
    bool held_ = false;
};

template <class Change>
auto Core::with_graph(Change&& change) {
    const Edit held{*this};
    return change(held.graph());
}

}  // namespace rwflow::detail
