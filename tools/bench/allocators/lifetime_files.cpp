#include "tools/bench/allocators/lifetime_files.hpp"

#include <csv.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <optional>
#include <sstream>
#include <stdexcept>

#include "engine/base/cpu_grant.hpp"
#include "engine/base/scope_exit.hpp"
#include "engine/base/text.hpp"
#include "ops/io/file_names.hpp"
#include "tools/cli/input_file.hpp"
#include "tools/commands/run/recording.hpp"

namespace rwflow::bench {
namespace {

namespace fs = std::filesystem;
using detail::lower_case;
using workloads::Lifetime;
using Cells = std::vector<std::string>;

constexpr std::array<std::string_view, 3> column_names{"lower", "upper", "size"};

/// Takes a line off the front, and gives it a plain line end.
std::string take_line(std::string_view& text) {
    const std::string line{text.substr(0, text.find_first_of("\r\n"))};
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
    return line + '\n';
}

struct CsvRow {
    Cells cells;
    std::size_t lines = 0;  ///< A cell in quotes may have line breaks.
    bool whole = false;     ///< False if a quote is out of place, or is not closed.
};

CsvRow take_row(std::string_view& text, char separator) {
    csv_parser parser{};
    csv_init(&parser, CSV_STRICT | CSV_REPALL_NL);
    const detail::ScopeExit freeing{[&] { csv_free(&parser); }};
    csv_set_delim(&parser, separator);
    const auto add_cell = [](void* cell, std::size_t size, void* row) noexcept {
        static_cast<CsvRow*>(row)->cells.emplace_back(static_cast<const char*>(cell), size);
    };
    const auto end_row = [](int /*line_end*/, void* row) noexcept { static_cast<CsvRow*>(row)->whole = true; };
    CsvRow row;
    for (; !row.whole && !text.empty() && csv_error(&parser) == CSV_SUCCESS; ++row.lines) {
        const std::string line = take_line(text);
        csv_parse(&parser, line.data(), line.size(), add_cell, end_row, &row);
    }
    return row;
}

struct Header {
    char separator;
    std::size_t width;
    std::array<std::size_t, 3> columns;  ///< Those of `column_names`.
};

/// The first comma, semicolon, tab or bar of the header is the table's separator. `line` is in lower case.
std::optional<Header> as_header(std::string_view line) {
    const std::size_t first = line.find_first_of(",;\t|");
    if (first == std::string_view::npos) {
        return std::nullopt;
    }
    const char separator = line[first];
    const Cells cells = take_row(line, separator).cells;
    const auto count = [&](std::string_view name) { return std::ranges::count(cells, name); };
    if (!std::ranges::all_of(column_names, count)) {
        return std::nullopt;
    }
    Header header{separator, cells.size(), {}};
    for (std::size_t i = 0; i < column_names.size(); ++i) {
        if (count(column_names[i]) > 1) {
            throw std::invalid_argument{fmt::format("two columns are named {}. Remove one.", column_names[i])};
        }
        header.columns[i] = std::ranges::find(cells, column_names[i]) - cells.begin();
    }
    return header;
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
        throw std::invalid_argument{fmt::format("{} is {}. Give a whole number from 0 to 2^64 - 1, in digits only.",
                                                column, detail::quote(cell))};
    }
    return value;
}

Lifetime parse_row(Cells cells, const Header& header, std::uint64_t size_scale) {
    while (cells.size() > header.width && cells.back().empty()) {
        cells.pop_back();
    }
    if (cells.size() > header.width ||
        cells.size() <= *std::max_element(header.columns.begin(), header.columns.end())) {
        throw std::invalid_argument{
            fmt::format("it has {} cells, and the header has {}. The first is {}. Correct or remove the line.",
                        cells.size(), header.width, detail::quote(cells[0]))};
    }
    if (const std::string first = lower_case(cells[0]); first == "total" || first == "sum") {
        throw std::invalid_argument{"it looks like a row of totals. Remove it, or give that block another id."};
    }
    const auto number = [&](std::size_t i) { return whole_number(column_names[i], cells[header.columns[i]]); };
    Lifetime lifetime{number(0), number(1), number(2)};
    if (lifetime.lower >= lifetime.upper) {
        throw std::invalid_argument{fmt::format(
            "lower is {} and upper is {}. A block is live from lower until before upper, which must be larger.",
            lifetime.lower, lifetime.upper)};
    }
    if (lifetime.size_bytes == 0 || lifetime.size_bytes > UINT64_MAX / size_scale) {
        throw std::invalid_argument{
            fmt::format("size is {}. Give one from 1 to {}.", lifetime.size_bytes, UINT64_MAX / size_scale)};
    }
    lifetime.size_bytes *= size_scale;
    return lifetime;
}

std::vector<Lifetime> parse_table(std::string_view text, std::uint64_t size_scale) {
    std::vector<Lifetime> lifetimes;
    std::optional<Header> header;
    for (std::size_t number = 1; !text.empty(); ++number) {
        try {
            if (!header) {
                header = as_header(lower_case(take_line(text)));  // A title may come first.
                continue;
            }
            const CsvRow row = take_row(text, header->separator);
            if (!row.whole) {
                throw std::invalid_argument{
                    "a quote is out of place or not closed. Put the whole cell in quotes, and double those inside."};
            }
            if (!std::ranges::all_of(row.cells, &std::string::empty)) {
                lifetimes.push_back(parse_row(row.cells, *header, size_scale));
            }
            number += row.lines - 1;
        } catch (const std::invalid_argument& error) {
            throw std::invalid_argument{fmt::format("line {}: {}", number, error.what())};
        }
    }
    if (!header) {
        throw std::invalid_argument{
            "no line names the columns lower, upper and size, with only commas, only semicolons or only tabs between. "
            "Give a table that starts with \"id,lower,upper,size\", or a PyTorch execution trace."};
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
        throw std::invalid_argument{
            fmt::format("its live blocks take more than half of this machine's memory, which is {} bytes. Give smaller "
                        "sizes, or a lower --size-scale.",
                        room_bytes)};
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
