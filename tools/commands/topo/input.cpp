#include "tools/commands/topo/input.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <pugixml.hpp>
#include <sstream>
#include <stdexcept>
#include <string_view>

#include "engine/base/text.hpp"
#include "tools/cli/input_file.hpp"
#include "tools/commands/topo/trial.hpp"

namespace rwflow::cli {
namespace {

using detail::Topology;
using detail::TopologyError;

constexpr std::size_t max_xml_bytes = std::size_t{16} << 20;
constexpr std::size_t max_synthetic_bytes = 64 << 10;
constexpr std::size_t max_hardware_threads = 8192;  // The most that Linux can be built for.
constexpr std::size_t max_os_index = 65535;         // hwloc's bitmaps grow with the largest one.

// The first line in which hwloc complains. It also makes remarks about descriptions that are fine.
std::string first_complaint(const std::string& diagnostics) {
    std::istringstream lines{diagnostics};
    for (std::string line; std::getline(lines, line);) {
        if (!line.starts_with("Inserting a NUMA level") && line.find_first_not_of("* ") != std::string::npos) {
            return line;
        }
    }
    return {};
}

Topology load(Topology (*parse)(const std::string&), const std::string& description) {
    const Trial trial = try_in_child([&] { parse(description); });
    if (trial.outcome == Trial::Outcome::too_slow) {
        throw TopologyError{"hwloc needs more than " + std::to_string(max_trial_cpu_seconds) +
                            " seconds for it, which is the limit"};
    }
    if (trial.outcome == Trial::Outcome::crashed) {
        throw TopologyError{"it is malformed in a way that crashes hwloc"};
    }
    const std::string complaint = first_complaint(trial.diagnostics);
    try {
        Topology topology = parse(description);
        if (parse == detail::topology_from_synthetic && complaint.find("index") != std::string::npos) {
            throw TopologyError{"its indexes are not valid"};  // hwloc would go on with its own numbering.
        }
        return topology;
    } catch (const TopologyError& error) {
        throw TopologyError{error.what() + (complaint.empty() ? "" : " (hwloc: " + detail::quote(complaint) + ")")};
    }
}

void check_thread_count(double threads) {
    if (threads > max_hardware_threads) {
        throw TopologyError{"it has more than 8,192 hardware threads, which is the limit"};
    }
}

void check_os_index(unsigned long long index) {
    if (index > max_os_index) {
        throw TopologyError{"it has an OS index above 65,535, which is the limit"};
    }
}

// Checks the lists in a description such as "pu:2(indexes=0,4)".
void check_synthetic_indexes(const std::string& description) {
    constexpr std::string_view label = "indexes=";
    for (std::size_t at = 0; (at = description.find(label, at)) != std::string::npos;) {
        at += label.size();
        for (const char* next = description.c_str() + at; std::isdigit(static_cast<unsigned char>(*next)) != 0;) {
            char* end = nullptr;
            check_os_index(std::strtoull(next, &end, 10));
            next = *end == ',' ? end + 1 : end;
        }
    }
}

// The product of the counts in "pack:2 [numa] l3:4(size=8MiB) pu:2", or in "2 4 2".
double synthetic_threads(const std::string& description) {
    std::string levels;
    int depth = 0;
    for (const char letter : description) {
        depth += letter == '(' || letter == '[' ? 1 : 0;
        levels += depth > 0 || letter == ':' ? ' ' : letter;
        depth -= letter == ')' || letter == ']' ? 1 : 0;
    }
    double threads = 1;
    std::istringstream words{levels};
    for (std::string word; words >> word;) {
        if (std::isdigit(static_cast<unsigned char>(word.front())) != 0) {
            threads *= static_cast<double>(std::strtoull(word.c_str(), nullptr, 0));
        }
    }
    return threads;
}

Topology read_synthetic(std::string description) {
    if (description.size() > max_synthetic_bytes) {
        throw TopologyError{"it is longer than 64 KiB, which is the limit"};
    }
    std::replace_if(
        description.begin(), description.end(), [](unsigned char letter) { return std::isspace(letter) != 0; }, ' ');
    description.erase(description.find_last_not_of(' ') + 1).erase(0, description.find_first_not_of(' '));
    const double threads = synthetic_threads(description);
    check_thread_count(threads);
    check_synthetic_indexes(description);
    Topology topology = load(detail::topology_from_synthetic, description);
    if (static_cast<double>(all_cpus(topology).size()) < threads) {
        throw TopologyError{"it gives two hardware threads the same index"};
    }
    return topology;
}

// hwloc's built-in parser reads XML only as hwloc spells it, and its libxml2 plugin stops at a comment.
// So hwloc gets the document written again.
Topology read_xml(const std::string& text, pugi::xml_document& document) {
    const pugi::xml_parse_result parsed = document.load_buffer(text.data(), text.size());
    const pugi::xml_node root = document.document_element();
    if (std::string_view{root.name()} != "topology") {
        const bool empty = text.find_first_not_of(" \t\r\n") == std::string::npos;
        throw TopologyError{empty ? "it is empty" : "it is not hwloc XML, whose root element is <topology>"};
    }
    if (!parsed) {
        const auto before = std::string_view{text}.substr(0, parsed.offset);
        throw TopologyError{fmt::format("it is not well-formed XML (line {}: {})", std::ranges::count(before, '\n') + 1,
                                        parsed.description())};
    }
    if (!root.next_sibling().empty()) {
        throw TopologyError{"more follows its </topology>"};
    }
    for (const pugi::xpath_node& index : root.select_nodes("//@os_index")) {
        check_os_index(index.attribute().as_ullong());
    }
    // pugixml writes ">" as it is, and the built-in parser would end the tag there. Only free text has one.
    for (const pugi::xpath_node& label : root.select_nodes("//@*[contains(., '>')]")) {
        label.attribute() = "";
    }
    std::ostringstream xml;
    xml << "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n";
    root.print(xml, "", pugi::format_raw);
    Topology topology = load(detail::topology_from_xml, xml.str());
    check_thread_count(static_cast<double>(all_cpus(topology).size()));
    return topology;
}

bool is_synthetic(const std::string& source) {
    std::error_code ignored;
    if (std::filesystem::exists(source, ignored) || source.find_first_of("/\\.") != std::string::npos) {
        return false;
    }
    return source.find(':') != std::string::npos || source.find_first_not_of("0123456789 ") == std::string::npos;
}

}  // namespace

Topology read_described_topology(const std::string& source) {
    if (is_synthetic(source)) {
        try {
            return read_synthetic(source);
        } catch (const TopologyError& error) {
            throw std::invalid_argument{"cannot use the topology " + detail::quote(source) + ": " + error.what() +
                                        ". Give an XML file, or a string such as \"pack:2 l3:1 core:8 pu:2\"."};
        }
    }
    const std::string text = read_text_file(source, max_xml_bytes);
    pugi::xml_document document;
    try {
        return read_xml(text, document);
    } catch (const TopologyError& error) {
        if (std::string_view{document.child("topology").attribute("version").value()}.starts_with("3.")) {
            throw std::invalid_argument{unreadable(source) +
                                        "it is version 3 of hwloc's XML, which this hwloc does not read. Convert it "
                                        "with hwloc 3: lstopo -i FILE --export-xml-flags v2 machine.xml"};
        }
        throw std::invalid_argument{unreadable(source) + error.what() + ". Write it again with: lstopo machine.xml"};
    }
}

}  // namespace rwflow::cli
