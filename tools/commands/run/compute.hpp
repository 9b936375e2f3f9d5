// Imitates the work of a recorded task.
#pragma once

namespace rwflow::workloads {

/// Does arithmetic until the calling thread has had `seconds` of CPU time. Time for which it is preempted
/// does not count, so more workers than cores do not look like a speed-up.
void compute_for(double seconds) noexcept;

}  // namespace rwflow::workloads
