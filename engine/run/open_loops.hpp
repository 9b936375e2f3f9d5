// The `parallel_for` calls that idle workers can join.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/base/spin_lock.hpp"
#include "engine/run/idle.hpp"
#include "engine/run/loop.hpp"

namespace rwflow::detail {

class alignas(2 * cache_line_bytes) OpenLoops {
public:
    struct Entry {
        Loop& loop;
        int leaders;  // See Note [Standing in].
        std::unique_ptr<LoopTeam> team;
        int helpers = 0;
        bool closed = false;
        Signal helpers_gone{};
    };

    OpenLoops(int workers, Idle& idle) : workers_{workers}, idle_{idle} {}

    void run(Loop& loop, int leaders);

    /// A loop that wants help, if there is one. It stays until it has been passed to `help`.
    Entry* reserve() noexcept;
    void help(Entry& entry, Runner& runner) noexcept;
    /// The look that a worker must take before it sleeps: see Note [Sleeping].
    [[nodiscard]] bool want_help() noexcept;

private:
    [[nodiscard]] Entry* find() const noexcept;
    void close(Entry& entry) noexcept;

    const int workers_;
    Idle& idle_;
    std::atomic<std::size_t> count_{0};  // Of `open_`: a hint.
    SpinLock lock_;                      // Guards all below, and the entries' `helpers` and `closed`.
    std::vector<Entry*> open_;
    std::vector<std::unique_ptr<LoopTeam>> unused_teams_;
};

}  // namespace rwflow::detail
