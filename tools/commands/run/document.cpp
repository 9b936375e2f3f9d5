#include "tools/commands/run/document.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <vector>

#include "engine/base/text.hpp"

namespace rwflow::workloads {
namespace {

/// Builds the tree from the parser's events. `json::parse` has no limits and keeps the last of two equal keys, and its
/// callback takes quadratic time on a long list of objects.
class DocumentBuilder {
public:
    DocumentBuilder(std::string_view text, json& root) noexcept : text_{text}, root_{root} {}

    bool null() { return add(nullptr); }
    bool boolean(bool value) { return add(value); }
    bool number_integer(std::int64_t value) { return add(value); }
    bool number_unsigned(std::uint64_t value) { return add(value); }
    bool number_float(double value, const std::string& /*spelling*/) { return add(value); }
    bool string(const std::string& value) { return add(value); }
    static bool binary(const json::binary_t& /*value*/) { return false; }  // JSON text has none.
    bool start_object(std::size_t /*size*/) { return open(json::value_t::object); }
    bool start_array(std::size_t /*size*/) { return open(json::value_t::array); }
    bool end_object() { return close(); }
    bool end_array() { return close(); }
    bool key(const std::string& name) {
        open_.back().key = name;
        return true;
    }

    /// `read_bytes` includes the byte at fault, and one more than there is if the text ended.
    bool parse_error(std::size_t read_bytes, const std::string& /*token*/, const json::exception& error) {
        if (text_.find_first_not_of(" \t\r\n") == std::string_view::npos) {
            refuse("it is empty. Download or write it again.");
        }
        constexpr std::size_t context_bytes = 20;
        constexpr int number_overflow = 406;  // The one error whose message has no line.
        const std::string_view what = error.what();
        // It starts with the library's number for the error, and ends with a token, which may be as long as the file.
        const std::string cause =
            error.id == number_overflow
                ? fmt::format("a number in line {} is out of range",
                              std::ranges::count(text_.substr(0, read_bytes), '\n') + 1)
                : detail::printable(what.substr(0, what.find("; last read")).substr(what.find(' ') + 1));
        const std::string_view near = text_.substr(read_bytes - std::min(read_bytes, context_bytes), 2 * context_bytes);
        refuse("{} JSON{}, near {}: {}", read_bytes > text_.size() ? "truncated" : "invalid", place(),
               detail::quote(near), cause);
    }

private:
    static constexpr std::size_t max_depth = 100;  // The readers recurse.
    static constexpr std::size_t max_values = 30'000'000;

    struct Container {
        json value;
        std::string key{};  // Of the member that is being read.
    };

    bool add(json value) {
        if (++values_ > max_values) {
            refuse("the JSON has more than {} values, which is the limit", max_values);
        }
        if (open_.empty()) {
            root_ = std::move(value);
        } else if (auto* list = open_.back().value.get_ptr<json::array_t*>()) {
            list->push_back(std::move(value));
        } else {
            auto& members = open_.back().value.get_ref<json::object_t&>();
            const auto [found, is_new] = members.try_emplace(std::exchange(open_.back().key, {}));
            // A key that appears twice is an error only if a reader asks for it.
            found->second = is_new ? std::move(value) : json(json::value_t::discarded);
        }
        return true;
    }

    bool open(json::value_t kind) {
        if (open_.size() == max_depth) {
            refuse("the JSON is nested more than {} deep, which is the limit", max_depth);
        }
        open_.push_back({json(kind)});
        return true;
    }

    bool close() {
        json container = std::move(open_.back().value);
        open_.pop_back();
        return add(std::move(container));
    }

    /// The path to the value that is being read, and the innermost "id" on the way: many files have only one line.
    [[nodiscard]] std::string place() const {
        std::string path;
        std::string id;
        for (const auto& [value, key] : open_) {
            path += value.is_array()              ? fmt::format("[{}]", value.size())
                    : path.empty() || key.empty() ? key
                                                  : '.' + key;
            if (const auto* text = member<std::string>(&value, "id")) {
                id = fmt::format(" (id {})", detail::quote(*text));
            }
        }
        return path.empty() ? id : " in " + detail::quote(path) + id;
    }

    std::string_view text_;
    json& root_;
    std::vector<Container> open_;
    std::size_t values_ = 0;
};

}  // namespace

json parse_document(std::string_view text) {
    json document;
    DocumentBuilder builder{text, document};
    json::sax_parse(text.data(), text.data() + text.size(), &builder);
    return document;
}

const json* find_member(const json& object, std::string_view key) {
    const auto found = object.find(key);
    if (found == object.end() || found->is_null()) {
        return nullptr;
    }
    if (found->is_discarded()) {
        refuse("the key {} appears twice in one object", detail::quote(key));
    }
    return &*found;
}

std::string version_text(const json& value) {
    if (value.is_number()) {
        return fmt::format("{}", value.get<double>());
    }
    return value.is_string() ? value.get<std::string>() : value.type_name();
}

FormatVersion read_version(const std::string& text, std::string_view key, const FormatVersion& oldest,
                           std::string_view readable) {
    FormatVersion version{};
    const char* next = text.data();
    const char* const end = next + std::min(text.find_first_of("-+"), text.size());
    bool complete = false;
    for (unsigned& number : version) {
        const auto [stop, error] = std::from_chars(next, end, number);
        complete = error == std::errc{} && stop == end;
        if (error != std::errc{} || stop == end || *stop != '.') {
            break;
        }
        next = stop + 1;
    }
    if (!complete || version < oldest || version[0] != oldest[0]) {
        refuse("its {} is {}, and rwflow reads {}{}", key, detail::quote(text), readable,
               !complete          ? ""
               : version < oldest ? ". Convert it to a current version."
                                  : ". A new major version needs a newer rwflow.");
    }
    return version;
}

}  // namespace rwflow::workloads
