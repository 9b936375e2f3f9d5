#include "mpi/messages/fault.hpp"

#include "engine/extension.hpp"
#include "mpi/messages/bytes.hpp"

namespace rwflow {

mpi::RankError::RankError(detail::net::FaultPtr fault) : runtime_error{fault->summary()}, fault_{std::move(fault)} {}

int mpi::RankError::rank() const noexcept { return fault_->rank; }

std::string_view mpi::RankError::operation() const noexcept { return fault_->operation; }

std::exception_ptr mpi::RankError::original() const noexcept {
    return fault_->source != nullptr ? fault_->source->cause() : nullptr;
}

namespace detail::net {

FaultPtr Fault::of(const OpError& error, int rank, std::uint64_t number) {
    if (FaultPtr carried = in(error.cause())) {
        return carried;
    }
    return std::make_shared<Fault>(Fault{number, rank, error.location().line, error.location().file,
                                         std::string{error.operation()}, describe(error.cause()), 0,
                                         std::make_shared<OpError>(error)});
}

FaultPtr Fault::in(const std::exception_ptr& error) {
    try {
        std::rethrow_exception(error);
    } catch (const mpi::RankError& carrier) {
        return carrier.fault_;
    } catch (...) {
        return nullptr;
    }
}

std::exception_ptr Fault::exception(FaultPtr fault) {
    return std::make_exception_ptr(mpi::RankError{std::move(fault)});
}

OpError Fault::for_waiter(const FaultPtr& fault, const std::string& message, std::size_t others) {
    auto cause = std::make_shared<Cause>();
    cause->exception = exception(fault);
    cause->name = fault->operation;
    cause->file = fault->file;
    cause->line = fault->line;
    return Internals::error(message, std::move(cause), others);
}

std::string Fault::encode() const {
    std::string bytes;
    put(bytes, number);
    put(bytes, rank);
    put(bytes, line);
    put_text(bytes, file);
    put_text(bytes, operation);
    put_text(bytes, message);
    put(bytes, others);
    return bytes;
}

FaultPtr Fault::decode(std::string_view bytes) {
    return std::make_shared<Fault>(Fault{take<std::uint64_t>(bytes), take<int>(bytes), take<int>(bytes),
                                         std::string{take_text(bytes)}, std::string{take_text(bytes)},
                                         std::string{take_text(bytes)}, take<std::uint64_t>(bytes), nullptr});
}

std::string Fault::summary() const {
    return "operation " + (operation.empty() ? "" : quote(operation) + ' ') + '(' + place_label(file, line) +
           ") failed on rank " + std::to_string(rank) + ": " + message;
}

std::string place_label(std::string_view file, int line) {
    const std::string quoted = quote(file.substr(file.rfind('/') + 1));
    return quoted.substr(1, quoted.size() - 2) + ':' + std::to_string(line);
}

}  // namespace detail::net
}  // namespace rwflow
