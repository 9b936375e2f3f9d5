// Taskflow. It is handed its edges; a pass builds the graph, runs it and frees it, unless it is captured.
// It has no priorities.
#include <taskflow/taskflow.hpp>

#include "tools/bench/harness/runtime.hpp"

namespace rwflow::bench {
namespace {

class Taskflow final : public Runtime {
public:
    Taskflow(Workload& workload, int workers) : workload_{workload}, executor_{static_cast<std::size_t>(workers)} {}

    void prepare() override {
        predecessors_ = predecessors(workload_);
        if (workload_.captured) {
            build();
        }
    }

    void run() override {
        if (workload_.one_at_a_time) {
            for (const Step& step : workload_.steps) {
                executor_.async([&workload = workload_, &step] { workload.execute(step); }).get();
            }
        } else if (workload_.captured) {
            executor_.run(graph_).get();
        } else {
            build();
            executor_.run(graph_).get();
            graph_.clear();
        }
    }

private:
    void build() {
        graph_.clear();
        tasks_.clear();
        for (const Step& step : workload_.steps) {
            tf::Task task = graph_.emplace([&workload = workload_, &step] { workload.execute(step); });
            for (const std::size_t index : predecessors_[tasks_.size()]) {
                task.succeed(tasks_[index]);
            }
            tasks_.push_back(task);
        }
    }

    Workload& workload_;
    std::vector<std::vector<std::size_t>> predecessors_;
    // Members, so that they keep their capacity from pass to pass.
    tf::Taskflow graph_;
    std::vector<tf::Task> tasks_;
    tf::Executor executor_;
};

}  // namespace

std::unique_ptr<Runtime> start_runtime(Workload& workload, int workers) {
    return std::make_unique<Taskflow>(workload, workers);
}

std::string runtime_version() { return std::string{"Taskflow "} + tf::version(); }

}  // namespace rwflow::bench
