// The options that a command takes, free of any parsing library.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace rwflow::cli {

/// A name such as "--size" declares an option, and one such as "FILE" an optional positional argument.
/// A target keeps its value unless the user gives one, and must live until the command has run.
class Arguments {
public:
    struct Entry {
        std::string name;
        std::string placeholder;  ///< Stands for the value in the help, as "N" does.
        std::string help;
        bool takes_value;
        /// Throws `std::invalid_argument` for a bad value.
        std::function<void(const std::string& value)> store;
        bool repeats = false;
    };

    void flag(std::string name, std::string help, bool& target);
    void text(std::string name, std::string placeholder, std::string help, std::optional<std::string>& target);
    /// Any number of positional arguments.
    void texts(std::string name, std::string help, std::vector<std::string>& target);
    /// Both refuse a value outside [min, max].
    void integer(std::string name, std::string placeholder, std::string help, int& target, int min, int max);
    void number(std::string name, std::string placeholder, std::string help, std::optional<double>& target, double min,
                double max);
    /// A positive size, such as 4096, 512M or 1.5GiB. K, M, G and T are powers of 1,024, however they are spelt.
    void bytes(std::string name, std::string help, std::optional<std::uint64_t>& target);
    /// `--workers N`. Start `target` at 0, which leaves the choice to the engine.
    void workers(int& target);
    /// `--trace OUT`, for `Options::trace`.
    void trace(std::string& target);
    /// The words after `--`, as they are.
    void after_dashes(std::vector<std::string>& target) noexcept { rest_ = &target; }

    [[nodiscard]] const std::vector<Entry>& entries() const noexcept { return entries_; }
    [[nodiscard]] std::vector<std::string>* rest() const noexcept { return rest_; }

private:
    std::vector<Entry> entries_;
    std::vector<std::string>* rest_ = nullptr;
};

}  // namespace rwflow::cli
