#include "tools/commands/run/trace_plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "engine/base/text.hpp"
#include "tools/commands/run/refuse.hpp"

namespace rwflow::workloads {
namespace {

/// One life of a storage id: from its allocation until the id is handed out again.
struct Allocation {
    std::uint64_t storage = 0;
    std::uint64_t node = 0;  ///< Where it first appears.
    bool has_contents = false;
    std::uint64_t size_bytes = 0;
    /// The number of operations up to and including its last user, and its last writer. 0: there is none.
    std::size_t used_until = 0;
    std::size_t written_until = 0;
};

/// A call that has started and not yet returned.
struct OpenCall {
    Index call = 0;
    std::size_t ops_before = 0;
    std::size_t temporaries_before = 0;
    /// For each storage among its arguments, the size of the largest that repeats no element.
    std::unordered_map<std::uint64_t, std::uint64_t> argument_bytes{};
    /// One for each argument.
    std::vector<Index> allocations{};
};

class Planner {
public:
    explicit Planner(const std::vector<Call>& calls) : calls_{calls} {}

    /// Threads interleave in a trace. Here each outermost call runs to its end before the next one starts.
    void walk() {
        Graph callees(calls_.size());
        for (Index call = 0; call < calls_.size(); ++call) {
            if (calls_[call].caller) {
                callees[*calls_[call].caller].push_back(call);
            }
        }
        std::vector<std::pair<OpenCall, std::size_t>> stack;  // With the number of callees that have started.
        for (Index root = 0; root < calls_.size(); ++root) {
            if (!calls_[root].caller) {
                temporaries_.clear();
                stack.emplace_back(enter(root), 0);
            }
            while (!stack.empty()) {
                auto& [frame, started] = stack.back();
                if (started < callees[frame.call].size()) {
                    const Index callee = callees[frame.call][started++];
                    stack.emplace_back(enter(callee), 0);
                } else {
                    leave(frame);
                    stack.pop_back();
                }
            }
        }
    }

    /// Allocations that no operation uses are left out.
    Plan take() {
        std::vector<Index> variable_of(allocations_.size());
        for (Index index = 0; index < allocations_.size(); ++index) {
            if (const Allocation& allocation = allocations_[index]; allocation.used_until > 0) {
                variable_of[index] = static_cast<Index>(plan_.variables.size());
                plan_.variables.push_back(fmt::format("storage {} of node {}", allocation.storage, allocation.node));
                plan_.sizes_bytes.push_back(allocation.size_bytes);
            }
        }
        for (PlannedOp& op : plan_.ops) {
            for (std::vector<Index>* list : {&op.reads, &op.writes}) {
                std::transform(list->begin(), list->end(), list->begin(), [&](Index at) { return variable_of[at]; });
            }
        }
        plan_.predecessors = dependencies(plan_.ops, plan_.variables.size());
        return std::move(plan_);
    }

private:
    Index begin_allocation(const Call& call, std::uint64_t storage, bool has_contents) {
        const auto index = static_cast<Index>(allocations_.size());
        allocations_.push_back({storage, call.node, has_contents});
        current_[storage] = index;
        return index;
    }

    /// A storage that no call has returned is an input of the trace.
    Index allocation_of(const Call& call, const Tensor& tensor) {
        const auto found = current_.find(tensor.storage);
        return found != current_.end() ? found->second : begin_allocation(call, tensor.storage, true);
    }

    /// Grows the allocation to hold the tensor. Without strides, the tensor is taken to be contiguous, unless it is a
    /// view that repeats elements: then the result is false, and nothing grows.
    bool cover(const Call& call, Index index, const Tensor& tensor) {
        if (tensor.reach_bytes == 0 && repeating_.contains({index, tensor.offset_bytes, tensor.size_bytes})) {
            return false;
        }
        const std::uint64_t end_bytes =
            tensor.offset_bytes + (tensor.reach_bytes != 0 ? tensor.reach_bytes : tensor.size_bytes);
        if (end_bytes > max_storage_bytes) {
            refuse("{} has a storage of {} bytes, and the limit is {}", detail::quote(call.name), end_bytes,
                   max_storage_bytes);
        }
        allocations_[index].size_bytes = std::max(allocations_[index].size_bytes, end_bytes);
        return true;
    }

    static bool is_new(const Call& call, const OpenCall& frame, const Tensor& result) {
        return call.role != Role::relabels && !frame.argument_bytes.contains(result.storage);
    }

    OpenCall enter(Index index) {
        const Call& call = calls_[index];
        OpenCall frame{index, plan_.ops.size(), temporaries_.size()};
        for (const Tensor& argument : call.arguments) {
            frame.allocations.push_back(allocation_of(call, argument));
            const bool repeats = !cover(call, frame.allocations.back(), argument);
            std::uint64_t& bytes = frame.argument_bytes[argument.storage];
            bytes = std::max(bytes, repeats ? 0 : argument.size_bytes);
        }
        // Already here, because many operators allocate a result unrecorded and then hand it to a callee.
        for (const Tensor& result : call.results) {
            if (is_new(call, frame, result)) {
                temporaries_.push_back(begin_allocation(call, result.storage, false));
            }
        }
        return frame;
    }

    void leave(const OpenCall& frame) {
        const Call& call = calls_[frame.call];
        PlannedOp op{call.name, frame.call};
        double bytes = 0;
        const auto use = [&](Index index, const Tensor& tensor, bool writes) {
            (writes ? op.writes : op.reads).push_back(index);
            bytes += static_cast<double>(std::min(tensor.size_bytes, allocations_[index].size_bytes));
        };
        for (const Tensor& result : call.results) {
            const Index index = allocation_of(call, result);
            const auto source = frame.argument_bytes.find(result.storage);
            if (call.role == Role::computes && source != frame.argument_bytes.end() &&
                result.size_bytes > source->second && !writes_in_place(call)) {
                repeating_.emplace(index, result.offset_bytes, result.size_bytes);
            }
            cover(call, index, result);
            if (call.role != Role::allocates && is_new(call, frame, result)) {
                use(index, result, true);
            }
        }
        for (std::size_t position = 0; position < call.arguments.size(); ++position) {
            if (const Tensor& argument = call.arguments[position]; argument.written || call.role != Role::generates) {
                use(frame.allocations[position], argument, argument.written);
            }
        }
        const bool works = !op.writes.empty() || (call.role == Role::consumes && call.results.empty());
        if (works && !done_by_callees(op, frame)) {
            add(std::move(op), frame);
            plan_.seconds.push_back(dispatch_seconds + bytes / bytes_per_second);
        }
    }

    static bool writes_in_place(const Call& call) {
        return std::any_of(call.arguments.begin(), call.arguments.end(), [](const Tensor& t) { return t.written; });
    }

    /// Whether the operations inside a call have used all that it reads, and written all that it writes.
    [[nodiscard]] bool done_by_callees(const PlannedOp& op, const OpenCall& frame) const {
        const auto used = [&](Index index) { return allocations_[index].used_until > frame.ops_before; };
        const auto written = [&](Index index) { return allocations_[index].written_until > frame.ops_before; };
        return std::all_of(op.reads.begin(), op.reads.end(), used) &&
               std::all_of(op.writes.begin(), op.writes.end(), written);
    }

    /// What its callees allocated and left unwritten is its workspace. What they wrote and left unread is for it.
    void adopt_temporaries(PlannedOp& op, const OpenCall& frame) {
        for (; temporaries_.size() > frame.temporaries_before; temporaries_.pop_back()) {
            const Index index = temporaries_.back();
            const Allocation& allocation = allocations_[index];
            if (current_.at(allocation.storage) == index && allocation.used_until == allocation.written_until) {
                (allocation.has_contents ? op.reads : op.writes).push_back(index);
            }
        }
    }

    void add(PlannedOp op, const OpenCall& frame) {
        adopt_temporaries(op, frame);
        sort_and_deduplicate(op.writes);
        // A write may cover only a part, so it keeps whatever contents there are.
        std::erase_if(op.reads, [&](Index index) { return op.writes_to(index); });
        const std::size_t ops = plan_.ops.size() + 1;
        for (const Index index : op.writes) {
            if (allocations_[index].has_contents) {
                op.reads.push_back(index);
            } else {
                temporaries_.push_back(index);
            }
            allocations_[index].written_until = ops;
        }
        sort_and_deduplicate(op.reads);
        for (const std::vector<Index>* list : {&op.reads, &op.writes}) {
            for (const Index index : *list) {
                allocations_[index].used_until = ops;
                allocations_[index].has_contents = true;
            }
        }
        plan_.ops.push_back(std::move(op));
    }

    const std::vector<Call>& calls_;
    Plan plan_;  // Until `take`, its operations name allocations.
    std::vector<Allocation> allocations_;
    std::unordered_map<std::uint64_t, Index> current_;
    /// Views with more elements than their source, as from `expand`: allocation, offset and size.
    std::set<std::tuple<Index, std::uint64_t, std::uint64_t>> repeating_;
    /// What the calls that are running, and their callees, have allocated.
    std::vector<Index> temporaries_;
};

}  // namespace

Plan plan_trace(const Trace& trace) {
    Planner planner{trace.calls};
    planner.walk();
    Plan plan = planner.take();
    plan.warnings = trace.warnings;
    return plan;
}

}  // namespace rwflow::workloads
