#include "engine/observe/history.hpp"

#include <algorithm>
#include <rwflow/var.hpp>
#include <utility>

namespace rwflow::detail::trace {
namespace {

// Each of a run of readers follows each of the commutes before it. Only the first gets all those arrows.
constexpr std::size_t max_repeated_arrows = 8;

constexpr bool is_shared(std::uint64_t mode) noexcept {
    return static_cast<AccessMode>(mode) == AccessMode::read || static_cast<AccessMode>(mode) == AccessMode::commute;
}

}  // namespace

[[gnu::noinline]] Traced* History::find_old(std::uint64_t seq) noexcept {
    const auto found = old_.find(seq);
    return found != old_.end() ? &found->second : nullptr;
}

[[gnu::noinline]] void History::keep(Traced& operation) { old_.emplace(operation.seq, std::move(operation)); }

[[gnu::noinline]] History::Runs& History::look_up(std::uint64_t variable) {
    Runs& runs = variables_[variable];
    runs.variable = variable;
    return runs;
}

inline History::Runs& History::runs_of(std::uint64_t variable) {
    Runs*& known = known_variables_[variable % cached_variables];
    if (known == nullptr || known->variable != variable) [[unlikely]] {
        known = &look_up(variable);
    }
    return *known;
}

[[gnu::noinline]] void Traced::add_further_word(std::uint64_t word) {
    std::vector<std::uint64_t>& all = make_rare().words;
    if (all.empty()) {
        all.assign(few_words.begin(), few_words.end());
    }
    all.push_back(word);
    ++word_count;
}

[[gnu::always_inline]] inline void History::follow(Traced& added, std::uint64_t before) {
    Traced* earlier = before != 0 ? find(before) : nullptr;
    const auto mark = static_cast<std::uint32_t>(added.seq) | 1U << 31;
    if (earlier != nullptr && std::exchange(earlier->mark, mark) != mark) {
        const bool late = earlier->track != 0 || earlier->successors == Arrow::late;
        added.add_word((added.seq - before) << 24 | (late ? Arrow::late : earlier->successors++));
        ++earlier->references;
    }
}

Traced& History::add(std::uint64_t seq, std::span<const std::uint64_t> accesses) {
    Traced& added = recent_[seq % window];
    prefetch(seq + 16);
    if (added.references != 0) [[unlikely]] {
        keep(added);
    }
    added.seq = seq;
    added.end_ns = 0;
    added.track = added.successors = added.mark = added.word_count = 0;
    added.references = 1;
    added.access_count = static_cast<std::uint32_t>(accesses.size());
    added.rare.reset();
    added_ += 1 + accesses.size();

    for (const std::uint64_t access : accesses) {
        added.add_word(access);
    }
    for (const std::uint64_t access : accesses) {
        Runs& runs = runs_of(access >> 2);
        const std::uint64_t mode = access & 3;
        const bool joins = is_shared(mode) && mode == runs.mode;
        const Run& before = joins ? runs.previous : runs.current;
        follow(added, before.first);
        const std::span<const std::uint64_t> rest = before.rest;
        for (const std::uint64_t each : joins ? rest.last(std::min(rest.size(), max_repeated_arrows)) : rest) {
            follow(added, each);
        }
        if (joins) {
            runs.current.rest.push_back(seq);
            continue;
        }
        if (is_shared(mode)) {
            runs.previous.first = runs.current.first;
            runs.previous.rest.swap(runs.current.rest);
        }
        runs.current.first = seq;
        runs.current.rest.clear();
        runs.mode = mode;
    }
    return added;
}

void History::cut(std::uint64_t whole, std::uint64_t part) {
    Runs& runs = runs_of(whole);
    runs.mode = static_cast<std::uint64_t>(AccessMode::write);
    runs_of(part).current = runs.current;
    added_ += 1 + runs.current.rest.size();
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
        bool needed = false;
        for (Run* run : {&runs.current, &runs.previous}) {
            std::erase_if(run->rest, [&](std::uint64_t seq) { return find(seq) == nullptr; });
            if (run->rest.capacity() > 4 * run->rest.size() + 64) {
                run->rest.shrink_to_fit();
            }
            needed |= !run->rest.empty() || (run->first != 0 && find(run->first) != nullptr);
            kept_ += run->rest.size();
        }
        kept_ += needed ? 1 : 0;
        each = needed ? std::next(each) : variables_.erase(each);
    }
    std::ranges::fill(known_variables_, nullptr);
}

}  // namespace rwflow::detail::trace
