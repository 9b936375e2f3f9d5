#include "tools/commands/explore/junit.hpp"

#include "engine/base/text.hpp"
#include "tools/cli/concat.hpp"

namespace rwflow::cli {
namespace {

std::string escape_line(std::string_view line) {
    std::string text;
    const std::string clean = detail::printable(line);
    for (std::size_t at = 0; at < clean.size(); ++at) {
        const char letter = clean[at];
        if (clean.compare(at, 3, "\xef\xbf\xbe") == 0 || clean.compare(at, 3, "\xef\xbf\xbf") == 0) {
            text += "\xef\xbf\xbd";  // XML has no U+FFFE and U+FFFF.
            at += 2;
        } else if (letter == '<' || letter == '>' || letter == '&' || letter == '"') {
            text += concat("&#", static_cast<int>(letter), ';');
        } else {
            text += letter;
        }
    }
    return text;
}

std::string escape_lines(std::string_view lines) {
    std::string text;
    while (!lines.empty()) {
        const std::string_view line = lines.substr(0, lines.find('\n'));
        text += escape_line(line) + '\n';
        lines.remove_prefix(std::min(lines.size(), line.size() + 1));
    }
    return text;
}

}  // namespace

std::string junit_report(const std::string& name, const Exploration& found, const std::string& verdict,
                         double seconds) {
    const bool failure = found.verdict == Exploration::Verdict::schedule_matters;
    const bool error = !failure && !found.deterministic();
    const std::string time = concat(" time=\"", fixed(seconds, 3), '"');
    const std::string counts = concat(R"( name="rwflow explore" tests="1" failures=")", failure ? 1 : 0,
                                      R"(" errors=")", error ? 1 : 0, '"', time);
    const std::string message = found.pair.empty()
                                    ? found.report.substr(0, found.report.find('\n'))
                                    : concat("The result depends on the order of ", detail::quote(found.pair[0].name),
                                             " and ", detail::quote(found.pair[1].name), '.');
    const char* tag = failure ? "failure" : error ? "error" : "system-out";
    const std::string attributes =
        found.deterministic() ? "" : concat(" type=\"", verdict, "\" message=\"", escape_line(message), '"');
    return concat("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites", counts, ">\n  <testsuite", counts,
                  ">\n    <testcase classname=\"rwflow.explore\" name=\"", escape_line(name), '"', time, ">\n      <",
                  tag, attributes, '>', escape_lines(found.report), "</", tag,
                  ">\n    </testcase>\n  </testsuite>\n</testsuites>\n");
}

}  // namespace rwflow::cli
