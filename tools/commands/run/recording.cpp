#include "tools/commands/run/recording.hpp"

#include <utility>

#include "tools/cli/input_file.hpp"
#include "tools/commands/run/document.hpp"
#include "tools/commands/run/trace_plan.hpp"
#include "tools/commands/run/wfformat.hpp"

namespace rwflow::workloads {

Recording load_recording(const std::string& path) {
    std::string text = cli::read_text_file(path);
    try {
        // The text and the document are each freed before the next step starts.
        json document = parse_document(std::exchange(text, {}));
        if (is_pytorch_trace(document)) {
            const Trace trace = read_pytorch_trace(std::exchange(document, {}));
            return {plan_trace(trace), trace.schema};
        }
        Workflow workflow = read_wfformat(std::exchange(document, {}));
        return {make_plan(std::move(workflow))};
    } catch (const std::invalid_argument& error) {
        refuse("{}{}", cli::unreadable(path), error.what());
    }
}

std::vector<Lifetime> lifetimes_of_trace(const std::string& path) {
    const Recording recording = load_recording(path);
    if (!recording.trace_schema) {
        refuse("{}it is a workflow, not a PyTorch execution trace", cli::unreadable(path));
    }
    return lifetimes_of(recording.plan);
}

}  // namespace rwflow::workloads
