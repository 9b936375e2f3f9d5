#include "engine/run/loans.hpp"

#include "engine/run/core.hpp"

namespace rwflow::detail {

// A forked child forgets the loans of its parent, whose operations never end there.
bool Loans::is_listed(const Loan& loan) noexcept {
    if (std::exchange(generation_, core_.back_pressure.generation()) != core_.back_pressure.generation()) {
        first_kept_ = nullptr;
        kept_ = 0;
    }
    return loan.generation_ == generation_;
}

void Loans::unlink(Loan& loan) noexcept {
    if (first_kept_ == &loan) {
        first_kept_ = kept_ > 1 ? loan.next_ : nullptr;
    }
    loan.previous_->next_ = loan.next_;
    loan.next_->previous_ = loan.previous_;
    loan.next_ = nullptr;
    --kept_;
}

void Loans::add(Loan& loan, std::size_t bytes) noexcept {
    bytes = std::min(bytes, core_.options.max_pending_bytes);
    if (!is_listed(loan)) {
        loan.generation_ = generation_;
        loan.next_ = first_kept_ != nullptr ? first_kept_ : &loan;
        loan.previous_ = first_kept_ != nullptr ? first_kept_->previous_ : &loan;
        loan.previous_->next_ = loan.next_->previous_ = first_kept_ = &loan;
        ++kept_;
    } else if (loan.next_ == nullptr) {
        core_.back_pressure.recount(loan.bytes_, bytes, core_.executor());
    }
    loan.bytes_ = bytes;
}

void Loans::remove(Loan& loan) noexcept {
    if (is_listed(loan)) {
        loan.next_ != nullptr ? unlink(loan) : core_.back_pressure.recount(loan.bytes_, 0, core_.executor());
    }
    loan.generation_ = 0;
}

bool Loans::review() noexcept {
    if (generation_ != core_.back_pressure.generation()) {
        return false;
    }
    std::size_t bytes = 0;
    for (std::size_t passed = 0; passed < std::min(kept_, tuning::kept_loans_reviewed);) {
        if (Loan& loan = *first_kept_; loan.is_dropped()) {
            unlink(loan);
            bytes += loan.bytes_;
        } else {
            first_kept_ = loan.next_;
            ++passed;
        }
    }
    core_.back_pressure.recount(0, bytes, core_.executor());
    return bytes != 0;
}

}  // namespace rwflow::detail
