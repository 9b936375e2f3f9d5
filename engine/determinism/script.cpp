#include "engine/determinism/script.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <system_error>

#include "engine/base/text.hpp"

namespace rwflow::detail {
namespace {

constexpr std::string_view blanks = " \t";
constexpr std::string_view note_prefix = "# note: ";
constexpr std::string_view how_to_make = " Record one with RWFLOW_RECORD=FILE.";

bool skip(std::string_view& text, std::string_view prefix) noexcept {
    const bool found = text.starts_with(prefix);
    text.remove_prefix(found ? prefix.size() : 0);
    return found;
}

bool skip_any(std::string_view& text, std::string_view letters) noexcept {
    const std::size_t count = std::min(text.find_first_not_of(letters), text.size());
    text.remove_prefix(count);
    return count != 0;
}

// One spelling for each number, since names are compared as text.
bool skip_number(std::string_view& text) noexcept {
    const std::string_view before = text;
    return skip_any(text, "0123456789") && (before[0] != '0' || before.size() - text.size() == 1);
}

std::string_view without_engine(std::string_view id) noexcept { return id.substr(id.find(':') + 1); }

int number_in(std::string_view text) noexcept {
    int value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    return error == std::errc{} && end == text.data() + text.size() ? value : 0;
}

// Unlike `quote`, it abridges nothing.
std::string quote_whole(std::string_view text) {
    std::string escaped;
    for (const char letter : text) {
        escaped.append(letter == '"' || letter == '\\' ? "\\" : "").push_back(letter);
    }
    return '"' + printable(escaped) + '"';
}

std::string take_quoted(std::string_view& line) {
    if (!skip(line, "\"")) {
        throw std::invalid_argument{"a name must be followed by a location, both in double quotes"};
    }
    std::string text;
    while (!skip(line, "\"")) {
        if (skip(line, "\\n")) {
            text += '\n';
        } else if (skip(line, "\\x")) {
            unsigned value = 0;
            if (line.size() < 2 || std::from_chars(line.data(), line.data() + 2, value, 16).ptr != line.data() + 2) {
                throw std::invalid_argument{"\\x must be followed by two hexadecimal digits"};
            }
            text += static_cast<char>(value);
            line.remove_prefix(2);
        } else {
            skip(line, "\\");
            if (line.empty()) {
                throw std::invalid_argument{"a quote is not closed"};
            }
            text += line.front();
            line.remove_prefix(1);
        }
    }
    skip_any(line, blanks);
    return text;
}

std::string_view take_word(std::string_view& line) noexcept {
    const std::string_view word = line.substr(0, line.find_first_of(blanks));
    line.remove_prefix(word.size());
    skip_any(line, blanks);
    return word;
}

std::string_view take_line(std::string_view& text) noexcept {
    std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    skip(text, "\r");
    skip(text, "\n");
    skip_any(line, blanks);
    return line.substr(0, line.find_last_not_of(blanks) + 1);
}

void parse_line(std::string_view line, Script& script) {
    const std::string_view word = take_word(line);
    if (word == "rwflow-schedule") {
        if (line != "1" && line != "2") {
            throw std::invalid_argument{
                "its version is " + quote(line) +
                ", and this rwflow reads up to version 2. Record it again, or use a newer rwflow."};
        }
        script.version = number_in(line);
        ++script.processes;
    } else if (script.processes == 0) {
        throw std::invalid_argument{"a schedule starts with \"rwflow-schedule 2\"." + std::string{how_to_make}};
    } else if (word == "end") {
        if (number_in(line) < 1) {
            throw std::invalid_argument{"\"end\" is followed by " + quote(line) + ", not the number of an engine"};
        }
        script.ended.insert(number_in(line));
    } else if (is_event_id(word)) {
        ScheduleEvent& event = script.events.emplace_back();
        event.id = word;
        if (line.starts_with('"')) {
            event.name = take_quoted(line);
            event.location = take_quoted(line);
        }
        event.detail = printable(line);
    } else {
        throw std::invalid_argument{quote(word) + " is not an event, such as 3, 3.1, 3+1 or host3"};
    }
}

}  // namespace

bool is_event_id(std::string_view text) noexcept {
    if (text.find(':') != std::string_view::npos && (engine_of(text) < 2 || !skip_number(text) || !skip(text, ":"))) {
        return false;
    }
    const bool host = skip(text, "host");
    if (skip(text, "t") && (!skip_number(text) || !skip(text, "."))) {
        return false;
    }
    bool valid = !host && skip(text, "x") ? skip_any(text, "0123456789abcdef") : skip_number(text);
    while (valid && !host && skip(text, ".")) {
        valid = skip_number(text);
    }
    return valid && (!skip(text, "+") || skip_number(text)) && text.empty();
}

int engine_of(std::string_view id) noexcept {
    const std::size_t colon = id.find(':');
    return colon == std::string_view::npos ? 1 : number_in(id.substr(0, colon));
}

bool is_host_event(std::string_view id) noexcept { return without_engine(id).starts_with("host"); }

bool is_of_guest(std::string_view id) noexcept {
    return without_engine(id).starts_with("t") || without_engine(id).starts_with("hostt");
}

bool is_after_wait(std::string_view id) noexcept { return id.find('+') != std::string_view::npos; }

std::string operation_of(std::string_view id) {
    std::string operation{id.substr(0, id.find('+'))};
    return is_host_event(id) ? operation.erase(operation.find("host"), 4) : operation;
}

std::string describe_event(const ScheduleEvent& event) {
    const std::string operation = "operation " + operation_of(event.id) +
                                  (event.name.empty() ? "" : ' ' + quote(event.name)) +
                                  (event.location.empty() ? "" : " (" + printable(event.location) + ')');
    const std::string wait = "its " + (event.detail.empty() ? "wait" : event.detail);
    if (!is_host_event(event.id)) {
        return is_after_wait(event.id) ? operation + ", after " + wait : operation;
    }
    const std::string thread = is_of_guest(event.id) ? "another thread" : "the host thread";
    if (is_after_wait(event.id)) {
        return thread + ", after " + wait + " that follows the push of " + operation;
    }
    return thread + ", after the push of " + operation;
}

std::string format_event(const ScheduleEvent& event) {
    std::string line = event.id;
    if (!event.name.empty() || !event.location.empty()) {
        line += ' ' + quote_whole(event.name) + ' ' + quote_whole(event.location);
    }
    return line + (event.detail.empty() ? "" : " ") + event.detail + '\n';
}

std::string format_note(std::string_view note) { return std::string{note_prefix} + printable(note) + '\n'; }

std::string format_script(const Script& script) {
    std::string text{Script::header};
    for (const ScheduleEvent& event : script.events) {
        text += format_event(event);
    }
    for (const int engine : script.ended) {
        text += "end " + std::to_string(engine) + '\n';
    }
    return text;
}

Script parse_script(std::string_view text) {
    if (text.starts_with("\x1f\x8b")) {
        throw std::invalid_argument{"it is compressed. Unpack it with gunzip."};
    }
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff") ||
        text.substr(0, 4).find('\0') != std::string_view::npos) {
        throw std::invalid_argument{"it is UTF-16, UTF-32 or no text at all. Save it as UTF-8."};
    }
    skip(text, "\xef\xbb\xbf");
    Script script;
    for (std::size_t number = 1; !text.empty(); ++number) {
        try {
            if (const std::string_view line = take_line(text); !line.empty() && !line.starts_with('#')) {
                parse_line(line, script);
            }
        } catch (const std::invalid_argument& error) {
            throw std::invalid_argument{"line " + std::to_string(number) + ": " + error.what()};
        }
    }
    if (script.processes == 0) {
        throw std::invalid_argument{"it is empty." + std::string{how_to_make}};
    }
    return script;
}

std::vector<std::string> notes_in(std::string_view text) {
    std::vector<std::string> notes;
    const std::string marker = '\n' + std::string{note_prefix};
    for (std::size_t at = text.find(marker); at != std::string_view::npos; at = text.find(marker, at + 1)) {
        std::string_view rest = text.substr(at + marker.size());
        notes.emplace_back(take_line(rest));
    }
    return notes;
}

std::string read_script_text(const std::string& path) {
    const auto fail = [] { throw std::invalid_argument{std::generic_category().message(errno)}; };
    const auto check_size = [](std::uintmax_t size_bytes) {
        if (size_bytes > Script::max_bytes) {
            throw std::invalid_argument{"it is longer than 256 MiB, the most that a schedule can be"};
        }
    };
    const auto close = [](std::FILE* file) { static_cast<void>(std::fclose(file)); };
    const std::unique_ptr<std::FILE, decltype(close)> file{std::fopen(path.c_str(), "re"), close};
    if (file == nullptr) {
        fail();
    }
    std::error_code no_size;
    if (const auto size_bytes = std::filesystem::file_size(path, no_size); !no_size) {
        check_size(size_bytes);
    }
    std::string text;
    std::array<char, 16384> chunk{};
    while (std::feof(file.get()) == 0) {
        text.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
        if (std::ferror(file.get()) != 0) {
            fail();
        }
        check_size(text.size());
    }
    return text;
}

}  // namespace rwflow::detail
