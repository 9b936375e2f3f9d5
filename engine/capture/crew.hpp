// Runs the bundles of a plan launch after launch, for a loop, without the executor's queues between them.
//
// Note [Seats]
// Each bundle belongs to one seat, which takes its bundles in one order, which heeds their priorities. A seat is a
// record that the executor runs like an operation. It keeps its worker while bundles keep coming, and spins between
// them. So a bundle finds its data in the cache of the last launch, and handing over moves one cache line.
//
// No seat is needed for progress. A seat also takes the next bundle of another, if that is ready and the other is not
// running or is late. The order is topological, so the first bundle that has not started is always the next of
// its seat. A seat that has been idle for a while closes, but looks at all seats first; so the last to end a bundle
// finds whatever is left. Whoever makes a bundle ready opens its seat again.
//
// No counter is reset between launches: each holds its count for all launches so far, and may wrap around.
// The atomic steps are sequentially consistent. Each that makes a bundle ready publishes the data of the bundles
// before.
#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "engine/capture/fusion.hpp"

namespace rwflow::detail {

class CompiledRun;

class Crew {
public:
    /// `uses` and `costs_ns` are those of the operations, and `priorities` those of the bundles.
    Crew(CompiledRun& run, Core& core, const Fusion& fusion, const Lists<Use>& uses, std::span<const float> costs_ns,
         std::span<const int> priorities);
    Crew(const Crew&) = delete;
    Crew& operator=(const Crew&) = delete;
    ~Crew();

    /// Launches from number `launch` on, until `CompiledRun::end_turn` says no more. Once every seat has closed, it
    /// calls `CompiledRun::go_on`. Returns a record for the caller to run.
    [[nodiscard]] Operation* start(std::uint64_t launch, Runner& runner) noexcept;

private:
    using Node = Dag::Node;
    struct Bundle;
    struct Seat;
    /// A seat's next bundle: the low half of a launch's number, and an index into the seat's list.
    struct alignas(8) Cursor {
        std::uint32_t launch;
        std::uint32_t index;
        friend bool operator==(Cursor, Cursor) = default;
    };

    static Operation* run(Operation& record, Runner& runner) noexcept;
    Operation* serve(Seat& seat, Runner& runner) noexcept;
    const Bundle* await_bundle(Seat& own, double& spent_ns) noexcept;
    [[nodiscard]] bool is_ready(const Seat& seat, Cursor next) const noexcept;
    const Bundle* take(Seat& seat, Cursor next) noexcept;
    void run_bundle(const Bundle& bundle, Runner& runner) noexcept;
    void open(Seat& seat, Runner& runner) noexcept;

    CompiledRun& run_;
    Core& core_;
    std::vector<Bundle> bundles_;
    std::vector<Seat> seats_;
    std::uint32_t last_bundles_ = 0;  // Those without a successor.

    alignas(2 * cache_line_bytes) std::atomic<std::uint64_t> launch_{0};
    std::atomic<bool> over_{false};
    alignas(2 * cache_line_bytes) std::atomic<std::uint32_t> ended_{0};  // Of the last bundles.
    alignas(2 * cache_line_bytes) std::atomic<std::size_t> open_seats_{0};
};

}  // namespace rwflow::detail
