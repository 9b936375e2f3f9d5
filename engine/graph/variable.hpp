// What operations are ordered on: a bare `Var`, or the bytes of one allocation.
//
// Note [Life of a variable]
// 1. Handles share it. Operations hold no reference: the last handle pushes a `release` step, which follows them all.
// 2. Whoever performs that step frees what the variable holds: poison, its address, a buffer's memory.
// 3. The variable itself is destroyed when the step's record is recycled, and so under the graph's lock. A holder of
//    that lock may therefore look at the variables of any pending operation.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "engine/base/cpu.hpp"
#include "engine/base/text.hpp"
#include "engine/cuda/stream_order.hpp"
#include "engine/graph/parts.hpp"

namespace rwflow::detail {

class Loan;
class PoisonMap;

inline std::string variable_label(std::string_view name, std::uint64_t id) {
    return name.empty() ? "variable #" + std::to_string(id) : quote(name);
}

/// What a layer that keeps data in its variables does at their end. No lock of the engine is held in these calls.
struct VariableType {
    /// The last handle is gone. Returns the bytes that stay allocated until `release`, for back-pressure.
    std::size_t (*dropped)(Variable& variable) noexcept;
    /// Its last operations are on a GPU, and have all been issued.
    void (*unused)(Variable& variable) noexcept;
    /// Its last operation has ended.
    void (*release)(Variable& variable) noexcept;
    /// Whether `release` runs code of the user's. The step then counts as a part of the operation that dropped the
    /// variable, and what that code pushes as nested in the step.
    bool runs_user_code = false;
    /// In a forked child: a writer of the parent's may have been in the middle of its body. It may be null.
    void (*torn)(Variable& variable) noexcept = nullptr;
};

/// Counts the writers that name some of a variable's bytes through other variables.
struct AliasWatch : RegionIndex::Entry {
    AliasWatch(const Region& bytes, const Variable& of) noexcept : Entry{bytes}, variable{of} {}

    const Variable& variable;
    std::uint64_t writers_pushed = 0;
};

/// The bytes of a variable on memory of the user's. Flagged while it is alone: see Note [Addresses].
struct Address : RegionIndex::Entry {
    Address(const Region& bytes, std::shared_ptr<void> owner) noexcept
        : Entry{bytes}, elements{bytes}, keeper{std::move(owner)} {}

    Region elements;  // Those of the bytes that its handles can name. Constant once it has been handed out.
    Variable* variable = nullptr;       // Null once it is not listed.
    std::shared_ptr<void> keeper;       // Lives until the variable is released.
    Loan* loan = nullptr;               // For the layer: how it counts `keeper` once the last handle is gone.
    std::unique_ptr<AliasWatch> watch;  // From when its writers are first asked for. Guarded by the graph's lock.
};

struct alignas(cache_line_bytes) Variable {
    static constexpr std::uint8_t mixed = 0x80;
    /// Who has pushed operations on it of late: see `Shards::choose`.
    struct alignas(4) Visits {
        std::uint8_t shard;
        std::uint8_t handovers;
        std::uint16_t streak;
    };
    /// Where the pending accesses to its bytes are. See Note [Parts].
    enum class Shape : std::uint8_t {
        whole,    // In `track`.
        parted,   // There, and in `Rare::parts`.
        aliased,  // Among the parts of the address space. `track` only lists its own operations, for the release.
    };
    /// What few variables need. Guarded by the graph's lock, but for `stream_order`.
    struct Rare {
        PartIndex parts;
        std::vector<Ref> given_up_waits;  // See Note [Waits that give up].
        StreamOrder stream_order;
    };

    // The pushers' line. Guarded by the lock of its home.
    const void* owner = nullptr;  // The engine or the storage through which it is pushed. Constant.
    Track track;
    std::uint64_t writers_pushed = 0;
    std::uint64_t mark = 0;  // With `mark_index`, finds it when one push names it twice.
    std::uint32_t mark_index = 0;
    std::atomic<std::uint8_t> home{0};  // A shard, and perhaps `mixed`. Only changes while every shard is locked.
    Shape shape = Shape::whole;
    std::uint8_t birthplace = 0;        // The shard that has its memory. Constant.
    std::atomic<std::uint8_t> pins{1};  // Who needs that memory: the graph, and perhaps the variable's layer.

    // The line of whoever makes, copies and drops handles.
    alignas(cache_line_bytes) std::atomic<std::uint32_t> handles{1};
    std::atomic<Visits> visits{};
    Core* core = nullptr;
    const VariableType* type = nullptr;  // Null for a bare variable.
    std::uint64_t id = 0;
    std::string name;

    // The workers' line.
    alignas(cache_line_bytes) std::atomic<std::uint64_t> version{0};  // Only bare variables count.
    std::atomic<PoisonMap*> poison{nullptr};                          // See `Failures`.
    Units commute_turn;
    std::size_t extent_bytes = 1;      // Constant. Where there are no parts, any size will do.
    std::unique_ptr<Address> address;  // For memory of the user's, whose regions are addresses and not offsets.
    std::unique_ptr<Rare> rare;        // Never replaced. Workers read it only for operations on a GPU.

    Rare& make_rare() {
        if (rare == nullptr) {
            rare = std::make_unique<Rare>();
        }
        return *rare;
    }
    /// All its bytes.
    [[nodiscard]] Region extent() const noexcept {
        return address != nullptr ? address->region : Region::range(0, extent_bytes);
    }
    [[nodiscard]] std::string label() const { return variable_label(name, id); }
};
static_assert(sizeof(Variable) == 3 * cache_line_bytes);

}  // namespace rwflow::detail
