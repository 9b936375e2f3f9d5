// What goes wrong between ranks.
//
//     } catch (const rwflow::OpError& error) {
//         std::cerr << error.what();  // ... operation "load" (train.cpp:41) failed on rank 2: no data
#pragma once

#include <memory>
#include <rwflow/errors.hpp>

namespace rwflow::detail::net {
struct Fault;
}

namespace rwflow::mpi {

/// The cause of an `OpError` that has crossed ranks, or that a `Communicator` throws.
class RWFLOW_API RankError : public std::runtime_error {
public:
    /// Where the operation failed.
    [[nodiscard]] int rank() const noexcept;
    /// Its name. Valid as long as this error.
    [[nodiscard]] std::string_view operation() const noexcept;
    /// What it threw. Only the message can travel, so this is null if the error has come from another rank.
    [[nodiscard]] std::exception_ptr original() const noexcept;

private:
    friend struct detail::net::Fault;
    explicit RankError(std::shared_ptr<const detail::net::Fault> fault);

    std::shared_ptr<const detail::net::Fault> fault_;
};

/// The ranks have made different calls, or wait in a cycle, or one has given up. The message says where.
/// From then on every call of their `Communicator` throws it, and it is the cause of each transfer that was pending.
class RWFLOW_API Diverged : public std::logic_error {
public:
    using std::logic_error::logic_error;
};

}  // namespace rwflow::mpi
