#include "engine/trace/history.hpp"

#include <algorithm>
#include <rwflow/var.hpp>
#include <utility>

#include "engine/support/cpu.hpp"

namespace rwflow::detail::trace {
namespace {

// Each of a run of readers follows each of the commutes before it. Only the first gets all those arrows.
constexpr std::size_t max_repeated_arrows = 8;

constexpr bool is_shared(std::uint64_t mode) noexcept {
    return static_cast<AccessMode>(mode) == AccessMode::read || static_cast<AccessMode>(mode) == AccessMode::commute;
}

}  // namespace

Traced* History::find_old(std::uint64_t seq) noexcept {
    const auto found = old_.find(seq);
    return found != old_.end() ? &found->second : nullptr;
}

inline History::Runs& History::runs_of(std::uint64_t variable) {
    Runs*& known = known_variables_[variable % 4096];
    if (known == nullptr || known->variable != variable) [[unlikely]] {
        known = &variables_[variable];
        known->variable = variable;
    }
    return *known;
}

Traced& History::add(std::uint64_t seq, std::span<const std::uint64_t> accesses) {
    Traced& added = recent_[seq % window];
    prefetch_to_write(&recent_[(seq + 8) % window]);
    prefetch_to_write(&recent_[(seq + 8) % window].parent);
    if (added.references != 0) [[unlikely]] {
        old_.emplace(added.seq, std::move(added));
    }
    added.seq = seq;
    added.stop_ns = added.end_ns = 0;
    added.track = added.successors = added.mark = 0;
    added.references = 1;
    added.parent = 0;
    added.rare.reset();
    added.device = 0;
    added.ends_later = added.blocking = false;
    added_ += 1 + accesses.size();

    arrows_.clear();
    for (const std::uint64_t access : accesses) {
        Runs& runs = runs_of(access >> 2);
        const std::uint64_t mode = access & 3;
        const bool joins = mode == runs.mode && is_shared(mode);
        if (!joins) {
            runs.previous.swap(runs.current);
            runs.current.clear();
            runs.mode = mode;
        }
        runs.current.push_back(seq);
        const std::span<const std::uint64_t> previous = runs.previous;
        for (const std::uint64_t before :
             joins ? previous.last(std::min(previous.size(), max_repeated_arrows)) : previous) {
            Traced* earlier = find(before);
            const auto mark = static_cast<std::uint32_t>(seq) | 1U << 31;
            if (earlier != nullptr && std::exchange(earlier->mark, mark) != mark) {
                const bool late = earlier->track != 0 || earlier->successors == Arrow::late;
                arrows_.push_back((seq - before) << 24 | (late ? Arrow::late : earlier->successors++));
                ++earlier->references;
            }
        }
    }
    added.access_count = static_cast<std::uint32_t>(accesses.size());
    added.arrow_count = static_cast<std::uint32_t>(arrows_.size());
    std::uint64_t* words = added.few_words.data();
    if (accesses.size() + arrows_.size() > added.few_words.size()) [[unlikely]] {
        added.make_rare().words.resize(accesses.size() + arrows_.size());
        words = added.rare->words.data();
    }
    for (const std::uint64_t access : accesses) {
        *words++ = access;
    }
    for (const std::uint64_t arrow : arrows_) {
        *words++ = arrow;
    }
    return added;
}

void History::cut(std::uint64_t whole, std::uint64_t part) {
    Runs& runs = runs_of(whole);
    runs.mode = static_cast<std::uint64_t>(AccessMode::write);
    runs_of(part).current = runs.current;
    added_ += 1 + runs.current.size();
}

// It looks at all that it keeps, so it waits until as much has been added.
void History::tidy() {
    if (added_ < std::max(8 * window, kept_)) {
        return;
    }
    std::erase_if(old_, [](const auto& each) { return each.second.references == 0; });
    added_ = 0;
    kept_ = old_.size();
    for (auto each = variables_.begin(); each != variables_.end();) {
        Runs& runs = each->second;
        for (std::vector<std::uint64_t>* run : {&runs.current, &runs.previous}) {
            std::erase_if(*run, [&](std::uint64_t seq) { return find(seq) == nullptr; });
            if (run->capacity() > 4 * run->size() + 64) {
                run->shrink_to_fit();
            }
            kept_ += run->size();
        }
        each = runs.current.empty() && runs.previous.empty() ? variables_.erase(each) : std::next(each);
    }
    std::ranges::fill(known_variables_, nullptr);
}

}  // namespace rwflow::detail::trace
