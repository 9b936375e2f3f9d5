// Rule 1, which says which accesses conflict, and the edges that it gives to a list of operations.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <rwflow/var.hpp>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/base/region_index.hpp"

namespace rwflow::detail {

/// Whether accesses of this mode to one region, next to each other in push order, form a run that has no order inside.
constexpr bool forms_runs(AccessMode mode) noexcept { return mode == AccessMode::read || mode == AccessMode::commute; }

/// Whether two accesses that share a byte keep their push order. Commutes take turns by region, so those on
/// different regions do.
constexpr bool conflict(AccessMode earlier, AccessMode later, bool same_region) noexcept {
    return earlier != later || !forms_runs(later) || (later == AccessMode::commute && !same_region);
}

/// The latest writer of one region, or its latest run of readers or of commutes. For data that has no parts, this is
/// all that it takes to derive the edges.
template <class Id>
struct Runs {
    /// A writer, or readers, or commutes, in a row. Mostly there is only the first.
    struct Run {
        template <class Follow>
        void visit(Follow& follow) const {
            if (any) {
                follow(std::span<const Id>{&first, 1});
            }
            if (!rest.empty()) {
                follow(std::span<const Id>{rest});
            }
        }
        [[nodiscard]] Id last() const noexcept { return rest.empty() ? first : rest.back(); }

        Id first{};
        bool any = false;
        std::uint32_t passes = 0;  // How often it has been followed while it was too long.
        std::vector<Id> rest;
    };

    /// What a later access that shares a byte comes directly after.
    [[nodiscard]] Run& before(AccessMode later, bool same_region = true) noexcept {
        return conflict(mode, later, same_region) ? current : previous;
    }
    /// Whether that access follows readers, so that `previous` has written the bytes that it finds.
    [[nodiscard]] bool follows_readers(AccessMode later) const noexcept {
        return mode == AccessMode::read && conflict(mode, later, true);
    }
    void add(Id self, AccessMode later) { conflict(mode, later, true) ? begin(self, later) : join(self); }
    void join(Id self) { overtaken ? restart(self) : current.rest.push_back(self); }
    void begin(Id self, AccessMode later) {
        if (forms_runs(later)) {
            previous.first = current.first;
            previous.any = current.any;
            previous.passes = 0;
            previous.rest.swap(current.rest);
        }
        mode = later;
        restart(self);
    }
    void restart(Id self) noexcept {
        current.first = self;
        current.any = true;
        current.passes = 0;
        current.rest.clear();
        overtaken = false;
    }

    AccessMode mode = AccessMode::write;
    /// An access to another region has followed `current`. The next to join the run follows that access, and so
    /// stands for the run so far.
    bool overtaken = false;
    Run current;
    Run previous;  // Only while more may join `current`.
};

/// Derives edges for those who see a program from outside: a capture, a trace or a report. Unlike the engine's graph,
/// it does not know which operations have ended, so it remembers each until a later access stands for it.
///
/// Note [Crowds]
/// If n operations each follow the same m, as readers of a buffer follow the writers of its slices, there are n * m
/// edges. With `Options::crowds`, a long run, or a part among many, is followed only so many times. After that only the
/// latest of the crowd are remembered. This loses edges, so it is for showing a program and not for running one.
template <class Id>
class Precedence {
public:
    struct Crowds {
        std::size_t kept = 0;      ///< Of a run, beside its first.
        std::uint32_t passes = 0;  ///< How many accesses follow all of a longer run.
        std::function<bool(Id, Id)> is_later;
    };
    struct Options {
        /// Whether an access that follows readers of its region also follows the writer before them.
        bool with_sources = false;
        std::optional<Crowds> crowds{};
    };

    explicit Precedence(Options options = {})
        : options_{std::move(options)},
          longest_run_{options_.crowds ? options_.crowds->kept : SIZE_MAX},
          cache_(cached_data) {}

    /// Adds one access of the operation `self`, and calls `follow(std::span<const Id>)` with the earlier operations
    /// that it comes directly after. They may repeat, and include `self`. `data` tells apart what can share no byte,
    /// unless it has been placed. A null region is all of the data.
    template <class Follow>
    void add(Id self, std::uint64_t data, const Region* region, AccessMode mode, Follow&& follow) {
        const Shortcut& cached = cache_[data % cached_data];
        if (region == nullptr && ((cached.key == data && cached.runs != nullptr) || find_shortcut(data))) [[likely]] {
            enter(*cached.runs, self, mode, follow);
        } else {
            add_among_parts(self, data, region, mode, follow);
        }
    }

    /// Makes `data` stand for those bytes of `space`, as a wrap does. The regions of its accesses are then of `space`.
    void place(std::uint64_t data, std::uint64_t space, const Region& bytes) {
        drop(data);
        Data& placed = data_of(data);
        set_alone(placed, nullptr);
        placed.place = std::make_unique<Place>(Place{space, bytes});
    }
    /// The data gets no further access. If it was placed, its bytes keep their history.
    void drop(std::uint64_t data) {
        if (const auto found = data_.find(data); found != data_.end()) {
            if (const Data& known = found->second; known.place != nullptr && known.place->part != nullptr) {
                evict(*known.place->part);
            }
            set_alone(found->second, nullptr);
            data_.erase(found);
        }
    }
    /// Later accesses to either follow all the earlier ones to the whole of `source`, as in a trace of format 1.
    void cut(std::uint64_t source, std::uint64_t data) {
        Runs<Id>& runs = data_of(source).whole;
        if (source != data) {
            data_of(data).whole = runs;
        }
        thin_if_long(runs.current);
        thin_if_long(runs.previous);
    }

    /// Frees what only operations need for which `is_gone(Id)`. Returns how much is left, in runs and their members.
    template <class IsGone>
    std::size_t forget(IsGone is_gone) {
        spare_.clear();
        std::size_t left = 0;
        const auto is_needed = [&](Runs<Id>& runs) {
            std::size_t count = 0;
            for (Run* run : {&runs.current, &runs.previous}) {
                std::erase_if(run->rest, is_gone);
                if (run->rest.capacity() > 4 * run->rest.size() + 64) {
                    run->rest.shrink_to_fit();
                }
                count += run->rest.size() + (run->any && !is_gone(run->first) ? 1 : 0);
            }
            left += count;
            return count != 0;
        };
        for (auto each = data_.begin(); each != data_.end();) {
            Data& known = each->second;
            if (known.parts != nullptr) {
                for (auto part = known.parts->list.begin(); part != known.parts->list.end();) {
                    Part& candidate = *part++;
                    is_needed(candidate.runs) ? void() : erase(*known.parts, candidate);
                }
            }
            left += known.place != nullptr ? 1 : 0;
            if (is_needed(known.whole) || known.place != nullptr ||
                (known.parts != nullptr && !known.parts->list.empty())) {
                ++each;
                continue;
            }
            known.alone = &known.whole;
            known.whole = {};
            known.parts.reset();
            spare_.push_back(data_.extract(each++));
        }
        std::ranges::fill(cache_, Shortcut{});
        return left;
    }

private:
    using Run = typename Runs<Id>::Run;
    struct Data;

    static constexpr std::size_t cached_data = 4096;
    // A tile of a grid of rank 3 meets 26 others, which is no crowd.
    static constexpr std::size_t crowd_of_parts = 64;
    static constexpr std::uint32_t passes_for_parts = 16;

    /// When the runs of one region last changed, by `clock_`.
    struct Times {
        std::uint64_t current = 0;
        std::uint64_t previous = 0;
        std::uint64_t written = 0;
    };
    /// Flagged once it has been written, and while it has a tenant.
    struct Part : RegionIndex::Entry {
        using Entry::Entry;
        Runs<Id> runs;
        Times times;
        std::uint32_t passes = 0;  // How often it has been found in a crowd since its own last access.
        Data* tenant = nullptr;    // The placed data of just these bytes, while no other part overlaps them.
        typename std::list<Part>::iterator entry;
    };
    struct Parts {
        std::list<Part> list;
        RegionIndex index;
        Times whole_times;
    };
    struct Place {
        std::uint64_t space;
        Region bytes;
        Part* part = nullptr;  // Whose tenant the data is.
    };
    /// It stays at one address.
    struct Data {
        std::uint64_t key = 0;
        Runs<Id>* alone = &whole;  // All that an access to the whole has to look at, or null.
        Runs<Id> whole;
        std::unique_ptr<Parts> parts;
        std::unique_ptr<Place> place;
    };
    struct Shortcut {
        std::uint64_t key = 0;
        Runs<Id>* runs = nullptr;  // As `Data::alone`.
    };

    [[gnu::noinline]] bool find_shortcut(std::uint64_t key) {
        Runs<Id>* alone = data_of(key).alone;
        cache_[key % cached_data] = {key, alone};
        return alone != nullptr;
    }
    void set_alone(Data& data, Runs<Id>* runs) noexcept {
        data.alone = runs;
        cache_[data.key % cached_data] = {data.key, runs};
    }
    Data& data_of(std::uint64_t key) {
        auto found = spare_.empty() ? data_.try_emplace(key).first : data_.find(key);
        if (found == data_.end()) {
            spare_.back().key() = key;
            found = data_.insert(std::move(spare_.back())).position;
            spare_.pop_back();
        }
        found->second.key = key;
        return found->second;
    }

    template <class Follow>
    [[gnu::always_inline]] void follow_run(Run& run, Follow& follow) {
        run.visit(follow);
        thin_if_long(run);
    }
    template <class Follow>
    [[gnu::always_inline]] void enter(Runs<Id>& runs, Id self, AccessMode mode, Follow& follow) {
        if (!conflict(runs.mode, mode, true)) {
            follow_run(runs.previous, follow);
            runs.join(self);
            return;
        }
        if (options_.with_sources && runs.follows_readers(mode)) [[unlikely]] {
            runs.previous.visit(follow);
        }
        runs.current.visit(follow);
        if (forms_runs(mode)) {  // Otherwise no other access follows that run.
            thin_if_long(runs.current);
        }
        runs.begin(self, mode);
    }

    template <class Follow>
    [[gnu::noinline]] void add_among_parts(Id self, std::uint64_t data, const Region* region, AccessMode mode,
                                           Follow& follow) {
        Data& named = data_of(data);
        const bool may_be_tenant = named.place != nullptr && region == nullptr;
        region = may_be_tenant ? &named.place->bytes : region;
        Data& known = named.place != nullptr ? data_of(named.place->space) : named;
        if (known.parts == nullptr) {
            known.parts = std::make_unique<Parts>();
        }
        Parts& parts = *known.parts;
        Part* own = region != nullptr ? &part_for(parts, *region) : nullptr;
        ++clock_;

        // The last writer of a region has followed all that overlapped it then. So only later runs matter.
        const auto follow_other = [&, implied = own != nullptr ? own->times.written : 0](Runs<Id>& other, Times times) {
            Run& run = other.before(mode, false);
            if (const bool is_current = &run == &other.current;
                (is_current ? times.current : times.previous) >= implied) {
                follow_run(run, follow);
                other.overtaken |= is_current;
            }
        };
        if (own != nullptr) {
            follow_other(known.whole, parts.whole_times);
        }
        found_.clear();
        parts.index.collect(region != nullptr ? *region : RegionIndex::everything,
                            mode == AccessMode::read ? RegionIndex::Which::flagged : RegionIndex::Which::all, found_);
        std::erase_if(found_, [&](Part* part) {
            evict(*part);
            if (part == own) {
                return true;
            }
            follow_other(part->runs, part->times);
            const bool covered = !forms_runs(mode) && (region == nullptr || region->covers(part->region));
            covered ? erase(parts, *part) : void();
            return covered;
        });
        thin_found(parts);

        Runs<Id>& runs = own != nullptr ? own->runs : known.whole;
        Times& times = own != nullptr ? own->times : parts.whole_times;
        times = {clock_, conflict(runs.mode, mode, true) ? times.current : times.previous,
                 forms_runs(mode) ? times.written : clock_};
        enter(runs, self, mode, follow);
        set_alone(known, parts.list.empty() && known.place == nullptr ? &known.whole : nullptr);
        if (own == nullptr) {
            return;
        }
        own->passes = 0;
        if (may_be_tenant && found_.empty() && !known.whole.current.any &&
            parts.index.find(*region, RegionIndex::Which::all, [&](const auto& each) { return &each == own; })) {
            own->tenant = &named;
            named.place->part = own;
            set_alone(named, &own->runs);
        }
        RegionIndex::set_flag(*own, own->flagged() || mode != AccessMode::read || own->tenant != nullptr);
    }

    static Part& part_for(Parts& parts, const Region& region) {
        auto* found = static_cast<Part*>(parts.index.find_equal(region));
        if (found == nullptr) {
            found = &parts.list.emplace_front(region);
            found->entry = parts.list.begin();
            parts.index.insert(*found);
        }
        return *found;
    }
    // A tenant's accesses take no notice of the clock or the flag, so both are brought up to date here.
    void evict(Part& part) noexcept {
        if (Data* tenant = std::exchange(part.tenant, nullptr)) {
            set_alone(*tenant, nullptr);
            tenant->place->part = nullptr;
            part.times.current = part.times.previous = clock_;
            RegionIndex::set_flag(part, part.runs.mode != AccessMode::read || part.runs.previous.any);
        }
    }
    void erase(Parts& parts, Part& part) noexcept {
        evict(part);
        parts.index.erase(part);
        parts.list.erase(part.entry);
    }

    // These three: see Note [Crowds].
    void thin_if_long(Run& run) {
        if (run.rest.size() > longest_run_) [[unlikely]] {
            thin(run);
        }
    }
    [[gnu::noinline]] void thin(Run& run) {
        if (const auto& crowds = options_.crowds; crowds && ++run.passes >= crowds->passes) {
            const auto end = run.rest.begin() + longest_run_;
            std::nth_element(run.rest.begin(), end, run.rest.end(),
                             [&](Id one, Id other) { return crowds->is_later(one, other); });
            run.rest.erase(end, run.rest.end());
            run.passes = crowds->passes;
        }
    }
    void thin_found(Parts& parts) {
        const auto& crowds = options_.crowds;
        if (!crowds || found_.size() <= crowd_of_parts) {
            return;
        }
        std::nth_element(found_.begin(), found_.begin() + crowd_of_parts, found_.end(), [&](Part* one, Part* other) {
            return crowds->is_later(one->runs.current.last(), other->runs.current.last());
        });
        for (Part* part : std::span{found_}.subspan(crowd_of_parts)) {
            ++part->passes >= passes_for_parts ? erase(parts, *part) : void();
        }
    }

    using Map = std::unordered_map<std::uint64_t, Data>;

    Options options_;
    std::size_t longest_run_;
    Map data_;
    std::vector<typename Map::node_type> spare_;  // Forgotten, and kept for new data.
    std::vector<Shortcut> cache_;                 // By the low bits of the key.
    std::vector<Part*> found_;
    std::uint64_t clock_ = 0;  // Counts the accesses that look at parts.
};

}  // namespace rwflow::detail
