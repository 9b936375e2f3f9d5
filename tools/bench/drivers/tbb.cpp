// oneTBB's flow graph. It is handed its edges; a pass builds the graph, runs it and frees it, unless it is captured.
#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/version.h>

#include <deque>
#include <optional>

#include "tools/bench/harness/runtime.hpp"

namespace rwflow::bench {
namespace {

class Graph {
public:
    Graph(Workload& workload, const std::vector<std::vector<std::size_t>>& predecessors) {
        for (const Step& step : workload.steps) {
            const std::vector<std::size_t>& earlier = predecessors[nodes_.size()];
            Node& node = nodes_.emplace_back(
                graph_, [&workload, &step](Signal) { workload.execute(step); },
                static_cast<tbb::flow::node_priority_t>(step.priority));
            for (const std::size_t index : earlier) {
                tbb::flow::make_edge(nodes_[index], node);
            }
            if (earlier.empty()) {
                roots_.push_back(&node);
            }
        }
    }

    void run() {
        for (Node* root : roots_) {
            root->try_put(Signal{});
        }
        graph_.wait_for_all();
    }

private:
    using Signal = tbb::flow::continue_msg;
    using Node = tbb::flow::continue_node<Signal>;
    static_assert(tbb::flow::no_priority == 0);

    tbb::flow::graph graph_;
    std::deque<Node> nodes_;
    std::vector<Node*> roots_;
};

class FlowGraph final : public Runtime {
public:
    FlowGraph(Workload& workload, int workers)
        : workload_{workload},
          limit_{tbb::global_control::max_allowed_parallelism, static_cast<std::size_t>(workers)},
          arena_{workers} {}

    void prepare() override {
        predecessors_ = predecessors(workload_);
        if (workload_.captured) {
            arena_.execute([this] { captured_.emplace(workload_, predecessors_); });
        }
    }

    void run() override {
        arena_.execute([this] { captured_ ? captured_->run() : Graph{workload_, predecessors_}.run(); });
    }

private:
    Workload& workload_;
    std::vector<std::vector<std::size_t>> predecessors_;
    tbb::global_control limit_;
    tbb::task_arena arena_;  // The pushing thread takes one of its places.
    std::optional<Graph> captured_;
};

}  // namespace

std::unique_ptr<Runtime> start_runtime(Workload& workload, int workers) {
    return std::make_unique<FlowGraph>(workload, workers);
}

std::string runtime_version() { return std::string{"oneTBB "} + TBB_runtime_version(); }

}  // namespace rwflow::bench
