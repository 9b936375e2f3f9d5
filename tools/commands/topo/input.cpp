#include "tools/commands/topo/input.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <filesystem>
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

// Checks the numbers in the value that follows each `label`.
void check_os_indexes(const std::string& text, std::string_view label) {
    for (std::size_t at = 0; (at = text.find(label, at)) != std::string::npos;) {
        at += label.size();
        for (const char* next = text.c_str() + at; std::isdigit(static_cast<unsigned char>(*next)) != 0;) {
            char* end = nullptr;
            if (std::strtoull(next, &end, 10) > max_os_index) {
                throw TopologyError{"it has an OS index above 65,535, which is the limit"};
            }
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
    check_os_indexes(description, "indexes=");
    Topology topology = load(detail::topology_from_synthetic, description);
    if (static_cast<double>(all_cpus(topology).size()) < threads) {
        throw TopologyError{"it gives two hardware threads the same index"};
    }
    return topology;
}

// Skips white space, the XML declaration, the document type and comments.
std::string_view from_first_element(std::string_view xml) {
    while (true) {
        xml.remove_prefix(std::min(xml.find_first_not_of(" \t\n"), xml.size()));
        const std::string_view close = xml.starts_with("<!--") ? "-->" : ">";
        const std::size_t end = xml.find(close);
        if (!(xml.starts_with("<?") || xml.starts_with("<!")) || end == std::string_view::npos) {
            return xml;
        }
        xml.remove_prefix(end + close.size());
    }
}

Topology read_xml(std::string text) {
    std::erase(text, '\r');
    const std::string_view root = from_first_element(text);
    if (!root.starts_with("<topology")) {
        throw TopologyError{root.empty() ? "it is empty" : "it is not hwloc XML, whose root element is <topology>"};
    }
    check_os_indexes(text, "os_index=\"");
    // The text is UTF-8 by now, whatever encoding the file declared.
    const std::string prolog =
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n";
    Topology topology = load(detail::topology_from_xml, prolog + std::string{root});
    check_thread_count(static_cast<double>(all_cpus(topology).size()));
    return topology;
}

bool is_version_3(std::string_view xml) {
    const std::string_view root = from_first_element(xml);
    return root.substr(0, root.find('>')).find("version=\"3.") != std::string_view::npos;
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
    try {
        return read_xml(text);
    } catch (const TopologyError& error) {
        if (is_version_3(text)) {
            throw std::invalid_argument{unreadable(source) +
                                        "it is version 3 of hwloc's XML, which this hwloc does not read. Convert it "
                                        "with hwloc 3: lstopo -i FILE --export-xml-flags v2 machine.xml"};
        }
        throw std::invalid_argument{unreadable(source) + error.what() + ". Write it again with: lstopo machine.xml"};
    }
}

}  // namespace rwflow::cli
