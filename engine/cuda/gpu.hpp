// One GPU: its streams, the events that order them, and what is in flight there.
//
// Note [Events on demand]
// Work on a stream is named by its position there, a `Mark`, which costs no call. An event is recorded only when
// somebody needs one: another stream, the host, or the worker before it pauses. It stands for all positions up
// to its own. Events are polled, because a callback never runs after a fault.
//
// Note [When our own calls fail]
// The calls that order work never report an error. If one fails, the host waits for the stream instead, which
// gives the same order. Only a stream that keeps failing loses the GPU; CUDA's codes are not trusted to tell,
// since a call that involves two GPUs may return the error of either.
#pragma once

#include <bitset>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <rwflow/detail/fwd.hpp>
#include <span>
#include <string>
#include <vector>

#include "engine/base/doorbell.hpp"
#include "engine/cuda/marks.hpp"
#include "engine/cuda/runtime.hpp"

namespace rwflow::detail {

/// Makes a GPU the calling thread's current one, and then puts the former one back.
class CurrentGpu {
public:
    explicit CurrentGpu(int index) noexcept;
    CurrentGpu(const CurrentGpu&) = delete;
    CurrentGpu& operator=(const CurrentGpu&) = delete;
    ~CurrentGpu();

    [[nodiscard]] int error() const noexcept { return error_; }

private:
    int former_ = -1;
    int error_ = cuda::success;
};

/// Who is told when a mark has settled: an operation, or else a callback.
struct Watch {
    Mark mark;
    Operation* operation = nullptr;
    std::function<void()> callback{};
};

/// An operation that was in flight when a GPU was lost.
struct Suspect {
    std::uint64_t seq = 0;
    std::string label;
};

/// Describes an operation that watches a mark, unless the operation is not on `gpu`. A GPU never looks into one itself.
using NameSuspect = std::optional<Suspect> (*)(const Operation& operation, const Gpu& gpu);

/// Any thread may call any member. Its lock is a leaf.
class Gpu {
public:
    /// @throws GpuError  if it cannot be used.
    Gpu(int index, int compute_streams, bool waits_for_each, NameSuspect name_suspect);
    Gpu(const Gpu&) = delete;
    Gpu& operator=(const Gpu&) = delete;
    ~Gpu();

    const GpuInfo info;
    /// Whether each operation and copy is complete before the next is issued.
    const bool synchronous;
    /// Rings when there is a new watch, or the GPU is lost.
    Doorbell doorbell;

    [[nodiscard]] GpuStream& copies_in() noexcept { return tracks_[0].stream; }
    [[nodiscard]] GpuStream& copies_out() noexcept { return tracks_[1].stream; }
    /// For copies out that follow work in flight, which those of results that are complete must not wait behind.
    [[nodiscard]] GpuStream& relays() noexcept { return tracks_[2].stream; }
    /// For `Lane::copy`. Its operations may wait for kernels, which the copies in must not.
    [[nodiscard]] GpuStream& copy_lane() noexcept { return tracks_[3].stream; }
    /// The compute stream with the least work in flight.
    [[nodiscard]] GpuStream& quietest_stream() noexcept;
    /// Whether the mark is on a compute stream here, and the caller is the first to ask to go on from it.
    [[nodiscard]] bool continue_from(Mark mark) noexcept;

    /// Orders what is next put on a stream of this GPU after the mark, which may be on any.
    void follow(GpuStream& stream, Mark mark) noexcept;
    /// The same for a stream that is not this GPU's, and a mark that is.
    void lead(Stream stream, Mark mark) noexcept;

    /// Marks the end of an operation's work on the stream, and watches that mark for it.
    Mark end_work(GpuStream& stream, Operation& operation, bool needs_event) noexcept;
    /// These return the mark of what they issue.
    /// @throws GpuError  if CUDA refuses.
    Mark copy(GpuStream& stream, const cuda::Copy& copy);
    Mark adopt(Event event);

    /// For a mark on this GPU. `take_settled` returns the watch once it has settled.
    void watch(Watch watch) noexcept;
    /// Records the events that watches still lack.
    void flush() noexcept;
    /// Asks how far the streams have come. Returns whether there is any watch.
    bool poll() noexcept;
    [[nodiscard]] std::optional<Watch> take_settled() noexcept;
    /// Returns once all that is marked on the stream has settled.
    void synchronize(GpuStream& stream) noexcept;

    /// For a call that has failed: finds out whether the GPU has gone with it, and returns the error to report.
    [[nodiscard]] GpuError diagnose(const std::string& what, int code);
    [[nodiscard]] bool lost() const noexcept { return tracks_[0].stream.lost.load(std::memory_order_acquire); }
    /// Once it is lost.
    [[nodiscard]] GpuError loss() const;
    /// Whether this process is a child of the one that opened it. Then it is lost, and no other member may be called.
    [[nodiscard]] bool inherited() const noexcept { return inherited_; }
    void recover_in_child() noexcept;

private:
    using Lock = std::unique_lock<std::mutex>;
    static constexpr std::size_t first_gate_stream = 4;
    static constexpr std::size_t first_compute_stream = 6;

    struct Recorded {
        std::uint64_t position;
        Event event;
    };
    struct Track {
        GpuStream stream;
        std::uint64_t issued = 0;
        std::uint64_t recorded = 0;
        std::deque<Recorded> events;
        std::deque<Watch> watches;            // By position.
        std::vector<std::uint64_t> followed;  // How far it has waited for each stream here.
        std::bitset<4096> continued;          // For the latest positions.
    };

    void destroy() noexcept;
    Mark end_copy(GpuStream& stream) noexcept;

    // These need the lock.
    Track& quietest(std::span<Track> tracks) noexcept;
    Mark advance(Track& track) noexcept;
    void record(Track& track) noexcept;
    std::uint64_t wait_for(Stream waiter, Mark mark) noexcept;
    void pass(Track& track, std::uint64_t position) noexcept;
    void wait_on_host(Track& track) noexcept;
    void conclude_wait(Track& track, std::uint64_t position, int code) noexcept;
    void lose(int code) noexcept;
    [[nodiscard]] std::string name_suspects() const;

    const NameSuspect name_suspect_;
    std::vector<Track> tracks_;
    bool inherited_ = false;

    std::mutex mutex_;  // Guards all below, and the tracks but for their `stream`.
    std::vector<Event> spare_events_;
    std::size_t turn_ = 0;
    // Constant once it is lost.
    std::string loss_message_;
    int loss_code_ = 0;
};

}  // namespace rwflow::detail
