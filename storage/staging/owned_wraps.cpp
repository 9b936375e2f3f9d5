#include "storage/staging/owned_wraps.hpp"

#include <algorithm>
#include <bit>

namespace rwflow::detail {
namespace {

// An endless stream of windows on one owner must not fill the books. Beyond so many, a range may count twice.
constexpr std::size_t most_ranges_per_owner = 256;

}  // namespace

// Gives the owner the parts of the range that no owner has yet.
void OwnedWraps::cover(Owner& owner, ByteRange range) {
    owner.hull = {std::min(owner.hull.begin, range.begin), std::max(owner.hull.end, range.end)};
    auto next = covered_.upper_bound(range.begin);
    std::size_t first = next != covered_.begin() ? std::max(range.begin, std::prev(next)->second) : range.begin;
    while (first < range.end) {
        const std::size_t end = next != covered_.end() ? std::min(next->first, range.end) : range.end;
        if (first < end && owner.ranges.size() < most_ranges_per_owner) {
            owner.ranges.reserve(std::bit_ceil(owner.ranges.size() + 1));
            owner.ranges.push_back(covered_.emplace_hint(next, first, end));
        }
        owner.bytes = std::min(owner.bytes + (end - first), owner.hull.end - owner.hull.begin);
        first = next != covered_.end() ? (next++)->second : range.end;
    }
}

void OwnedWraps::lend(BufferState& wrap) noexcept {
    Address& address = *wrap.address;
    const StorageLock lock = mutex_.take();
    try {
        Owner& owner = owners_[address.keeper];
        owner.object = address.keeper;
        owner.layered = std::get_deleter<LayeredOwner>(address.keeper);
        ++owner.wraps;
        address.loan = &owner;
        cover(owner, {address.region.begin, address.region.end});
        loans_.add(owner, owner.bytes);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): back-pressure is only weaker for it.
    }
}

void OwnedWraps::take_back(BufferState& wrap) noexcept {
    const StorageLock lock = mutex_.take();
    Owner& owner = static_cast<Owner&>(*std::exchange(wrap.address->loan, nullptr));
    if (--owner.wraps == 0) {
        loans_.remove(owner);
        for (const Ranges::iterator range : owner.ranges) {
            covered_.erase(range);
        }
        owners_.erase(owners_.find(owner.object));
    }
}

bool OwnedWraps::knows_owner_of(const BufferState& wrap) noexcept {
    const StorageLock lock = mutex_.take();
    return owners_.contains(wrap.address->keeper);
}

bool OwnedWraps::review() noexcept {
    const StorageLock lock = mutex_.take();
    return loans_.review();
}

}  // namespace rwflow::detail
