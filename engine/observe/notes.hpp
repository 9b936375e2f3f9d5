// What the engine's threads hand to the trace's writer: notes of a few words, in queues of chunks.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/cpu.hpp"

namespace rwflow::detail::trace {

/// A note is a head, a tick count, and the words that are listed here. A text is its length, and then its bytes.
enum class Note : std::uint8_t {
    start,  // These two have the operation in their head, and no more words.
    stop,
    thread,  // Its key. The notes after this one are that thread's.
    // In the pushers' queue.
    site,       // Its id, line, name, file.
    extras,     // For the next push: parent, device, whether it ends later (1) and blocks (2), resources.
    regions,    // For the next push: of each access to a part, its index and its region. The tick count is 0.
    push,       // The operation, then its accesses. The head has the site.
    placed,     // A variable on memory of the user's, and its region.
    displaced,  // Such a variable, which has been dropped.
    // In any other.
    variable,    // Its id, name.
    resource,    // Its id, units, name.
    held,        // The operation, `Hold`, resource.
    end,         // The operation.
    failed,      // The operation, why.
    skipped,     // The same.
    begin_span,  // `Event`, subject.
    begin_copy,  // Bytes, source, target, buffer.
    end_span,
    pool,     // As `PoolLevel`.
    awaits,   // The operation, variable, step.
    resumed,  // The operation, step.
    suspended,
    buffer,   // Its variable, bytes, source.
    dropped,  // The variable of a buffer.
};

/// A worker of the threaded executor is known by its index. Any other thread has the system's number.
struct ThreadKey {
    static constexpr std::uint64_t of_worker(int index, int thread_id) noexcept {
        return static_cast<std::uint64_t>(index + 1) << 32 | static_cast<std::uint32_t>(thread_id);
    }
    static constexpr int worker(std::uint64_t key) noexcept { return static_cast<int>(key >> 32) - 1; }
    static constexpr int thread_id(std::uint64_t key) noexcept { return static_cast<int>(key & UINT32_MAX); }
};

class NoteView {
public:
    static constexpr std::size_t max_words = (std::size_t{1} << 24) - 1;

    static constexpr std::uint64_t head(Note kind, std::size_t words, std::uint32_t site = 0) noexcept {
        return static_cast<std::uint64_t>(kind) | words << 8 | std::uint64_t{site} << 32;
    }
    static constexpr std::uint64_t body_head(Note kind, std::uint64_t seq) noexcept {
        return static_cast<std::uint64_t>(kind) | seq << 8;
    }
    static constexpr std::size_t words_for(std::string_view text) noexcept { return 1 + (text.size() + 7) / 8; }
    static std::uint64_t* put(std::uint64_t* at, std::string_view text) noexcept {
        *at = text.size();
        text.copy(reinterpret_cast<char*>(at + 1), text.size());
        return at + words_for(text);
    }

    explicit NoteView(const std::uint64_t* first) noexcept : words_{first} {}

    [[nodiscard]] Note kind() const noexcept { return static_cast<Note>(words_[0] & 0xff); }
    [[nodiscard]] std::size_t size() const noexcept { return kind() <= Note::stop ? 2 : words_[0] >> 8 & max_words; }
    [[nodiscard]] std::uint64_t seq() const noexcept { return words_[0] >> 8; }
    [[nodiscard]] std::uint32_t site() const noexcept { return static_cast<std::uint32_t>(words_[0] >> 32); }
    [[nodiscard]] std::uint64_t ticks() const noexcept { return words_[1]; }
    std::uint64_t operator[](std::size_t index) const noexcept { return words_[2 + index]; }
    [[nodiscard]] std::span<const std::uint64_t> from(std::size_t index) const noexcept {
        return {words_ + 2 + index, words_ + size()};
    }
    [[nodiscard]] std::string_view text(std::size_t index) const noexcept {
        return {reinterpret_cast<const char*>(words_ + 3 + index), words_[2 + index]};
    }

private:
    const std::uint64_t* words_;
};

struct NoteChunk {
    static constexpr std::size_t usual_words = 4096;

    explicit NoteChunk(std::size_t size) : words(size) {}

    // Release and acquire show the writer the words below `used`. Once there is a `next`, that grows no more.
    std::atomic<std::size_t> used{0};
    std::atomic<NoteChunk*> next{nullptr};
    std::vector<std::uint64_t> words;
};

/// One thread at a time adds notes, and the writer takes them.
struct alignas(2 * cache_line_bytes) NoteQueue {
    /// A place in the queue.
    struct Cursor {
        NoteChunk* chunk = nullptr;
        std::size_t index = 0;
    };

    NoteQueue() : last{new NoteChunk{NoteChunk::usual_words}}, first{last} { taken.chunk = last; }
    NoteQueue(const NoteQueue&) = delete;
    NoteQueue& operator=(const NoteQueue&) = delete;
    ~NoteQueue() {
        while (first != nullptr) {
            delete std::exchange(first, first->next.load(std::memory_order_relaxed));
        }
    }

    /// Calls `visit(NoteView)` from `taken` on, until that returns false or there is no more. Returns where it stopped.
    /// `foresee` gets a hint for prefetching: what is likely to be the `seq` of a start or a stop a little further on.
    template <class Visit, class Foresee>
    Cursor read(Visit&& visit, Foresee&& foresee) const {
        constexpr std::size_t hint_words = 32;
        for (Cursor at = taken;;) {
            NoteChunk* next = at.chunk->next.load(std::memory_order_acquire);
            const std::uint64_t* words = at.chunk->words.data();
            for (const std::size_t used = at.chunk->used.load(std::memory_order_acquire); at.index < used;) {
                const NoteView note{words + at.index};
                if (at.index + hint_words < used) {
                    foresee(NoteView{words + at.index + hint_words}.seq());
                }
                if (!visit(note)) {
                    return at;
                }
                at.index += note.size();
            }
            if (next == nullptr) {
                return at;
            }
            at = {next, 0};
        }
    }

    template <class Visit>
    Cursor read(Visit&& visit) const {
        return read(visit, [](std::uint64_t) {});
    }

    // The adder's.
    NoteChunk* last;
    std::size_t used = 0;
    std::uint64_t thread = 0;  // The key of the last note's.

    // The writer's.
    alignas(2 * cache_line_bytes) NoteChunk* first;
    Cursor taken;
    std::size_t readable = 0;  // How many notes this round takes.
    std::uint32_t track = 0;
    int thread_id = 0;
    int open_bodies = 0;  // Among the notes that have been written.

    std::size_t chunks = 1;  // Guarded by the tracer's mutex.
};

}  // namespace rwflow::detail::trace
