#include "tools/commands/explore/junit.hpp"

#include <fmt/format.h>

#include <pugixml.hpp>
#include <sstream>

#include "engine/base/text.hpp"

namespace rwflow::cli {
namespace {

/// XML has no control characters, U+FFFE or U+FFFF, and pugixml would write them all the same.
std::string legal_in_xml(std::string_view line) {
    std::string text = detail::printable(line);
    for (const char* illegal : {"\uFFFE", "\uFFFF"}) {
        for (std::size_t at = 0; (at = text.find(illegal, at)) != std::string::npos;) {
            text.replace(at, 3, "\uFFFD");
        }
    }
    return text;
}

}  // namespace

std::string junit_report(const std::string& name, const Exploration& found, const std::string& verdict,
                         double seconds) {
    const bool failure = found.verdict == Exploration::Verdict::schedule_matters;
    const bool error = !failure && !found.deterministic();
    const std::string time = fmt::format("{:.3f}", seconds);

    pugi::xml_document document;
    pugi::xml_node declaration = document.append_child(pugi::node_declaration);
    declaration.append_attribute("version") = "1.0";
    declaration.append_attribute("encoding") = "UTF-8";
    pugi::xml_node suite = document.root();
    for (const char* tag : {"testsuites", "testsuite"}) {
        suite = suite.append_child(tag);
        suite.append_attribute("name") = "rwflow explore";
        suite.append_attribute("tests") = 1;
        suite.append_attribute("failures") = failure ? 1 : 0;
        suite.append_attribute("errors") = error ? 1 : 0;
        suite.append_attribute("time") = time.c_str();
    }
    pugi::xml_node test = suite.append_child("testcase");
    test.append_attribute("classname") = "rwflow.explore";
    test.append_attribute("name") = legal_in_xml(name).c_str();
    test.append_attribute("time") = time.c_str();

    pugi::xml_node outcome = test.append_child(failure ? "failure" : error ? "error" : "system-out");
    if (!found.deterministic()) {
        const std::string message =
            found.pair.empty() ? found.report.substr(0, found.report.find('\n'))
                               : fmt::format("The result depends on the order of {} and {}.",
                                             detail::quote(found.pair[0].name), detail::quote(found.pair[1].name));
        outcome.append_attribute("type") = verdict.c_str();
        outcome.append_attribute("message") = legal_in_xml(message).c_str();
    }
    std::string report;
    std::istringstream lines{found.report};
    for (std::string line; std::getline(lines, line);) {
        report += legal_in_xml(line) + '\n';
    }
    outcome.text() = report.c_str();

    std::ostringstream xml;
    document.save(xml, "  ");
    return xml.str();
}

}  // namespace rwflow::cli
