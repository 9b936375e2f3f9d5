// Takes notes on the engine's threads, and has a thread of its own turn them into the trace.
//
// Note [The cost of a trace]
// A push and a body together take three tick counts and about 64 bytes of notes, with no atomic step and no lock of
// their own: each worker has a queue, and the pushers' is guarded by the graph's lock. All that is rare shares one
// more. Dependencies, ready times and the encoding are left to the writer. A queue that is full makes its thread wait
// for the writer, so memory is bounded and nothing is dropped.
#pragma once

#include <condition_variable>
#include <initializer_list>
#include <map>
#include <mutex>

#include "engine/base/clocks.hpp"
#include "engine/extension.hpp"
#include "engine/observe/destination.hpp"
#include "engine/observe/device_timer.hpp"
#include "engine/observe/notes.hpp"
#include "engine/observe/writer.hpp"

namespace rwflow::detail::trace {

inline bool ends_later(const Operation& operation) noexcept {
    return operation.has(has_extras) && (operation.body->async || operation.gpu() != nullptr);
}

class Tracer {
public:
    /// @throws std::invalid_argument  if the file cannot be written.
    Tracer(Core& core, const Destination& destination);

    /// Under the graph's lock, and so they never wait. `pushed` returns whether to call `let_writer_catch_up`.
    bool pushed(const Operation& operation, const Operation* pusher) noexcept;
    void placed(const Variable& variable) noexcept;
    void displaced(const Variable& variable) noexcept;
    void let_writer_catch_up() noexcept;

    void note_body(Note kind, std::uint64_t seq, Runner& runner) noexcept {
        NoteQueue* queue = runner.notes;
        if (queue == nullptr || queue->used + 2 > NoteChunk::usual_words) [[unlikely]] {
            note_body_slowly(kind, seq, runner);
            return;
        }
        std::uint64_t* words = &queue->last->words[queue->used];
        words[0] = NoteView::body_head(kind, seq);
        words[1] = clock_.now();
        commit(*queue, 2);
    }
    /// `runner` is for a thread of the engine that is in no body.
    void note(Note kind, std::initializer_list<std::uint64_t> words, std::string_view text = {},
              Runner* runner = nullptr) noexcept;

    /// Returns once the writer has read the times of the threads.
    void note_thread_times() noexcept;
    /// Writes the rest. Later notes are ignored.
    void finish() noexcept;
    void leave_to_parent() noexcept { writer_.close(); }

    DeviceTimer devices;

private:
    /// A name and a source line that the writer has been told of.
    struct Site {
        const char* file = nullptr;  // Null if it is in `copied_file`.
        int line = -1;
        std::uint32_t id = 0;
        std::string name;
        std::string copied_file;
    };

    static void commit(NoteQueue& queue, std::size_t words) noexcept {
        queue.used += words;
        queue.last->used.store(queue.used, std::memory_order_release);
    }
    std::uint64_t* reserve(NoteQueue& queue, std::size_t words) noexcept;
    void wait_for_room(std::unique_lock<std::mutex>& lock, const NoteQueue& queue) noexcept;
    bool add_chunk(NoteQueue& queue, std::size_t words) noexcept;
    void add(NoteQueue& queue, Note kind, std::span<const std::uint64_t> words, std::string_view text = {},
             std::string_view more_text = {}) noexcept;
    void sign(NoteQueue& queue, std::uint64_t thread) noexcept;
    template <class Add>
    void with_queue(Runner* runner, Add&& add_to) noexcept;
    [[nodiscard]] std::uint64_t thread_key(const Runner* runner) const noexcept;
    void note_body_slowly(Note kind, std::uint64_t seq, Runner& runner) noexcept;
    std::uint32_t site_of(const Operation& operation) noexcept;
    void note_extras(const Operation& operation, const Operation* pusher) noexcept;
    void note_regions(std::span<const Use> uses) noexcept;

    void write_in_rounds() noexcept;
    void recycle(NoteQueue& queue) noexcept;

    Core& core_;
    const os::TickClock clock_;
    const bool has_workers_;
    const int process_;

    NoteQueue pushes_;  // With the four below, guarded by the graph's lock.
    std::vector<Site> sites_;
    const Site* last_site_used_ = sites_.data();
    std::uint32_t last_site_ = 0;
    bool crowded_ = false;

    NoteQueue shared_;
    std::mutex shared_mutex_;  // Before `mutex_`.

    std::mutex mutex_;  // Guards all below but the writer, and the queues' `chunks`.
    std::condition_variable has_work_;
    std::condition_variable has_room_;
    std::map<int, NoteQueue> of_workers_;
    std::vector<std::unique_ptr<NoteChunk>> spare_chunks_;
    Clock::duration stalled_{};
    bool urgent_ = false;
    bool wants_times_ = false;
    bool finishing_ = false;
    bool out_of_memory_ = false;
    bool stopped_ = false;  // The writer takes no more notes.

    alignas(2 * cache_line_bytes) Writer writer_;
    std::mutex join_mutex_;
    os::Thread thread_;
};

}  // namespace rwflow::detail::trace
