#include "tools/bench/allocators/lifetime_files.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <optional>
#include <sstream>
#include <stdexcept>

#include "engine/base/cpu_grant.hpp"
#include "engine/base/text.hpp"
#include "ops/io/file_names.hpp"
#include "tools/cli/concat.hpp"
#include "tools/cli/input_file.hpp"

namespace rwflow::bench {
namespace {

namespace fs = std::filesystem;
using cli::concat;
using detail::lower_case;
using workloads::Lifetime;
using Cells = std::vector<std::string>;

constexpr std::array<std::string_view, 3> column_names{"lower", "upper", "size"};

/// Without quotes, and without the blanks around them.
Cells split(std::string_view line, char separator) {
    Cells cells(1);
    bool quoted = false;
    for (const char each : line) {
        if (each == '"') {
            quoted = !quoted;
        } else if (each == separator && !quoted) {
            cells.emplace_back();
        } else {
            cells.back() += each;
        }
    }
    for (std::string& cell : cells) {
        cell.erase(cell.find_last_not_of(" \t") + 1);
        cell.erase(0, cell.find_first_not_of(" \t"));
    }
    return cells;
}

struct Header {
    char separator;
    std::size_t width;
    std::array<std::size_t, 3> columns;  ///< Those of `column_names`.
};

std::optional<Header> as_header(const std::string& line) {
    for (const char separator : {',', ';', '\t', '|'}) {
        const Cells cells = split(lower_case(line), separator);
        const auto is_absent = [&](std::string_view name) { return std::count(cells.begin(), cells.end(), name) == 0; };
        if (std::any_of(column_names.begin(), column_names.end(), is_absent)) {
            continue;
        }
        Header header{separator, cells.size(), {}};
        for (std::size_t i = 0; i < column_names.size(); ++i) {
            if (std::count(cells.begin(), cells.end(), column_names[i]) > 1) {
                throw std::invalid_argument{concat("two columns are named ", column_names[i], ". Remove one.")};
            }
            header.columns[i] = std::find(cells.begin(), cells.end(), column_names[i]) - cells.begin();
        }
        return header;
    }
    return std::nullopt;
}

/// "5.0" and "5.00" are 5, but "5.000" may be five thousand.
std::uint64_t whole_number(std::string_view column, const std::string& cell) {
    // NumPy's savetxt writes every number with an exponent. A double is exact up to 2^53.
    if (double real = 0; cell.find_first_of("eE") != std::string::npos) {
        const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), real);
        if (error == std::errc{} && end == cell.data() + cell.size() && real >= 0 && real <= 0x1p53 &&
            real == std::floor(real)) {
            return static_cast<std::uint64_t>(real);
        }
    }
    std::uint64_t value = 0;
    const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
    const std::string_view rest{end, cell.data() + cell.size()};
    if (error != std::errc{} || !(rest.empty() || rest == ".0" || rest == ".00" || rest == ",0" || rest == ",00")) {
        throw std::invalid_argument{
            concat(column, " is ", detail::quote(cell), ". Give a whole number from 0 to 2^64 - 1, in digits only.")};
    }
    return value;
}

Lifetime parse_row(Cells cells, const Header& header, std::uint64_t size_scale) {
    while (cells.size() > header.width && cells.back().empty()) {
        cells.pop_back();
    }
    if (cells.size() > header.width ||
        cells.size() <= *std::max_element(header.columns.begin(), header.columns.end())) {
        throw std::invalid_argument{concat("it has ", cells.size(), " cells, and the header has ", header.width, '.')};
    }
    if (const std::string first = lower_case(cells[0]); first == "total" || first == "sum") {
        throw std::invalid_argument{"it looks like a row of totals. Remove it, or give that block another id."};
    }
    const auto number = [&](std::size_t i) { return whole_number(column_names[i], cells[header.columns[i]]); };
    Lifetime lifetime{number(0), number(1), number(2)};
    if (lifetime.lower >= lifetime.upper) {
        throw std::invalid_argument{concat("lower is ", lifetime.lower, " and upper is ", lifetime.upper,
                                           ". A block is live from lower until before upper, which must be larger.")};
    }
    if (lifetime.size_bytes == 0 || lifetime.size_bytes > UINT64_MAX / size_scale) {
        throw std::invalid_argument{
            concat("size is ", lifetime.size_bytes, ". Give one from 1 to ", UINT64_MAX / size_scale, '.')};
    }
    lifetime.size_bytes *= size_scale;
    return lifetime;
}

std::vector<Lifetime> parse_table(std::string_view text, std::uint64_t size_scale) {
    std::vector<Lifetime> lifetimes;
    std::optional<Header> header;
    for (std::size_t number = 1; !text.empty(); ++number) {
        const std::string line{text.substr(0, text.find_first_of("\r\n"))};
        text.remove_prefix(line.size());
        text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
        try {
            if (!header) {
                header = as_header(line);  // A title may come first.
            } else if (line.find_first_not_of(" \t,;|\"") != std::string::npos) {
                lifetimes.push_back(parse_row(split(line, header->separator), *header, size_scale));
            }
        } catch (const std::invalid_argument& error) {
            throw std::invalid_argument{concat("line ", number, ": ", error.what())};
        }
    }
    if (!header) {
        throw std::invalid_argument{
            "no line names the columns lower, upper and size. Give a table that starts with "
            "\"id,lower,upper,size\", or a PyTorch execution trace."};
    }
    return lifetimes;
}

void check_fit(const std::vector<Event>& events) {
    if (events.empty()) {
        throw std::invalid_argument{"it has no lifetimes."};
    }
    // An allocator may need twice the live size, and the system would kill some process for it.
    const std::size_t room_bytes = detail::granted_memory_bytes() / 2;
    const auto too_large = [&](const Event& event) { return event.size_bytes > room_bytes; };
    if (std::any_of(events.begin(), events.end(), too_large) || peak_live_bytes(events) > room_bytes) {
        throw std::invalid_argument{concat("its live blocks take more than half of this machine's memory, which is ",
                                           room_bytes, " bytes. Give smaller sizes, or a lower --size-scale.")};
    }
}

Recording read_recording(const std::string& path, std::uint64_t size_scale) {
    const std::string text = cli::read_text_file(path);
    const std::size_t start = text.find_first_not_of(" \t\r\n");
    const bool is_trace = start != std::string::npos && text[start] == '{';
    if (std::error_code unknown; is_trace && !fs::is_regular_file(path, unknown)) {
        throw std::invalid_argument{cli::unreadable(path) + "a trace cannot come from a pipe. Save it to a file."};
    }
    Recording recording{detail::printable(fs::path{path}.filename().string()), {}};
    if (is_trace) {
        recording.events = events_of(workloads::lifetimes_of_trace(path));
    }
    try {
        if (!is_trace) {
            recording.events = events_of(parse_table(text, size_scale));
        }
        check_fit(recording.events);
    } catch (const std::invalid_argument& error) {
        throw std::invalid_argument{cli::unreadable(path) + error.what()};
    }
    return recording;
}

std::vector<std::string> files_at(const std::string& path) {
    std::error_code error;
    if (!fs::is_directory(path, error)) {
        return {path};
    }
    std::vector<std::string> files;
    for (const fs::directory_entry& entry : fs::directory_iterator{path, error}) {
        const fs::path name = detail::unpacked_name(entry.path());
        const bool is_archive = name != entry.path().filename() && !name.has_extension();  // Such as "model.tar.gz".
        if (!detail::is_clutter(name) &&
            (is_archive || detail::is_named(name.extension(), {".csv", ".tsv", ".json"}))) {
            files.push_back(entry.path().string());
        }
    }
    if (files.empty()) {
        throw std::invalid_argument{cli::unreadable(path) +
                                    (error ? error.message() : "the folder has no .csv or .json file.")};
    }
    std::sort(files.begin(), files.end());
    return files;
}

}  // namespace

std::vector<Recording> read_recordings(const std::string& paths, std::uint64_t size_scale) {
    std::error_code unknown;
    const char separator = fs::exists(paths, unknown) ? '\0' : ',';  // A name may have a comma in it.
    std::vector<Recording> recordings;
    std::istringstream list{paths + separator};
    for (std::string path; std::getline(list, path, separator);) {
        for (const std::string& file : files_at(path)) {
            recordings.push_back(read_recording(file, size_scale));
        }
    }
    return recordings;
}

}  // namespace rwflow::bench
