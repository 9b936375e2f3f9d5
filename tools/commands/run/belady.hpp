// Belady's rule on push order: what one place would move if the operations ran one at a time, and room were always
// made by evicting the data that is next read latest.
//
//     Demand demand;
//     const Demand::Unit tile = demand.add_unit(4096);
//     demand.add_operation();
//     demand.use(tile, Demand::Use::read);
//     std::uint64_t bytes = demand.under(1 << 20).loaded_bytes;
//
// No rule loads less in this order if the units are of one size. Units of several sizes, or another order that the
// dependencies allow, can do with less.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace rwflow::workloads {

/// What the operations of a program ask of one place. The place starts empty.
class Demand {
public:
    /// Bytes that move together. Units do not overlap.
    using Unit = std::uint32_t;

    /// The first three are of an operation in this place, and the others of an operation in another.
    enum class Use : std::uint8_t { read, write, overwrite, read_elsewhere, write_elsewhere, overwrite_elsewhere };

    struct Moved {
        std::uint64_t loaded_bytes = 0;
        std::uint64_t stored_bytes = 0;
        /// The most that the place held. It passes the budget only where one operation needs more.
        std::uint64_t peak_bytes = 0;
    };

    /// The last contents of a unit that is `kept` must not be lost. Any other unit is dead after its last read.
    Unit add_unit(std::uint64_t size_bytes, bool kept = false);
    /// The uses that follow are those of the next operation in push order. It may name a unit more than once.
    void add_operation() { ++operations_; }
    void use(Unit unit, Use how);

    /// Data that is dead, or that will be overwritten before it is read, takes no room and is not stored.
    [[nodiscard]] Moved under(std::uint64_t budget_bytes) const;
    /// The least budget under which nothing is evicted.
    [[nodiscard]] std::uint64_t peak_live_bytes() const { return under(UINT64_MAX).peak_bytes; }
    /// The least budget that every operation fits.
    [[nodiscard]] std::uint64_t largest_operation_bytes() const { return under(0).peak_bytes; }
    [[nodiscard]] std::size_t use_count() const noexcept { return accesses_.size(); }

private:
    struct UnitInfo {
        std::uint64_t size_bytes;
        bool kept;
        std::size_t last_access = SIZE_MAX;
    };
    struct Access {
        std::uint32_t operation;
        Unit unit;
        bool here;
        bool reads;
        bool writes;
    };
    /// What becomes of the contents that an access leaves.
    struct Fate {
        std::uint32_t next_read;  // Here.
        bool read_elsewhere;
    };

    [[nodiscard]] std::vector<Fate> fates() const;

    std::vector<UnitInfo> units_;
    std::vector<Access> accesses_;
    std::uint32_t operations_ = 0;
};

}  // namespace rwflow::workloads
