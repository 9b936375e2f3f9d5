// JSON values, for the results of commands and for the files that they read.
//
//     Json::Object result{{"workers", 2}, {"cpus", Json::array_of(cpus)}, {"home", Json::Object{{"core", 0}}}};
//     result.emplace_back("matches_serial", true);
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace rwflow::cli {

class Json {
public:
    using Array = std::vector<Json>;
    /// Keeps its members in order.
    using Object = std::vector<std::pair<std::string, Json>>;

    static constexpr std::size_t max_depth = 100;
    static constexpr std::size_t max_values = 30'000'000;

    Json() noexcept = default;
    Json(std::nullptr_t) noexcept {}
    Json(bool value) noexcept : value_{value} {}
    template <std::integral Integer>
    Json(Integer value) noexcept : value_{static_cast<std::int64_t>(value)} {}
    /// Infinity and NaN are written as null.
    Json(double value) noexcept : value_{value} {}
    Json(const char* value) : value_{std::string{value}} {}
    Json(std::string_view value) : value_{std::string{value}} {}
    Json(std::string value) noexcept : value_{std::move(value)} {}
    Json(Array value) noexcept : value_{std::move(value)} {}
    Json(Object value) noexcept : value_{std::move(value)} {}

    // Inline, these make g++ 12 warn of uninitialised alternatives that it never reads.
    Json(const Json& other);
    Json(Json&& other) noexcept;
    Json& operator=(const Json& other);
    Json& operator=(Json&& other) noexcept;
    ~Json();

    template <class Range>
    static Array array_of(const Range& range) {
        return Array(range.begin(), range.end());
    }

    /// @throws std::invalid_argument  with the line and the path of the fault, also beyond the limits above.
    static Json parse(std::string_view text);
    /// Indented text. Bytes that are not UTF-8 become U+FFFD.
    [[nodiscard]] std::string dump() const;

    /// The value if it is a `bool`, `std::int64_t`, `double`, `std::string`, `Array` or `Object`; else null.
    template <class Type>
    [[nodiscard]] const Type* as() const noexcept {
        return std::get_if<Type>(&value_);
    }
    template <class Type>
    [[nodiscard]] Type* as() noexcept {
        return std::get_if<Type>(&value_);
    }
    /// The value of either kind of number.
    [[nodiscard]] std::optional<double> number() const noexcept;
    /// The member `key`, or null if this is no object, has no such member, or that member is JSON's null.
    /// @throws std::invalid_argument  if the object has the key twice.
    [[nodiscard]] const Json* find(std::string_view key) const;

private:
    std::variant<std::monostate, bool, std::int64_t, double, std::string, Array, Object> value_;
};

}  // namespace rwflow::cli
