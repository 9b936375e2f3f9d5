#include <string_view>

#include "tools/commands/report/output.hpp"
#include "tools/commands/report/phrases.hpp"

namespace rwflow::report {
namespace {

/// Inside quotes, Graphviz still reads backslashes and HTML's entities.
std::string dot_text(const std::string& name) {
    std::string text;
    for (const char letter : abridged(name, 80)) {
        text += letter == '"' || letter == '\\' ? "\\" : "";
        text += letter == '&' ? std::string_view{"&amp;"} : std::string_view{&letter, 1};
    }
    return text;
}

}  // namespace

void write_graphviz(const Report& report, std::ostream& out) {
    constexpr const char* marked = ", color=\"#d8232f\", penwidth=2.5";
    const Trace& trace = report.trace;
    std::vector<Index> place(trace.ops.size(), none);
    for (Index at = 0; at < report.analysis.path.ops.size(); ++at) {
        place[report.analysis.path.ops[at]] = at;
    }
    out << "digraph rwflow {\n"
           "  node [shape=box, style=\"rounded,filled\", fillcolor=\"#f3f4f6\", fontname=sans];\n"
           "  edge [color=\"#5d6675\", fontname=sans, fontsize=10];\n";
    for (Index index = 0; index < trace.ops.size(); ++index) {
        const Op& op = trace.ops[index];
        const std::string& process = trace.processes[trace.process_of(op)].label;
        out << "  op" << index << " [label=\"" << dot_text(trace.name_of(index)) << "\\n"
            << duration_text(op.cost_ns()) << (process.empty() ? "" : ", " + dot_text(process)) << '"'
            << (place[index] != none ? marked : "") << (op.status == Status::failed ? ", fillcolor=\"#f6c4c7\"" : "")
            << "];\n";
        for (const Edge& edge : trace.predecessors(index)) {
            const bool critical = place[edge.from] != none && place[edge.from] + 1 == place[index];
            out << "  op" << edge.from << " -> op" << index << " [label=\""
                << (edge.variable != none ? dot_text(trace.variables[edge.variable]) : "message") << '"'
                << (edge.mode == Mode::overwrite ? ", style=dashed" : "") << (critical ? marked : "") << "];\n";
        }
    }
    out << "}\n";
}

}  // namespace rwflow::report
