#include "engine/observe/history.hpp"

#include <algorithm>
#include <rwflow/var.hpp>
#include <utility>

#include "engine/observe/region_words.hpp"

namespace rwflow::detail::trace {
namespace {

// No variable has this id.
constexpr std::uint64_t address_space = 0;
// A part takes about as much memory as so many accesses to whole variables.
constexpr std::size_t weight_of_part = 8;

constexpr std::uint32_t mark_of(std::uint64_t seq) noexcept { return static_cast<std::uint32_t>(seq) | 1U << 31; }

}  // namespace

// Each of a run of readers follows each of the commutes before it. Only the first gets all those arrows.
History::History()
    : recent_(window), precedence_{{.crowds = {{.kept = 8, .passes = 1, .is_later = std::greater<>{}}}}} {}

[[gnu::noinline]] Traced* History::find_old(std::uint64_t seq) noexcept {
    const auto found = old_.find(seq);
    return found != old_.end() ? &found->second : nullptr;
}

[[gnu::noinline]] void History::keep(Traced& operation) { old_.emplace(operation.seq, std::move(operation)); }

[[gnu::noinline]] void Traced::add_further_word(std::uint64_t word) {
    std::vector<std::uint64_t>& all = make_rare().words;
    if (all.empty()) {
        all.assign(few_words.begin(), few_words.end());
    }
    all.push_back(word);
    ++word_count;
}

[[gnu::always_inline]] inline void History::follow(Traced& added, std::uint64_t before) {
    Traced* earlier = find(before);
    const auto mark = mark_of(added.seq);
    if (earlier != nullptr && std::exchange(earlier->mark, mark) != mark) {
        const bool late = earlier->track != 0 || earlier->successors == Arrow::late;
        added.add_word((added.seq - before) << 24 | (late ? Arrow::late : earlier->successors++));
        ++earlier->references;
    }
}

[[gnu::always_inline]] inline Traced& History::start(std::uint64_t seq, std::span<const std::uint64_t> accesses) {
    Traced& added = recent_[seq % window];
    prefetch(seq + 16);
    if (added.references != 0) [[unlikely]] {
        keep(added);
    }
    added.seq = seq;
    added.end_ns = 0;
    added.track = added.successors = added.word_count = 0;
    added.mark = mark_of(seq);  // So that it does not follow itself through two parts.
    added.references = 1;
    added.access_count = static_cast<std::uint32_t>(accesses.size());
    added.rare.reset();
    added_ += 1 + accesses.size();

    for (const std::uint64_t access : accesses) {
        added.add_word(access);
    }
    return added;
}

[[gnu::always_inline]] inline void History::add_access(Traced& added, std::uint64_t access, const Region* region) {
    precedence_.add(added.seq, access >> 2, region, static_cast<AccessMode>(access & 3),
                    [this, &added](std::span<const std::uint64_t> earlier) {
                        for (const std::uint64_t each : earlier) {
                            follow(added, each);
                        }
                    });
}

[[gnu::flatten]] Traced& History::add(std::uint64_t seq, std::span<const std::uint64_t> accesses) {
    Traced& added = start(seq, accesses);
    for (const std::uint64_t access : accesses) {
        add_access(added, access, nullptr);
    }
    return added;
}

[[gnu::noinline]] Traced& History::add(std::uint64_t seq, std::span<const std::uint64_t> accesses,
                                       std::vector<std::uint64_t> regions) {
    Traced& added = start(seq, accesses);
    std::span<const std::uint64_t> left = regions;
    for (std::size_t index = 0; index < accesses.size(); ++index) {
        if (left.empty() || left[0] != index) {
            add_access(added, accesses[index], nullptr);
            continue;
        }
        left = left.subspan(1);
        const Region region = take_region(left);
        add_access(added, accesses[index], &region);
        added_ += weight_of_part;
    }
    added.make_rare().regions = std::move(regions);
    return added;
}

void History::place(std::uint64_t variable, const Region& addresses) {
    precedence_.place(variable, address_space, addresses);
    added_ += weight_of_part;
}

// It looks at all that it keeps, so it waits until as much has been added.
void History::tidy() {
    if (added_ < std::max(8 * window, kept_)) {
        return;
    }
    std::erase_if(old_, [](const auto& each) { return each.second.references == 0; });
    added_ = 0;
    kept_ = old_.size() + precedence_.forget([&](std::uint64_t seq) { return find(seq) == nullptr; });
}

}  // namespace rwflow::detail::trace
