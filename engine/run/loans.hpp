// Memory of the program's that pending operations keep alive. It counts as pending bytes once the program has dropped
// it (rule 13). Nothing tells of that moment, so pushers look: see `Loans::review`.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rwflow::detail {

class Core;

/// A layer derives one object for each owner of such memory, and removes it from its `Loans` before destroying it.
class Loan {
public:
    Loan() = default;
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;

    /// Whether only pending operations still keep the memory. Only `Loans::review` calls it.
    [[nodiscard]] virtual bool is_dropped() const noexcept = 0;

protected:
    ~Loan() = default;

private:
    friend class Loans;

    Loan* next_ = nullptr;  // In the ring of those that the program keeps. Null once it is counted.
    Loan* previous_ = nullptr;
    std::size_t bytes_ = 0;
    std::uint64_t generation_ = 0;  // That of `BackPressure` when it was added, or 0 while it is not listed.
};

/// Not thread-safe: its layer guards it with a lock that comes before the engine's.
class Loans {
public:
    explicit Loans(Core& core) noexcept : core_{core} {}

    /// Lists the loan, or sets the size of one that is listed.
    void add(Loan& loan, std::size_t bytes) noexcept;
    /// Its last operation lets go of the memory. Does nothing for a loan that is not listed.
    void remove(Loan& loan) noexcept;
    /// Counts the loans that the program has dropped, and returns whether that has added any bytes. It asks the newest
    /// first, stops after a few that are kept, and goes on from there the next time.
    ///
    /// A push that brings a new owner calls this, and then `Tracking::wait_for_room` if it returns true. So a program
    /// that keeps its memory never waits for it.
    [[nodiscard]] bool review() noexcept;

private:
    [[nodiscard]] bool is_listed(const Loan& loan) noexcept;
    void unlink(Loan& loan) noexcept;

    Core& core_;
    Loan* first_kept_ = nullptr;
    std::size_t kept_ = 0;
    std::uint64_t generation_ = 0;
};

}  // namespace rwflow::detail
