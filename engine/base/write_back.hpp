// What the engine knows of writing buffers' changes to their files.
#pragma once

#include "engine/base/fork.hpp"
#include "engine/base/log.hpp"

namespace rwflow::detail {

/// The name of the operations that do it. Whether one is pushed depends on what has been evicted, so injected faults
/// neither hit nor count them.
inline constexpr const char* write_back_name = "write back";

/// A fork participant that may hold changes which must not end with an engine or the process.
class ChangeKeeper : public os::ForkParticipant {
public:
    /// Writes the changes on the calling thread, and logs failures.
    using WriteBack = std::function<void(const Log&)>;
    /// As `task_at_exit`. The result is empty for another engine.
    [[nodiscard]] virtual WriteBack write_back_for(const Core& engine) = 0;
};

/// For an engine that has drained, or has given up on that.
void write_back_all(const Core& engine, const Log& log);

}  // namespace rwflow::detail
