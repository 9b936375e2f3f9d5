// `rwflow report`: says what limited a traced run.
#include "tools/cli/command.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <system_error>

#include "engine/base/text.hpp"
#include "tools/cli/wording.hpp"
#include "tools/commands/report/output.hpp"

namespace rwflow::report {
namespace {

struct Export {
    const char* option;
    std::size_t max_ops;
    void (*write)(const Report&, std::ostream&);
    std::optional<std::string> path{};

    void check_path() const {
        if (path == "-") {
            throw std::invalid_argument{
                fmt::format("{} needs a file, since the report goes to stdout. Give it a name.", option)};
        }
        // A forgotten file name, as in `--html *.pftrace`, must not cost a trace.
        std::error_code ignored;
        if (path && std::filesystem::is_regular_file(*path, ignored) && is_trace(*path)) {
            throw std::invalid_argument{
                fmt::format("{} would overwrite the trace {}. Give it a file to write.", option, detail::quote(*path))};
        }
    }

    void refuse_too_many(std::size_t ops) const {
        if (path && ops > max_ops) {
            throw std::invalid_argument{
                fmt::format("{} takes up to {} operations, not {}. Trace a shorter run, or take the start of this one: "
                            "zcat -f TRACE | head -c {}K | rwflow report - {} FILE",
                            option, cli::grouped(max_ops), cli::grouped(ops), max_ops * 40 / 1000, option)};
        }
    }

    void save(const Report& report, cli::Result& result) const {
        if (!path) {
            return;
        }
        errno = 0;
        std::ofstream file{*path, std::ios::binary};
        const bool opened = file.is_open();
        if (opened) {
            write(report, file);
            file.close();
        }
        if (!file) {
            const std::string message =
                fmt::format("cannot write {}: {}", detail::quote(*path), std::generic_category().message(errno));
            opened ? throw std::runtime_error{message} : throw std::invalid_argument{message};
        }
        result.text += fmt::format("\nWrote {}.\n", detail::quote(*path));
    }
};

class ReportCommand final : public cli::Command {
    void declare(CLI::App& app) override {
        app.add_option("TRACE", paths_,
                       "A file from RWFLOW_TRACE, gzipped or not; - is stdin. Several, as of ranks, are merged")
            ->type_name("");
        app.add_option(page_.option, page_.path, "Also write a page with the timeline, which works offline")
            ->type_name("FILE");
        app.add_option(graph_.option, graph_.path, "Also write the graph for Graphviz (up to 2,000 operations)")
            ->type_name("FILE");
    }

    cli::Result run() override {
        page_.check_path();
        graph_.check_path();
        if (page_.path && page_.path == graph_.path) {
            throw std::invalid_argument{"--html and --dot both name " + detail::quote(*page_.path) +
                                        ". Give each a file."};
        }
        if (paths_.empty()) {
            throw std::invalid_argument{
                "no trace given. Run your program with RWFLOW_TRACE=run.pftrace, and then rwflow report run.pftrace."};
        }
        Trace trace;
        for (const std::string& path : paths_) {
            read_trace(path, trace);
        }
        page_.refuse_too_many(trace.ops.size());
        graph_.refuse_too_many(trace.ops.size());
        link(trace);

        const Analysis analysis{trace};
        const Verdict verdict = judge(trace, analysis);
        const Report report{trace, analysis, verdict};
        cli::Result result{.text = to_text(report), .json = to_json(report)};
        page_.save(report, result);
        graph_.save(report, result);
        return result;
    }

    std::vector<std::string> paths_;
    Export page_{"--html", max_page_ops, write_page};
    Export graph_{"--dot", max_graphviz_ops, write_graphviz};
};

const cli::Registration report_command{"report", "Say what limited a traced run, and what to change",
                                       "RWFLOW_TRACE=run.pftrace ./program && rwflow report run.pftrace\n"
                                       "rwflow report run.pftrace --html run.html\n"
                                       "rwflow report run.rank*.pftrace --json",
                                       cli::make<ReportCommand>};

}  // namespace
}  // namespace rwflow::report
