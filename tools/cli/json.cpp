// The only file that includes nlohmann/json.
#include "tools/cli/json.hpp"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "engine/base/text.hpp"
#include "tools/cli/concat.hpp"

namespace rwflow::cli {
namespace {

using Library = nlohmann::ordered_json;

/// Builds a `Json` from the parser's events, without recursion. `Json::max_depth` bounds that of its destructor.
class Builder {
public:
    explicit Builder(std::string_view text) noexcept : text_{text} {}

    bool null() { return add(nullptr); }
    bool boolean(bool value) { return add(value); }
    bool number_integer(std::int64_t value) { return add(value); }
    bool number_unsigned(std::uint64_t value) {
        constexpr std::uint64_t largest = std::numeric_limits<std::int64_t>::max();
        return value <= largest ? add(value) : add(static_cast<double>(value));
    }
    bool number_float(double value, const std::string& /*spelling*/) { return add(value); }
    bool string(std::string& value) { return add(value); }              // A copy, so that the parser keeps its buffer.
    static bool binary(Library::binary_t& /*value*/) { return false; }  // JSON text has none.
    bool start_object(std::size_t /*size*/) { return open(Json::Object{}); }
    bool start_array(std::size_t /*size*/) { return open(Json::Array{}); }
    bool end_object() { return close(); }
    bool end_array() { return close(); }
    bool key(std::string& name) {
        open_.back().key = name;
        return true;
    }

    /// `read_bytes` includes the byte at fault, and one more than there is if the text ended.
    bool parse_error(std::size_t read_bytes, const std::string& /*token*/, const Library::exception& error) {
        constexpr int number_overflow = 406;
        if (read_bytes > text_.size()) {
            refuse(open_.empty() ? "it holds no JSON" : "the JSON is truncated: it ends" + place());
        }
        const std::size_t offset = std::max<std::size_t>(read_bytes, 1) - 1;
        if (error.id == number_overflow) {
            refuse_at(offset, "a number is out of range");
        }
        const bool bad_encoding = std::string_view{error.what()}.find("ill-formed UTF-8") != std::string_view::npos;
        refuse_at(offset, bad_encoding ? "the text is not UTF-8" : "invalid JSON");
    }

    [[noreturn]] void refuse_at(std::size_t offset, const char* cause) const {
        refuse(concat(cause, position(offset), open_.empty() ? "" : concat(',', place())));
    }

    Json take() noexcept { return std::move(root_); }

private:
    struct Container {
        Json value;
        std::string key{};  // Of the member that is being read.
    };

    [[noreturn]] static void refuse(const std::string& cause) { throw std::invalid_argument{cause}; }

    bool add(Json value) {
        if (++values_ > Json::max_values) {
            refuse("the JSON has more than " + std::to_string(Json::max_values) + " values, which is the limit");
        }
        if (open_.empty()) {
            root_ = std::move(value);
        } else if (auto* array = open_.back().value.as<Json::Array>()) {
            array->push_back(std::move(value));
        } else {
            open_.back().value.as<Json::Object>()->emplace_back(std::exchange(open_.back().key, {}), std::move(value));
        }
        return true;
    }

    bool open(Json container) {
        if (open_.size() == Json::max_depth) {
            refuse("the JSON is nested more than " + std::to_string(Json::max_depth) + " deep, which is the limit");
        }
        open_.push_back({std::move(container)});
        return true;
    }

    bool close() {
        Json container = std::move(open_.back().value);
        open_.pop_back();
        return add(std::move(container));
    }

    [[nodiscard]] std::string position(std::size_t offset) const {
        constexpr std::size_t context_bytes = 20;
        const std::string_view before = text_.substr(0, offset);
        const std::size_t line_start = before.rfind('\n') + 1;  // 0 on the first line.
        const std::size_t first = std::max(line_start, offset - std::min(offset, context_bytes));
        std::string_view excerpt = text_.substr(first, offset - first + context_bytes);
        excerpt = excerpt.substr(0, excerpt.find_first_of("\r\n"));
        excerpt.remove_prefix(std::min(excerpt.find_first_not_of(" \t"), excerpt.size()));
        return " at line " + std::to_string(std::count(before.begin(), before.end(), '\n') + 1) + ", column " +
               std::to_string(offset - line_start + 1) + ", near " + detail::quote(excerpt);
    }

    /// The path to the value that is being read, and the innermost "id" on the way there.
    [[nodiscard]] std::string place() const {
        std::string path;
        std::string id;
        for (const Container& container : open_) {
            if (const auto* array = container.value.as<Json::Array>()) {
                path += '[' + std::to_string(array->size()) + ']';
            } else if (!container.key.empty()) {
                path += (path.empty() ? "" : ".") + container.key;
            }
            const Json* member = container.value.find("id");
            if (member != nullptr && member->as<std::string>() != nullptr) {
                id = " (id " + detail::quote(*member->as<std::string>()) + ")";
            }
        }
        return (path.empty() ? " in the outermost object" : " in " + detail::quote(path)) + id;
    }

    std::string_view text_;
    std::vector<Container> open_;
    Json root_;
    std::size_t values_ = 0;
};

Library convert(const Json& value) {
    if (const auto* array = value.as<Json::Array>()) {
        Library result = Library::array();
        for (const Json& element : *array) {
            result.push_back(convert(element));
        }
        return result;
    }
    if (const auto* object = value.as<Json::Object>()) {
        Library result = Library::object();
        for (const auto& [key, member] : *object) {
            result[key] = convert(member);
        }
        return result;
    }
    if (const auto* text = value.as<std::string>()) {
        return *text;
    }
    if (const auto* integer = value.as<std::int64_t>()) {
        return *integer;
    }
    if (const auto* real = value.as<double>()) {
        return *real;
    }
    if (const auto* truth = value.as<bool>()) {
        return *truth;
    }
    return nullptr;
}

}  // namespace

Json::Json(const Json& other) = default;
Json::Json(Json&& other) noexcept = default;
Json& Json::operator=(const Json& other) = default;
Json& Json::operator=(Json&& other) noexcept = default;
Json::~Json() = default;

Json Json::parse(std::string_view text) {
    Builder builder{text};
    Library::sax_parse(text.data(), text.data() + text.size(), &builder);
    if (const std::size_t zero = text.find('\0'); zero != std::string_view::npos) {  // The parser stops there.
        builder.refuse_at(zero, "invalid JSON");
    }
    return builder.take();
}

std::string Json::dump() const {
    constexpr int indent = 2;
    constexpr bool only_ascii = true;  // Also escapes the control characters above 127.
    return convert(*this).dump(indent, ' ', only_ascii, Library::error_handler_t::replace);
}

std::optional<double> Json::number() const noexcept {
    if (const auto* integer = as<std::int64_t>()) {
        return static_cast<double>(*integer);
    }
    const auto* real = as<double>();
    return real != nullptr ? std::optional{*real} : std::nullopt;
}

const Json* Json::find(std::string_view key) const {
    const auto* object = as<Object>();
    if (object == nullptr) {
        return nullptr;
    }
    const auto matches = [key](const auto& member) { return member.first == key; };
    const auto found = std::find_if(object->begin(), object->end(), matches);
    if (found == object->end()) {
        return nullptr;
    }
    if (std::any_of(found + 1, object->end(), matches)) {
        throw std::invalid_argument{"the key " + detail::quote(key) + " appears twice in one object"};
    }
    return found->second.as<std::monostate>() != nullptr ? nullptr : &found->second;
}

}  // namespace rwflow::cli
