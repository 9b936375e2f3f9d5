#include "engine/capture/seating.hpp"

#include <algorithm>
#include <climits>
#include <map>
#include <numeric>
#include <queue>

#include "engine/capture/tuning.hpp"

namespace rwflow::detail {
namespace {

/// The bundles that have the same longest chain of predecessors, and so can run at once.
struct SeatedLevel {
    std::size_t count = 0;
    double total_ns = 0;
    double longest_ns = 0;
    double seated_ns = 0;
    std::vector<double> load_ns;  // Of each seat.
};

/// Which seat has written a region last. A region is known by its middle, which a tile shares with its halo.
class SeatHistory {
public:
    void note(Use use, std::size_t seat) { writes_[key_of(use)] = {seat, use.bytes().end - use.bytes().begin}; }

    /// Credits the seat that wrote the nearest region, the more for a large region of the same size.
    /// Returns whether the region is worth staying with: it is large, and no other bundle of the level has claimed it.
    bool vote(Use use, std::size_t level, std::span<double> votes) {
        const Key key = key_of(use);
        const Region bytes = use.bytes();
        const auto distance = [&](auto entry) {
            const std::size_t middle = entry->first.second;
            return entry->first.first != key.first ? SIZE_MAX
                                                   : std::max(middle, key.second) - std::min(middle, key.second);
        };
        auto nearest = writes_.lower_bound(key);
        if (nearest != writes_.begin() &&
            (nearest == writes_.end() || distance(std::prev(nearest)) < distance(nearest))) {
            --nearest;
        }
        const std::size_t size_bytes = bytes.end - bytes.begin;
        if (nearest != writes_.end() && distance(nearest) <= size_bytes / 2) {
            const auto less = static_cast<double>(std::min(size_bytes, nearest->second.size_bytes));
            const auto more = static_cast<double>(std::max(size_bytes, nearest->second.size_bytes));
            votes[nearest->second.seat] += less * less / (more + 1);
            return less >= tuning::seated_region_bytes && 2 * less > more &&
                   std::exchange(nearest->second.claimed_in, level) != level;
        }
        return false;
    }

private:
    using Key = std::pair<std::uint64_t, std::size_t>;
    struct Write {
        std::size_t seat;
        std::size_t size_bytes;
        std::size_t claimed_in = SIZE_MAX;
    };

    static Key key_of(Use use) noexcept {
        const Region bytes = use.bytes();
        return {use.space(), bytes.begin + (bytes.end - bytes.begin) / 2};
    }

    std::map<Key, Write> writes_;
};

// A bundle whose data nobody has written yet sits beside its neighbours in push order, which mostly share some.
std::size_t choose_seat(SeatedLevel& level, std::span<const double> votes, bool stays, double cost_ns) {
    const auto seats = static_cast<double>(std::min(votes.size(), level.count));
    auto seat = static_cast<std::size_t>(std::ranges::max_element(votes) - votes.begin());
    if (votes[seat] == 0) {
        seat = static_cast<std::size_t>(std::min(seats - 1, (level.seated_ns + cost_ns / 2) / level.total_ns * seats));
    }
    level.load_ns.resize(votes.size());
    if (!stays && level.load_ns[seat] + cost_ns / 2 > std::max(level.total_ns / seats, level.longest_ns)) {
        seat = static_cast<std::size_t>(std::ranges::min_element(level.load_ns) - level.load_ns.begin());
    }
    level.load_ns[seat] += cost_ns;
    level.seated_ns += cost_ns;
    return seat;
}

double negligible_among(std::span<const double> bundle_ns) {
    return tuning::negligible_share * std::accumulate(bundle_ns.begin(), bundle_ns.end(), 0.0) /
           static_cast<double>(bundle_ns.size());
}

}  // namespace

std::vector<std::size_t> choose_seats(const Fusion& fusion, const Lists<Use>& uses, std::span<const double> bundle_ns,
                                      int workers) {
    std::vector<std::size_t> level_of(bundle_ns.size());
    std::vector<SeatedLevel> levels(bundle_ns.size());
    const double negligible_ns = negligible_among(bundle_ns);
    for (std::size_t bundle = 0; bundle < bundle_ns.size(); ++bundle) {
        for (const Dag::Node from : fusion.order.predecessors(bundle)) {
            level_of[bundle] = std::max(level_of[bundle], level_of[from] + (bundle_ns[from] < negligible_ns ? 0 : 1));
        }
        SeatedLevel& level = levels[level_of[bundle]];
        ++level.count;
        level.total_ns += bundle_ns[bundle];
        level.longest_ns = std::max(level.longest_ns, bundle_ns[bundle]);
    }

    std::vector<std::size_t> seat_of(bundle_ns.size());
    std::vector<double> votes(workers);
    SeatHistory history;
    for (std::size_t bundle = 0; bundle < bundle_ns.size(); ++bundle) {
        std::ranges::fill(votes, 0);
        bool stays = false;
        for (const Dag::Node node : fusion.bundles[bundle]) {
            std::ranges::for_each(uses[node], [&](Use use) { stays |= history.vote(use, level_of[bundle], votes); });
        }
        const auto before = fusion.order.predecessors(bundle);
        seat_of[bundle] = bundle_ns[bundle] < negligible_ns && !before.empty()
                              ? seat_of[std::ranges::max(before, {}, [&](Dag::Node each) { return bundle_ns[each]; })]
                              : choose_seat(levels[level_of[bundle]], votes, stays, bundle_ns[bundle]);
        for (const Dag::Node node : fusion.bundles[bundle]) {
            std::ranges::for_each(uses[node],
                                  [&](Use use) { use.writes() ? history.note(use, seat_of[bundle]) : void(); });
        }
    }

    std::map<std::size_t, std::size_t> numbers;  // Without gaps.
    for (std::size_t& seat : seat_of) {
        seat = numbers.try_emplace(seat, numbers.size()).first->second;
    }
    return seat_of;
}

std::vector<Dag::Node> order_by_priority(const Dag& bundles, std::span<const std::size_t> seat_of,
                                         std::span<const double> bundle_ns, std::span<const int> priorities) {
    using Node = Dag::Node;
    struct SimulatedSeat {
        std::priority_queue<std::pair<int, Node>> ready;  // The node is inverted, so that the earliest wins a tie.
        bool is_busy = false;
    };
    std::vector<SimulatedSeat> seats(std::ranges::max(seat_of) + 1);
    std::vector<std::vector<Node>> successors(bundles.size());
    std::vector<std::size_t> unmet(bundles.size());
    const auto make_ready = [&, negligible_ns = negligible_among(bundle_ns)](Node node) {
        seats[seat_of[node]].ready.emplace(bundle_ns[node] < negligible_ns ? INT_MAX : priorities[node], ~node);
    };
    for (Node node = 0; node < bundles.size(); ++node) {
        for (const Node from : bundles.predecessors(node)) {
            successors[from].push_back(node);
            ++unmet[node];
        }
        unmet[node] == 0 ? make_ready(node) : void();
    }
    std::vector<Node> order;
    std::priority_queue<std::pair<double, Node>, std::vector<std::pair<double, Node>>, std::greater<>> ends;
    for (double now_ns = 0;;) {
        for (SimulatedSeat& seat : seats) {
            if (!seat.ready.empty() && !std::exchange(seat.is_busy, true)) {
                order.push_back(~seat.ready.top().second);
                ends.emplace(now_ns + bundle_ns[order.back()], order.back());
                seat.ready.pop();
            }
        }
        if (ends.empty()) {
            return order;
        }
        const Node ended = ends.top().second;
        now_ns = ends.top().first;
        ends.pop();
        seats[seat_of[ended]].is_busy = false;
        for (const Node successor : successors[ended]) {
            --unmet[successor] == 0 ? make_ready(successor) : void();
        }
    }
}

}  // namespace rwflow::detail
