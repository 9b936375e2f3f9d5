// The constants that trade one cost for another. docs/reference/performance.md has the benchmarks that set them.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>

namespace rwflow::detail::tuning {

using namespace std::chrono_literals;

/// Pushes between two looks for records to recycle. Fewer reuse warmer memory; more overlap their cache misses.
inline constexpr std::size_t sweep_period = 64;
/// How many pushes ahead a record's cache lines are fetched.
inline constexpr std::size_t prefetch_distance = 4;
/// Queues are reserved for a backlog of `max_pending_ops`, but for no more than this.
inline constexpr std::size_t max_reserved_ops = 65536;

/// So many entries of one region are tried for the one that can be used again. Only many wraps of one array have more.
inline constexpr int equal_regions_tried = 8;

/// A variable that is used in boxes keeps one idle part, of 512 bytes, for so many bytes of its own, within these
/// limits. That covers tiles of 4 kB and their halos. See Note [Tiles].
inline constexpr std::size_t bytes_per_idle_part = 2048;
inline constexpr std::size_t least_idle_parts = 1024;
inline constexpr std::size_t most_idle_parts = 65536;
/// A part that overlaps more others does not remember them. A halo in three dimensions overlaps 53.
inline constexpr std::size_t most_neighbours = 96;
/// A shard takes so many variables' ids at once.
inline constexpr std::size_t ids_at_once = 1024;

/// The most parts of the graph that have a lock each. More serve more pushers; fewer are quicker to lock together.
inline constexpr std::size_t max_shards = 16;
/// How often a pusher finds the lock held before it takes a shard. This grows each time that it gives one up.
inline constexpr unsigned collisions_before_split = 64;
inline constexpr unsigned most_collisions_before_split = 1U << 24;
/// A pusher gives its shard up when this credit is spent. A push earns 1, or costs so much if it needs every lock.
inline constexpr int shard_credit = 1 << 17;
inline constexpr int spanning_push_cost = 16;

/// The locks of commutes and counted resources. More collide less often; fewer are quicker to lock together.
inline constexpr std::size_t claim_stripes = 64;
/// A release sorts the parked operations that it moves into so many groups at once. It searches them one by one.
inline constexpr std::size_t moving_groups = 32;

/// The most operations that one steal takes. More touch the victim's lock less often.
inline constexpr std::size_t steal_batch = 64;
/// Operations between two turns of the oldest work, which a long chain would otherwise starve.
inline constexpr unsigned fairness_period = 256;
/// Where operations are slow, a worker gives the oldest work a turn after this time instead. Shorter turns start more
/// work at once, which takes memory.
inline constexpr unsigned fairness_milliseconds = 50;
/// Work that is not nested ends by itself. It gives way by the clock only if at most so many operations wait: a longer
/// backlog is a batch, which is best done depth first.
inline constexpr std::size_t few_waiting = 4;
/// Nested work with a higher priority gives way to the oldest after so many operations.
inline constexpr unsigned nested_turns = 8;
/// A queue of so many operations, by priority, spends this much before its oldest gets a turn. Finding that visits all.
constexpr int patience_for(std::size_t operations) noexcept {
    return static_cast<int>(std::clamp<std::size_t>(2 * operations, fairness_period, 1U << 30));
}
constexpr int patience_cost(bool nested) noexcept { return nested ? fairness_period / nested_turns : 1; }
/// A worker's heap of priorities with more operations than this gives its oldest fewer turns.
inline constexpr std::size_t searched_at_once = 8192;

/// How often a worker that has run out looks at the others' queues, before it reads the clock and counts as searching.
inline constexpr int quick_looks = 24;
/// How long an idle worker looks for work before it sleeps. Waking it costs the waker several microseconds.
inline constexpr auto search_time = 100us;
/// Half of the workers may search at once, or so many if that is more. More find work sooner; fewer leave the queues'
/// cache lines to the busy workers.
inline constexpr std::size_t least_searchers = 2;
/// How long an idle worker leaves the pushers' queue alone. Polling takes its cache line from the pusher.
inline constexpr auto poll_pause = 2us;
/// The pause doubles, up to this, each time that the worker has run so many operations since its last look.
inline constexpr auto longest_poll_pause = 16us;
inline constexpr unsigned stream_operations = 8;
/// A spinning thread offers its CPU this often, in case the thread that it waits for is queued behind it.
inline constexpr auto yield_period = 2us;
/// How long a waiter spins before it sleeps.
inline constexpr auto wait_spin_time = 30us;

/// A `parallel_for` that took less than this is dealt out in shares the next time. oneTBB takes some 4 us longer to
/// start and end a loop, but balances uneven work better. Each thread remembers so many short loops.
inline constexpr auto short_loop_time = 200us;
inline constexpr std::size_t short_loops_remembered = 16;
/// How long a worker that has helped with a loop watches for the next one, before it counts as searching.
inline constexpr auto next_loop_time = 10us;

/// A stack of forked tasks offers one for each worker, and so many more. More keep thieves busy behind a long task.
inline constexpr std::size_t spare_offered_tasks = 6;
/// A thread that runs out of tasks keeps so many unused frames of each size, and so many bytes of them. The rest go to
/// a depot for all threads, up to its limit. More save the depot's lock and the heap; fewer save memory.
inline constexpr std::size_t kept_frames = 16;
inline constexpr std::size_t kept_frame_bytes = 16384;
inline constexpr std::size_t frame_depot_bytes = std::size_t{16} << 20;

/// Dropped buffers count as pending bytes in batches of this fraction of the limit. Fewer write a shared line less
/// often.
inline constexpr std::size_t byte_batches = 4096;
/// A throttled pusher is woken when half the backlog has ended, and otherwise looks this often.
inline constexpr auto throttle_tick = 10ms;
/// While a body runs and nothing ends, the limits grow by their own size in so long. See Note [Slack].
inline constexpr auto creep_time = 32s;
/// After so many stall intervals of that, the limit on operations grows by its own size in each further one.
inline constexpr int patient_stall_intervals = 24;
/// A stalled pusher looks at all pending operations once in a stall interval, or this often if that is sooner.
inline constexpr auto longest_survey_period = 250ms;
/// A push asks so many of the loans that the program still keeps. More find a late drop sooner.
inline constexpr std::size_t kept_loans_reviewed = 16;
/// So many dropped outputs may be pending before the size of any is known. More start a stream sooner; fewer
/// keep large ones within the limit.
inline constexpr int most_unknown_sizes = 2;
/// An idle thread keeps so much scratch memory, and the rest for so long after its last use. Taking it again costs page
/// faults.
inline constexpr std::size_t idle_scratch_bytes = std::size_t{1} << 20;
inline constexpr auto scratch_linger = 50ms;
/// A spare thread that nobody has needed for so long exits.
inline constexpr auto spare_linger = 5s;

/// An operation that waits runs what it waits for itself, down to this depth, if it finds that among so
/// many queued operations, by following so many edges from each.
inline constexpr int max_help_depth = 32;
inline constexpr std::size_t help_candidates = 8;
inline constexpr int help_edges = 64;

/// So many bodies of one site sleep in waits before the next is held back. More overlap more waits; fewer save threads.
inline constexpr std::size_t sleepers_per_site = 64;
/// How many more may sleep after a stall while some body runs. Otherwise it is a quarter of those that do.
inline constexpr std::size_t least_growth = 8;
/// How often a thread checks that what is held back is not all that could run.
inline constexpr auto shortest_review_pause = 500us;
inline constexpr auto longest_review_pause = 32ms;
/// How long a waiting body does without a substitute that the system refuses, before its wait throws.
inline constexpr auto refused_thread_patience = 1s;

/// A chain on a GPU gets an event after so many operations. More save calls; fewer end its operations sooner.
inline constexpr std::size_t gpu_ops_per_event = 32;
/// Or after so much work, which is how much later than its end an operation may be seen to end.
inline constexpr double gpu_work_per_event_ns = 500e3;
/// Or once it has got no more work for this long. A launch takes longer, so this adds nothing to a wait for it.
inline constexpr auto gpu_event_grace = 3us;
/// A quarter of the launches that CUDA queues on a stream, since an operation may make several.
inline constexpr std::size_t gpu_ops_in_flight = 256;
/// An operation is tiny below this time between two events. That is meant to lie above the cost of a launch, and below
/// what a second stream saves. It has not been tuned on a real GPU.
inline constexpr float gpu_tiny_cost_ns = 15e3F;
inline constexpr float gpu_unknown_cost_ns = 15e3F;
/// The operations of a site from its first to the first that is timed, and the most between two timings.
inline constexpr std::uint32_t gpu_first_timing = 8;
inline constexpr std::uint32_t gpu_rarest_timing = 512;
/// A stream has stopped moving if its oldest event has been pending for so long.
inline constexpr double gpu_stall_ns = 300e3;
/// After one to two of these in a body, another thread ends the operations that are complete.
inline constexpr auto gpu_relief_period = 1ms;
/// That thread stops looking after so many periods without a body.
inline constexpr int gpu_relief_patience = 20;
/// A GPU's worker that has more to issue looks at its events after so many operations.
inline constexpr std::size_t gpu_ops_per_poll = 32;
/// The longest that it sleeps between two looks.
inline constexpr auto gpu_longest_pause = 250us;

/// What the seeded executor makes of the default `max_pending_ops`. More reverse pairs that lie further apart.
inline constexpr std::size_t seeded_pending_ops = 65536;
/// The most pushes and starts that it holds a ready operation back for, in case the program polls for its effect.
inline constexpr std::size_t seeded_longest_hold = 4 * seeded_pending_ops;

}  // namespace rwflow::detail::tuning
