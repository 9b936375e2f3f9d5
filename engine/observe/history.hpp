// The writer's memory of recent operations, and the dependencies among them, which it derives from their accesses.
// Unlike the engine's graph, it also has those on operations that had ended by the push.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/base/cpu.hpp"
#include "engine/extension.hpp"
#include "engine/observe/format.hpp"

namespace rwflow::detail::trace {

/// An edge, as its successor keeps it.
struct Arrow {
    static constexpr std::uint32_t late = 0xffffff;

    /// Perfetto's id, for the predecessor's successor of that `ordinal`. Its trace processor numbers the `late` ones
    /// from 0, in the same space, so these must stay clear of that.
    static constexpr std::uint64_t flow(std::uint64_t seq, std::uint64_t ordinal) noexcept {
        return (ordinal + 1) << 28 | (seq & ((1U << 28) - 1));
    }
    static Arrow of(std::uint64_t word) noexcept { return {word >> 24, static_cast<std::uint32_t>(word & 0xffffff)}; }

    std::uint64_t distance;  // In `seq`.
    std::uint32_t ordinal;   // `late` if the predecessor's slice was written before the push was seen.
};

struct alignas(64) Traced {
    struct Rare {
        std::vector<std::uint64_t> words;    // If `few_words` is too short.
        std::vector<std::uint64_t> regions;  // As in `Note::regions`.
        std::int64_t stop_ns = 0;
        std::uint64_t parent = 0;
        std::uint64_t device = 0;
        bool ends_later = false;
        bool blocking = false;
        std::array<std::uint64_t, 4> resources{};
        Hold held_by = Hold::none;
        std::uint64_t resource = 0;
        std::int64_t held_ns = 0;
    };

    /// Its accesses, and then its arrows.
    [[nodiscard]] const std::uint64_t* words() const noexcept {
        return word_count <= few_words.size() ? few_words.data() : rare->words.data();
    }
    void add_word(std::uint64_t word) {
        if (word_count < few_words.size()) [[likely]] {
            few_words[word_count++] = word;
        } else {
            add_further_word(word);
        }
    }
    void add_further_word(std::uint64_t word);
    Rare& make_rare() {
        rare = rare != nullptr ? std::move(rare) : std::make_unique<Rare>();
        return *rare;
    }

    std::uint64_t seq = 0;
    std::int64_t start_ns = 0;  // Until it starts, that of its push.
    std::int64_t end_ns = 0;
    std::uint32_t track = 0;  // 0 until its slice is written.
    std::uint32_t successors = 0;
    std::uint32_t references = 0;  // Its own notes that are still to come, and successors that have not started.
    std::uint32_t mark = 0;
    std::uint32_t site = 0;
    std::uint32_t pusher = 0;
    std::uint32_t access_count = 0;
    std::uint32_t word_count = 0;
    std::unique_ptr<Rare> rare;
    std::array<std::uint64_t, 8> few_words{};
};

class History {
public:
    /// An operation that is needed no more is forgotten after so many pushes, and gets no further arrows.
    static constexpr std::size_t window = 32768;

    History();

    /// Returns it with its accesses and arrows, and one reference.
    Traced& add(std::uint64_t seq, std::span<const std::uint64_t> accesses);
    /// The same, for an operation that names parts.
    Traced& add(std::uint64_t seq, std::span<const std::uint64_t> accesses, std::vector<std::uint64_t> regions);
    /// The variable stands for memory of the user's, until it is displaced.
    void place(std::uint64_t variable, const Region& addresses);
    void displace(std::uint64_t variable) { precedence_.drop(variable); }
    Traced* find(std::uint64_t seq) noexcept {
        Traced& slot = recent_[seq % window];
        return slot.seq == seq ? &slot : find_old(seq);
    }
    void prefetch(std::uint64_t seq) const noexcept {
        prefetch_to_write(&recent_[seq % window]);
        prefetch_to_write(&recent_[seq % window].few_words);
    }
    /// For a `BodyId`, which may be that of a step just before the operation.
    Traced* find_body(std::uint64_t id, std::uint64_t last_seq) noexcept {
        Traced* found = find(id);
        while (found == nullptr && id < last_seq)
            [[unlikely]] { found = find(++id); }
        return found;
    }
    /// Frees what is not needed, now and then. No pointer to an operation outlasts this.
    void tidy();

private:
    Traced& start(std::uint64_t seq, std::span<const std::uint64_t> accesses);
    void add_access(Traced& added, std::uint64_t access, const Region* region);
    void follow(Traced& added, std::uint64_t before);
    Traced* find_old(std::uint64_t seq) noexcept;
    void keep(Traced& operation);

    std::vector<Traced> recent_;
    std::unordered_map<std::uint64_t, Traced> old_;
    Precedence<std::uint64_t> precedence_;
    std::size_t added_ = 0;  // Since `tidy` last did anything.
    std::size_t kept_ = 0;
};

}  // namespace rwflow::detail::trace
