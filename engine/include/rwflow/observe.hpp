// What a host program can watch: counters to poll, and hooks for its own profiler.
//
//     rwflow::Engine engine{rwflow::Options{
//         .on_operation_start = [](const rwflow::OperationInfo& each) { begin_zone(each.name); },
//         .on_operation_stop = [](const rwflow::OperationInfo&) { end_zone(); }}};
//     std::uint64_t backlog = engine.counters().pending;
#pragma once

#include <cstdint>
#include <rwflow/device.hpp>
#include <rwflow/errors.hpp>
#include <string_view>

namespace rwflow {

/// Totals since the engine started. Fields are only ever appended.
struct Counters {
    /// Operations that were pushed, those of them that have ended in any way, and the rest.
    std::uint64_t pushed = 0;
    std::uint64_t ended = 0;
    std::uint64_t pending = 0;
    /// Of those that have ended: with an error of their own, and for the error of another (rule 6).
    std::uint64_t failed = 0;
    std::uint64_t skipped = 0;
    /// How long pushers have waited for being too far ahead (rule 13), summed over threads.
    double throttled_seconds = 0;
};

/// An operation, as a profiler's hook sees it. Its text is valid only during the call.
struct OperationInfo {
    /// As in a trace. It grows in push order, with gaps.
    std::uint64_t id = 0;
    /// From its push. The name may be empty.
    std::string_view name{};
    SourceLocation location{};
    Device device{};
    /// As `Context::worker`.
    int worker = 0;
};

}  // namespace rwflow
