// A failure, in the form that can cross ranks.
#pragma once

#include <rwflow/mpi/errors.hpp>
#include <string>

namespace rwflow::detail::net {

using FaultPtr = std::shared_ptr<const Fault>;

struct Fault {
    /// The one that `error` carries, if its cause is a `RankError`. Otherwise a new one, of this rank.
    static FaultPtr of(const OpError& error, int rank, std::uint64_t number);
    /// Null unless it is a `RankError`.
    static FaultPtr in(const std::exception_ptr& error);
    static std::exception_ptr exception(FaultPtr fault);
    /// What a waiter gets.
    static OpError for_waiter(const FaultPtr& fault, const std::string& message, std::size_t others = 0);

    static FaultPtr decode(std::string_view bytes);
    [[nodiscard]] std::string encode() const;
    [[nodiscard]] std::string summary() const;

    std::uint64_t number = 0;  // Its place in the sequence of calls, which decides between two (rule 8).
    int rank = 0;
    int line = 0;
    std::string file;
    std::string operation;
    std::string message;
    std::uint64_t others = 0;               // For `wait_all`: how many more its rank has.
    std::shared_ptr<const OpError> source;  // Null if it has come from another rank.
};

/// `file:line`, with the last part of the path.
std::string place_label(std::string_view file, int line);

}  // namespace rwflow::detail::net
