// Wraps that have an owner and no handle any more, as loans (rule 13). The program has dropped an owner once those
// wraps hold all its references. An owner's size is taken to be that of the addresses which its wraps cover, and an
// address counts for one owner at a time.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "storage/residency/storage_mutex.hpp"
#include "storage/staging/layered_owner.hpp"

namespace rwflow::detail {

/// Each call takes the storage's lock.
class OwnedWraps {
public:
    OwnedWraps(Core& core, StorageMutex& mutex) noexcept : mutex_{mutex}, loans_{core} {}

    /// For a wrap with an owner, as its last handle goes. Without memory for the books, the wrap is not counted.
    void lend(BufferState& wrap) noexcept;
    /// For the release of a wrap that has a loan.
    void take_back(BufferState& wrap) noexcept;
    /// Whether a dropped wrap has the same owner.
    [[nodiscard]] bool knows_owner_of(const BufferState& wrap) noexcept;
    /// As `Loans::review`.
    [[nodiscard]] bool review() noexcept;

private:
    using Ranges = std::map<std::size_t, std::size_t>;  // Disjoint, from the first address to the end.

    struct Owner final : Loan {
        [[nodiscard]] bool is_dropped() const noexcept override {
            return object.use_count() <= wraps &&
                   (layered == nullptr || layered->dropped->load(std::memory_order_relaxed));
        }

        std::weak_ptr<void> object;
        const LayeredOwner* layered = nullptr;  // It lives as long as `object` does.
        long wraps = 0;
        std::size_t bytes = 0;
        ByteRange hull{SIZE_MAX, 0};
        std::vector<Ranges::iterator> ranges;
    };

    void cover(Owner& owner, ByteRange range);

    StorageMutex& mutex_;
    Loans loans_;
    std::map<std::weak_ptr<void>, Owner, std::owner_less<>> owners_;
    Ranges covered_;
};

}  // namespace rwflow::detail
