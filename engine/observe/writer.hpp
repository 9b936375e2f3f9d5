// Turns notes into the events of a trace. One thread calls it, in rounds.
//
// A round takes the notes from before it started. It reads the pushes first, so that an operation's slice can carry
// the arrows to its successors; then the ends of operations, since a successor's ready time needs those of all
// threads; and then it writes each thread's events.
#pragma once

#include <map>
#include <unordered_map>

#include "engine/base/clocks.hpp"
#include "engine/observe/device_timer.hpp"
#include "engine/observe/history.hpp"
#include "engine/observe/notes.hpp"
#include "engine/observe/trace_file.hpp"

namespace rwflow::detail::trace {

/// Its members throw `std::system_error` if the file cannot be written.
class Writer {
public:
    /// Writes the header.
    Writer(const Core& core, const Destination& destination, const os::TickClock& clock);

    [[nodiscard]] const std::string& path() const noexcept { return file_.path(); }

    void start_round() noexcept;
    void write_round(NoteQueue& pushes, std::span<NoteQueue* const> others, const std::vector<StreamWork>& on_devices,
                     bool last);
    /// For queues that each belong to one thread at a time.
    void write_thread_states(std::span<NoteQueue* const> queues);
    void write_thread_times();
    void write_footer(Clock::duration stalled);
    void flush() { file_.flush(); }
    void close() noexcept { file_.close(); }

private:
    struct Reading {
        std::uint64_t ticks = 0;
        Clock::time_point time;
    };

    [[nodiscard]] Reading read_clocks() const noexcept;
    [[nodiscard]] std::int64_t time_of(std::uint64_t ticks) const noexcept;
    [[nodiscard]] std::int64_t time_of(Clock::time_point time) const noexcept;
    Place place_on(std::uint32_t track, std::int64_t time_ns) noexcept;
    std::uint32_t add_track(Role role, const std::string& name, std::uint64_t index = 0, std::uint64_t device = 0);
    std::uint32_t track_of(std::uint64_t thread);

    void read_pushes(NoteQueue& queue);
    void read_rare_push(NoteQueue& queue, NoteView note);
    void read_ends(NoteQueue& queue, bool last);
    void read_rare_end(NoteView note);
    void write_late_arrows(const Traced& operation);
    void write_events(NoteQueue& queue);
    void write_start(std::uint32_t track, NoteView note);
    void write_rare(NoteQueue& queue, NoteView note);
    void write_span(Place place, Event kind, std::uint64_t subject);
    void write_copy(Place place, const Copy& copy);
    void write_pending(const Traced& operation);
    void write_pool(NoteView note);
    void write_device_work(const StreamWork& work);

    const os::TickClock& clock_;
    const int workers_;
    TraceFile file_;
    History history_;
    NearbyNumbers ids_;

    // Ticks become nanoseconds along a line, whose slope each round corrects.
    Reading origin_;
    Reading round_;
    std::uint64_t base_ticks_ = 0;
    std::int64_t base_ns_ = 0;
    double ns_per_tick_ = 0;

    std::uint64_t last_push_ = 0;
    std::size_t next_look_ = 0;
    std::vector<std::uint64_t> extras_;  // These two are for the next push.
    std::vector<std::uint64_t> regions_;
    std::vector<std::int64_t> last_times_;  // By track.
    std::unordered_map<std::uint64_t, std::uint32_t> threads_;
    std::map<int, std::uint32_t> worker_tracks_;
    std::vector<std::uint32_t> pending_tracks_;
    std::map<std::pair<int, int>, std::uint32_t> streams_;
    std::map<std::pair<std::uint64_t, std::uint64_t>, std::array<std::uint32_t, 3>> pools_;
};

}  // namespace rwflow::detail::trace
