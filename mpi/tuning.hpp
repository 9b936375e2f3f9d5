// The constants of the MPI library that trade one cost for another.
#pragma once

#include <chrono>
#include <cstddef>

namespace rwflow::detail::net::tuning {

using std::chrono::microseconds;
using std::chrono::milliseconds;

/// Records travel in packets of this size, which Open MPI sends over shared memory without asking the receiver.
inline constexpr std::size_t packet_bytes = 4000;
inline constexpr int packets_in_flight = 32;  // To each rank.

/// Up to this size, data goes with its record: two more copies, but no round trip.
inline constexpr std::size_t inline_bytes = 16 << 10;
/// The most such data that a rank keeps for another before its receives take it.
inline constexpr std::size_t credit_bytes = 4 << 20;
/// Large receives at once. Each poll looks at all of them.
inline constexpr int pulls_in_flight = 64;
/// MPI counts in `int`.
inline constexpr std::size_t chunk_bytes = std::size_t{1} << 30;
/// An all-reduce takes one round, not two, if the buffers of all ranks together are no larger.
inline constexpr std::size_t one_round_bytes = 64 << 10;

/// A rank whose own sends are unanswered takes this much in before its receives start, or as much as it offers.
inline constexpr std::size_t early_bytes = 16 << 20;
/// It first gives the receive this long, and a part of the time that the copy would take.
inline constexpr microseconds early_patience{30};
inline constexpr microseconds busy_early_patience{5000};  // While all workers are busy.
inline constexpr std::size_t early_bytes_per_nanosecond = 32;
/// After so long without a record, a rank asks those that it waits for whether they stand still too.
inline constexpr milliseconds standstill_time{20};
inline constexpr milliseconds longest_probe_pause{250};
/// Surveys of the engine for those probes start this many times their length apart.
inline constexpr int survey_spacing = 20;
/// A cycle is reported only after this long, since the audit explains a divergence better.
inline constexpr milliseconds cycle_patience{500};
/// In a wait outside the communicator, so long is left for a second thread to make its first call.
inline constexpr milliseconds lone_patience{5000};

/// The list of calls goes to the next rank when it is this long, at each wait, and this often while a message is due.
inline constexpr std::size_t batch_bytes = 64 << 10;
inline constexpr milliseconds audit_period{50};
/// How long a message from a rank that has diverged is held, for the lists to show where.
inline constexpr milliseconds mismatch_patience{5000};

/// While a worker is idle, the progress thread polls without pause for this long after the last event.
inline constexpr microseconds spin_time{300};
/// Then it sleeps between polls, for a part of the time since that event.
inline constexpr int quiet_divisor = 32;
inline constexpr microseconds idle_pause{20};
inline constexpr microseconds longest_pause{4000};
/// While all workers are busy each poll interrupts one, so it sleeps for at least a part of the time since one was
/// idle. A fixed 500 µs made the Cholesky 3% slower than 2 ms.
inline constexpr int busy_divisor = 8;
inline constexpr microseconds busy_pause{400};
inline constexpr microseconds longest_busy_pause{2000};
/// A poll that takes longer has moved a part of a large message, and is repeated at once.
inline constexpr microseconds working_poll{15};

}  // namespace rwflow::detail::net::tuning
