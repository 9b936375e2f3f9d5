// oneTBB's flow graph. It is handed its edges; a pass builds the graph, runs it and frees it.
#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/version.h>

#include <deque>

#include "tools/bench/harness/runtime.hpp"

namespace rwflow::bench {
namespace {

class FlowGraph final : public Runtime {
public:
    FlowGraph(Workload& workload, int workers)
        : workload_{workload},
          predecessors_{predecessors(workload)},
          limit_{tbb::global_control::max_allowed_parallelism, static_cast<std::size_t>(workers)},
          arena_{workers} {}

    void run() override {
        arena_.execute([this] { run_in_arena(); });
    }

private:
    using Signal = tbb::flow::continue_msg;
    using Node = tbb::flow::continue_node<Signal>;

    void run_in_arena() {
        tbb::flow::graph graph;
        std::deque<Node> nodes;
        std::vector<Node*> roots;
        for (const Step& step : workload_.steps) {
            const std::vector<std::size_t>& earlier = predecessors_[nodes.size()];
            Node& node = nodes.emplace_back(graph, [&workload = workload_, &step](Signal) { workload.execute(step); });
            for (const std::size_t index : earlier) {
                tbb::flow::make_edge(nodes[index], node);
            }
            if (earlier.empty()) {
                roots.push_back(&node);
            }
        }
        for (Node* root : roots) {
            root->try_put(Signal{});
        }
        graph.wait_for_all();
    }

    Workload& workload_;
    std::vector<std::vector<std::size_t>> predecessors_;
    tbb::global_control limit_;
    tbb::task_arena arena_;  // The pushing thread takes one of its places.
};

}  // namespace

std::unique_ptr<Runtime> start_runtime(Workload& workload, int workers) {
    return std::make_unique<FlowGraph>(workload, workers);
}

std::string runtime_version() { return std::string{"oneTBB "} + TBB_runtime_version(); }

}  // namespace rwflow::bench
