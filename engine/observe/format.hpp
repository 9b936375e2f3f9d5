// The numbers of the trace format, for its writer and its readers. docs/reference/tracing.md says what they mean.
#pragma once

#include <cstdint>
#include <string_view>

#include "engine/base/trace_events.hpp"

namespace rwflow::detail::trace {

inline constexpr std::uint64_t format_version = 2;
/// That of the extension, which stands near the start of every trace.
inline constexpr std::string_view schema_name = "rwflow.proto";

/// Field numbers of Perfetto's messages.
namespace proto {

inline constexpr unsigned trace_packet = 1;

namespace packet {
enum : std::uint8_t {
    timestamp = 8,
    sequence_id = 10,
    track_event = 11,
    interned_data = 12,
    sequence_flags = 13,
    track_descriptor = 60,
    extension_descriptor = 72,
};
inline constexpr unsigned state_cleared = 1;
inline constexpr unsigned needs_state = 2;
}  // namespace packet

namespace event {
enum : std::uint16_t {
    legacy_event = 6,
    type = 9,
    name_iid = 10,
    track_uuid = 11,
    name = 23,
    counter_value = 30,
    source_location_iid = 34,
    flow_ids = 36,  // These two have Perfetto's older, shorter encoding.
    terminating_flow_ids = 42,
    rwflow = 7700,  // Our extension: see `field`.
};
enum Type : std::uint8_t { slice_begin = 1, slice_end = 2, instant = 3, counter = 4 };
}  // namespace event

namespace legacy {
enum : std::uint8_t { phase = 2, unscoped_id = 6, bind_to_enclosing = 12 };
}  // namespace legacy

namespace interned {
enum : std::uint8_t { event_names = 2, source_locations = 4 };
enum : std::uint8_t { iid = 1, text = 2, line = 4 };  // Of both. `text` is the name, or the file.
}  // namespace interned

namespace track {
enum : std::uint8_t { uuid = 1, name = 2, process = 3, parent_uuid = 5, counter = 8, merging = 15 };
inline constexpr unsigned merges_with_none = 2;
enum : std::uint8_t { process_id = 1, process_name = 6 };
inline constexpr unsigned counter_unit = 3;
inline constexpr unsigned unit_bytes = 3;
}  // namespace track

}  // namespace proto

/// The fields of the extension. One that is absent is 0, or empty.
namespace field {
enum : std::uint8_t {
    kind = 1,
    id = 2,
    since_push_ns = 3,
    since_ready_ns = 4,
    accesses = 5,
    pusher = 6,
    parent = 7,
    device = 8,
    resources = 9,
    ends_later = 10,
    since_held_ns = 11,
    held_by = 12,
    resource = 13,
    variable = 14,
    text = 15,
    size_bytes = 16,
    source = 17,
    units = 18,
    role = 19,
    index = 20,
    cpu_ns = 21,
    queued_ns = 22,
    stalled_ns = 23,
    version = 24,
    workers = 25,
    schedule = 26,
    granted_cpus = 27,
    quota_millicpus = 28,
    machine_cpus = 29,
    process = 30,
    wall_clock_ns = 31,
    rank = 32,
    max_pending_ops = 33,
    lane = 34,
    regions = 35,
    addresses = 36,
    state = 37,
    blocking_threads = 38,
    interpreter = 39,
};
}  // namespace field

enum class Role : std::uint8_t { engine, worker, spare, host, stream, pending, live_bytes, budget_bytes, pool_bytes };

/// A thread has a CPU or waits for one; or it sleeps on Python's GIL, on another lock, for a disk, or for anything
/// else.
enum class ThreadState : std::uint8_t { running, interpreter, lock, disk, asleep };

}  // namespace rwflow::detail::trace
