// Tracking: variables, and everything that adds to the graph but for waits. An operation leaves here once it is
// linked to its predecessors; if it is ready, it goes to the executor.
#pragma once

#include <memory>
#include <rwflow/engine.hpp>
#include <thread>
#include <vector>

#include "engine/base/scope_exit.hpp"
#include "engine/graph/internals.hpp"
#include "engine/graph/shards.hpp"
#include "engine/run/attendant.hpp"
#include "engine/run/frame.hpp"
#include "engine/run/slack.hpp"

namespace rwflow::detail {

class Edit;

/// What a layer above the engine adds to a push.
struct PushDetails {
    Attendant* attendant = nullptr;
    /// Memory that the operation brings in, and that will count as pending once the program drops it. The push waits
    /// for room for it.
    std::size_t new_bytes = 0;
    /// Gets a step with the first access, directly behind the operation: what conflicts with that waits until
    /// `Running::settle` has it. It stays empty if there is no memory for the step. The operation leaves its error
    /// in the variable that it overwrites, and poisons nothing else.
    Ref* hold = nullptr;
    /// For a record that stands for several operations: how many of those write each of the accesses.
    std::span<const std::uint32_t> writers{};

    [[nodiscard]] bool has_only_new_bytes() const noexcept {
        return attendant == nullptr && hold == nullptr && writers.empty();
    }
};

/// One of the operations of `Tracking::push_together`.
struct JointPush {
    BodyRef body{};
    std::span<const Access> accesses{};
    const PushOptions* options = nullptr;
    PushDetails details{};  // Without a hold.
    bool entered = false;   // A result: the operation is in the graph, and so has its attendant.

    // The rest is for `push_together` alone.
    bool ready = false;
    Operation* operation = nullptr;
    std::size_t bytes = 0;
    Membership membership{};
};

class Tracking {
public:
    /// With `may_split` false, the graph keeps one lock.
    Tracking(Core& core, bool may_split);

    // Variables: variables.cpp.

    /// It has one handle, for the caller to adopt. A layer may derive `Kind` from `Variable`, and then sets `type`
    /// and keeps the core alive until the variable's release.
    template <class Kind = Variable>
    Kind* new_variable(std::string_view name) {
        static_assert(sizeof(Kind) <= VariableStore::room_bytes);
        const std::uint8_t shard = shards_.split() ? shards_.own_index() : 0;
        const auto [block, id] = shards_[shard].variables.take(ids_given_);
        Kind* const made = ::new (block) Kind;
        if (!name.empty()) {
            ScopeExit undo{[&] { shards_[shard].variables.let_go(*made); }};
            made->name = name;
            undo.dismiss();
        }
        made->owner = made->core = &core_;
        made->id = id;
        made->birthplace = shard;
        made->home.store(shard, std::memory_order_relaxed);
        made->visits.store({shard, 0, 0}, std::memory_order_relaxed);
        if constexpr (std::is_same_v<Kind, Variable>) {
            keep_core();
        }
        if (is_probed_) [[unlikely]] {
            tell_probe_of(*made);
        }
        return made;
    }
    /// Makes a new variable stand for memory of the user's, which must not be empty. `keeper` lives until its release.
    void place(Variable& variable, const Region& bytes, std::shared_ptr<void> keeper);
    /// A variable for that memory: one that has just those bytes and still has a handle, or else a new one.
    [[nodiscard]] Var variable_at(const Region& bytes, std::string_view name);
    /// For `Var::writers_pushed`.
    [[nodiscard]] std::uint64_t writers_pushed(Variable& variable);
    /// For the last handle. The variable is released once its operations have ended.
    void drop(Variable& variable) noexcept;
    void release_variable(Variable& variable, const Release& release) noexcept;
    /// Ends the state of an address. Doing so twice does nothing.
    void unlist(Address& address) noexcept;
    /// Gives up one of the variable's `pins`.
    void let_go(Variable& variable) noexcept;

    // Pushes. Their accesses must be to this engine's variables.

    /// @throws std::invalid_argument  naming `action`, if the variable is missing or another engine's.
    Variable& own_variable(const Access& access, const char* action) const {
        Variable* variable = Internals::variable(access);
        if (variable == nullptr || (variable->owner != &core_ && variable->core != &core_)) [[unlikely]] {
            refuse_variable(action, variable);
        }
        return *variable;
    }
    /// Returns false if `mode` is `try_push` and there is no room.
    bool push(BodyRef body, std::span<const Access> accesses, const PushOptions* extra, const SourceLocation& location,
              PushMode mode, const PushDetails* details = nullptr);
    /// Pushes operations in order and at one instant (rule 2), after one wait for room. `accesses` has those of all.
    /// Not for a capture. A first part of them may have entered only if this throws `std::bad_alloc`.
    void push_together(std::span<JointPush> pushes, std::span<const Access> accesses, const SourceLocation& location);
    /// Waits as a push with such `PushDetails::new_bytes` would, for a layer that pushes through the public API.
    void wait_for_room(std::size_t new_bytes);
    /// Throws what `push` would throw for these options.
    void check_options(const PushOptions& extra);
    void clear_error(Access access);
    /// Bracket the pushes of one launch of a replay, which therefore neither wait for room nor run a body.
    void begin_launch(const Group& group);
    void end_launch(bool pushed) noexcept;

    /// Calls `change(Graph&)` under the graph's lock.
    template <class Change>
    auto with_graph(Change&& change);
    Shards& shards() noexcept { return shards_; }

    // Holds. These need the graph's lock.

    [[nodiscard]] bool may_have_holds() const noexcept { return !holds_.empty(); }
    [[nodiscard]] bool has_pending_hold() const noexcept;
    /// Those that cannot end while the caller waits. A task that is suspended, and so not `blocks`, frees its thread.
    [[nodiscard]] std::vector<Ref> holds_of_caller(bool blocks = true) const;

    // For `Core`, as it starts, shuts down and forks.

    /// Starts the engine's threads, and accepts pushes.
    void open();
    /// Under the graph's lock: from now on only operations may push.
    void begin_closing() noexcept;
    /// Refuses every later push, unless something is pending.
    bool try_close();
    /// It takes the graph's lock.
    [[nodiscard]] RWFLOW_API bool is_closed() noexcept;
    /// Under the graph's lock.
    [[nodiscard]] Survey survey() const;
    /// The child's first push starts the threads again.
    void recover_in_child() noexcept;

private:
    friend class Edit;
    enum class State : std::uint8_t { unstarted, open, closing, closed };
    struct Held {
        Ref step;
        std::thread::id thread;
        TaskId task;  // If a task has made it, the thread does not matter.
    };

    void keep_core() noexcept;
    void tell_probe_of(const Variable& variable) noexcept;
    template <bool Plain>
    bool push_as(BodyRef body, std::span<const Access> accesses, const PushOptions* extra,
                 const SourceLocation& location, PushMode mode, const PushDetails* details);
    template <bool Plain>
    std::size_t check_push(const BodyType& type, const PushOptions* extra);
    template <bool Plain>
    Membership join_groups(const PushOptions* extra, const Operation* pusher, PushMode mode);
    template <bool Plain>
    void fill(Edit& edit, Operation& operation, BodyRef body, const PushOptions* extra, const SourceLocation& location,
              PushMode mode, Membership& membership, std::size_t bytes, const FloatModes& modes);
    template <bool Plain>
    bool link(Graph& graph, Operation& operation, std::span<const Access> accesses, const PushDetails* details,
              const Operation* pusher, bool& outruns_probe);
    [[gnu::cold]] void discard(Edit& edit, Operation& operation, const BodyType& type, bool constructed) noexcept;
    [[noreturn, gnu::cold]] static void refuse_variable(const char* action, const Variable* variable);
    void apply_details(Graph& graph, Operation& operation, std::span<const Access> accesses,
                       const PushDetails& details);
    Ref add_hold(Graph& graph, Access access, SourceLocation location) noexcept;
    void require_open(Edit& edit);
    void apply_options(Records& records, Operation& operation, const PushOptions& extra);
    void after_push() noexcept;
    void perform_steps(Operation* steps) noexcept;

    // admission.cpp
    bool admit(Edit& edit, std::size_t bytes, PushMode mode);

    // Every push reads these, and none writes them.
    alignas(2 * cache_line_bytes) Core& core_;
    State state_ = State::unstarted;  // Guarded by the graph's lock.
    bool is_probed_ = false;          // Constant once the engine is made, as is the next.
    bool may_be_plain_ = false;       // Nothing follows its pushes.
    std::weak_ptr<Core> self_;

    Shards shards_;
    std::vector<Held> holds_;  // Guarded by the graph's lock. Some may have ended.
    std::atomic<std::uint64_t> ids_given_{0};
};

/// Holds the graph's lock. On letting go, an `Edit` performs the steps that became ready meanwhile.
class Edit {
public:
    /// Holds the whole graph. New records go to the first shard.
    explicit Edit(Tracking& tracking) noexcept : tracking_{tracking}, graph_{tracking.shards_.first()}, whole_{true} {
        lock();
    }
    /// Holds one shard, to which new records go. See Note [Shards], and call `cover` before using a variable.
    Edit(Tracking& tracking, Graph& shard, bool pushing = false) noexcept
        : tracking_{tracking}, graph_{shard}, held_{true} {
        if (!graph_.lock.try_lock()) [[unlikely]] {
            if (pushing) {
                tracking_.shards_.note_collision();
            }
            graph_.lock.lock();
        }
    }
    Edit(const Edit&) = delete;
    Edit& operator=(const Edit&) = delete;
    ~Edit() { unlock(); }

    [[nodiscard]] Graph& graph() const noexcept { return graph_; }

    /// Locking twice, or unlocking twice, does nothing.
    void lock() noexcept {
        if (std::exchange(held_, true)) {
            return;
        }
        (whole_ ? tracking_.shards_.first() : graph_).lock.lock();
        if (whole_) {
            tracking_.shards_.lock_rest(graph_);
        }
    }
    void unlock() noexcept {
        if (!std::exchange(held_, false)) {
            return;
        }
        Operation* steps = graph_.take_ready_steps();
        if (tracking_.shards_.split()) [[unlikely]] {
            unlock_split();
        } else {
            graph_.lock.unlock();
        }
        if (steps != nullptr) [[unlikely]] {
            tracking_.perform_steps(steps);
        }
    }

    /// Holds the whole graph from now on. May let go of it first.
    void widen() noexcept {
        if (whole_) {
            lock();
        } else if (held_ && graph_.index == 0) {
            whole_ = true;
            tracking_.shards_.lock_rest(graph_);
        } else {
            unlock();
            whole_ = true;
            lock();
        }
    }
    /// Widens, unless the one shard is home to all these.
    void cover(std::span<const Access> accesses, bool by_clock = true) noexcept {
        if (tracking_.shards_.split() && !whole_ && !tracking_.shards_.enter_alone(graph_, accesses, by_clock))
            [[unlikely]] {
            widen();
        }
    }

private:
    [[gnu::noinline]] void unlock_split() noexcept {
        Shards::leave(graph_);
        if (whole_) {
            tracking_.shards_.unlock_rest(graph_);
        }
        (whole_ ? tracking_.shards_.first() : graph_).lock.unlock();
    }

    Tracking& tracking_;
    Graph& graph_;
    bool whole_ = false;
    bool held_ = false;
};

template <class Change>
auto Tracking::with_graph(Change&& change) {
    const Edit held{*this};
    return change(held.graph());
}

}  // namespace rwflow::detail
